//! The kernel for the solvers' small steps, each of which treats its items alike and apart.
#pragma once

#include <lossfold/pairwise/device/thread_rows.cuh>

namespace lossfold::detail {

template <class Action>
__global__ void __launch_bounds__(tuning::block_threads, 1)
    item_kernel(const __grid_constant__ Action action, index_t count) {
  require_device_functors(action);
  const index_t threads = index_t{gridDim.x} * tuning::block_threads;
  for (index_t i = index_t{blockIdx.x} * tuning::block_threads + threadIdx.x; i < count; i += threads)
    action(i);
}

}  // namespace lossfold::detail
