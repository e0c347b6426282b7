//! The kernels for small steps, each of which treats its items alike and apart.
#pragma once

#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail {

template <class Action>
__global__ void __launch_bounds__(tuning::block_threads, 1)
    item_kernel(const __grid_constant__ Action action, index_t count) {
  const index_t threads = index_t{gridDim.x} * tuning::block_threads;
  for (index_t i = index_t{blockIdx.x} * tuning::block_threads + threadIdx.x; i < count; i += threads)
    action(i);
}

//! A block takes an item.
template <class Action>
__global__ void __launch_bounds__(tuning::block_threads) team_kernel(const __grid_constant__ Action action) {
  __shared__ typename Action::scratch scratch;
  action(blockIdx.x, scratch);
}

}  // namespace lossfold::detail
