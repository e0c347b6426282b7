//! The backend that reduces a thread block with `cub::BlockReduce`. `lossfold.cuh` includes it; `core.cuh`
//! does not. The backend concept is described in backends.hpp.
#pragma once

#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

#include <lossfold/config.hpp>

namespace lossfold::backend {

struct cub {
  template <int Threads, class State, class Combine>
  static LOSSFOLD_DEVICE State reduce(State state, const Combine& combine) {
    using block_reduce = ::cub::BlockReduce<State, Threads, ::cub::BLOCK_REDUCE_WARP_REDUCTIONS>;
    __shared__ typename block_reduce::TempStorage storage;
    return block_reduce(storage).Reduce(state, [&](const State& a, const State& b) { return combine(a, b); });
  }

  //! For a scope: see detail/device/groups.cuh.
  static constexpr int scratch_state_bytes = 128;

  template <class Group, class State, class Combine>
  static LOSSFOLD_DEVICE State all_reduce(Group& group, const State& state, const Combine& combine,
                                          const State& /*identity*/) {
    const auto operation = [&](const State& a, const State& b) { return combine(a, b); };
    if constexpr (Group::is_block) {
      using block_reduce =
          ::cub::BlockReduce<State, Group::x, ::cub::BLOCK_REDUCE_WARP_REDUCTIONS, Group::y, Group::z>;
      auto& storage = group.template scratch<typename block_reduce::TempStorage>();
      return group.from(0, block_reduce(storage).Reduce(state, operation));
    } else {
      using warp_reduce = ::cub::WarpReduce<State, Group::threads>;
      typename warp_reduce::TempStorage unused;  // For a power of two, CUB only shuffles.
      return group.from(0, warp_reduce(unused).Reduce(state, operation));
    }
  }
};

}  // namespace lossfold::backend
