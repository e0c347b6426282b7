//! The backend that reduces a thread block with `cub::BlockReduce`. `lossfold.cuh` includes it; `core.cuh`
//! does not. The backend concept is described in device_executor.hpp.
#pragma once

#include <cub/block/block_reduce.cuh>

#include <lossfold/config.hpp>

namespace lossfold::backend {

struct cub {
  template <int Threads, class State, class Combine>
  static LOSSFOLD_DEVICE State reduce(State state, const Combine& combine) {
    using block_reduce = ::cub::BlockReduce<State, Threads, ::cub::BLOCK_REDUCE_WARP_REDUCTIONS>;
    __shared__ typename block_reduce::TempStorage storage;
    return block_reduce(storage).Reduce(state, [&](const State& a, const State& b) { return combine(a, b); });
  }
};

}  // namespace lossfold::backend
