//! Parallel loops over independent items, for the small steps around the main kernels. `Action` is a
//! trivially copyable function object.
#pragma once

#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail {

//! A grid-stride loop that calls `action(i)` for every `i` below `count`.
template <class Action>
__global__ void __launch_bounds__(tuning::block_threads, 1)
    item_kernel(const __grid_constant__ Action action, index_t count) {
  const index_t threads = index_t{gridDim.x} * tuning::block_threads;
  for (index_t i = index_t{blockIdx.x} * tuning::block_threads + threadIdx.x; i < count; i += threads)
    action(i);
}

//! All threads of block `i` call `action(i, scratch)`, with one `Action::scratch` in shared memory.
template <class Action>
__global__ void __launch_bounds__(tuning::block_threads) team_kernel(const __grid_constant__ Action action) {
  __shared__ typename Action::scratch scratch;
  action(blockIdx.x, scratch);
}

}  // namespace lossfold::detail
