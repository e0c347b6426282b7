//! The team (kernel.cuh) that is part of a warp, a block, a cluster, or blocks of a cooperative launch.
//!
//! Within a warp it reduces by shuffles, and within a block by the backend. The blocks of a cluster then send
//! their results to each other's shared memory, and those of a grid exchange theirs through global memory.
#pragma once

#include <lossfold/detail/device/barriers.cuh>
#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/rows/geometry.hpp>
#include <lossfold/detail/rows/reducers.hpp>

namespace lossfold::detail {

//! `Backend` models the concept in device_executor.hpp. The kind of team is chosen at run time.
template <class Backend>
class row_team {
 public:
  LOSSFOLD_DEVICE row_team(const row_geometry& geometry, const grid_scratch& scratch)
      : geometry_(geometry), scratch_(scratch) {
    if (!is(team_kind::cluster)) return;
    if (thread_index() < 2) barrier(thread_index()).initialize(1);
    __syncthreads();
    start_cluster();
  }

  [[nodiscard]] LOSSFOLD_DEVICE int number() const { return thread_index() >> geometry_.lane_bits; }
  [[nodiscard]] LOSSFOLD_DEVICE int lane() const { return thread_index() & (geometry_.lanes() - 1); }
  [[nodiscard]] LOSSFOLD_DEVICE int group() const { return group_; }
  [[nodiscard]] LOSSFOLD_DEVICE int rank() const {
    return static_cast<int>(blockIdx.x) - group_ * geometry_.blocks;
  }

  template <class Reducer, class State>
  LOSSFOLD_DEVICE State all_reduce(State state) {
    static_assert(sizeof(State) <= tuning::most_row_state_bytes,
                  "lossfold: too many sums in one sweep; split the call of sums");
    const row_combine<Reducer> combine;
    if (is(team_kind::warp)) {
      const int lanes = geometry_.lanes();
      const unsigned members = members_of(lanes);
      state = with_one_anchor<Reducer>(state, lanes, members);
      return shuffle_from(reduce_in_warp(state, lanes, row_merge<Reducer>{}, members),
                          thread_index() & -lanes, members);
    }

    state = with_one_anchor<Reducer>(state, tuning::warp_threads, ~0U);
    __shared__ shared_states<State, 1> result;
    state = reduce_block<Backend>(state, combine);
    if (is(team_kind::grid)) {
      state = across_grid(state, Reducer::template identity<State>(), combine);
    } else if (is(team_kind::cluster) && thread_index() < tuning::warp_threads) {
      state = across_cluster(state, combine);
    }
    // The barrier in the next block reduction separates the read below from the next write.
    if (thread_index() == 0) result[0] = state;
    __syncthreads();
    return result[0];
  }

  LOSSFOLD_DEVICE void synchronize() {
    if (is(team_kind::warp)) {
      __syncwarp(members_of(geometry_.lanes()));
    } else if (is(team_kind::block)) {
      __syncthreads();
    } else if (is(team_kind::cluster)) {
      synchronize_cluster();
    } else {
      synchronize_blocks(scratch_.arrivals + group_, ++phase_ * geometry_.blocks);
    }
  }

 private:
  [[nodiscard]] LOSSFOLD_DEVICE bool is(team_kind kind) const { return geometry_.kind == kind; }

  static LOSSFOLD_DEVICE phase_barrier& barrier(int which) {
    __shared__ phase_barrier barriers[2];
    return barriers[which];
  }

  static LOSSFOLD_DEVICE unsigned members_of(int lanes) {
    return ~0U >> (tuning::warp_threads - lanes) << (thread_index() & (tuning::warp_threads - lanes));
  }

  //! Rebases the lanes' states to their common maximum, so that each step of the shuffle tree is a plain sum.
  template <class Reducer, class State>
  static LOSSFOLD_DEVICE State with_one_anchor(const State& state, [[maybe_unused]] int lanes,
                                               [[maybe_unused]] unsigned members) {
    if constexpr (Reducer::anchored) {
      return Reducer::rebase(state, highest(state[0], lanes, members));
    } else {
      return state;
    }
  }

  template <class V>
  static LOSSFOLD_DEVICE V highest(V anchor, int lanes, unsigned members) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    if constexpr (scalar::is_float<V>) {
      // `redux` takes only integers. Floats sort like them once a negative one's other bits are flipped.
      const auto flipped = [](int bits) { return bits < 0 ? bits ^ stl::numeric_limits<int>::max() : bits; };
      if (members == ~0U)
        return same_bits<V>(flipped(__reduce_max_sync(~0U, flipped(same_bits<int>(anchor)))));
    }
#endif
    LOSSFOLD_UNROLL
    for (int offset = tuning::warp_threads / 2; offset > 0; offset /= 2) {
      if (offset < lanes) anchor = raised(anchor, __shfl_xor_sync(members, anchor, offset));
    }
    return anchor;
  }

  // Both exchanges below are double-buffered. A buffer is written again only after the next exchange, by
  // which time all its readers are done with it.

  //! The first warp must call it. Only thread 0's state and result count.
  template <class State, class Combine>
  LOSSFOLD_DEVICE State across_cluster(const State& own, const Combine& combine) {
    __shared__ shared_states<State, 2 * tuning::most_cluster_blocks> inboxes;
    State* const inbox = &inboxes[static_cast<int>(phase_ & 1U) * tuning::most_cluster_blocks];
    phase_barrier& arrivals = barrier(static_cast<int>(phase_ & 1U));
    if (thread_index() == 0) arrivals.arrive_expecting(geometry_.blocks * static_cast<int>(sizeof(State)));
    auto* place = reinterpret_cast<unsigned*>(inbox + rank());
    move_words(shuffle_from(own, 0, ~0U), [&](unsigned word) {
      if (thread_index() < geometry_.blocks) arrivals.send(thread_index(), place++, word);
      return word;
    });
    arrivals.wait_as_warp(phase_++ / 2);
    return reduce_in_warp(inbox[thread_index() & (geometry_.blocks - 1)], geometry_.blocks, combine);
  }

  //! The whole block must call it. Only thread 0's state and result count.
  template <class State, class Combine>
  LOSSFOLD_DEVICE State across_grid(const State& own, State total, const Combine& combine) {
    const index_t box = (2 * index_t{group_} + (phase_ & 1U)) * geometry_.blocks;
    auto* const posted = reinterpret_cast<State*>(scratch_.states + box * tuning::most_row_state_bytes);
    if (thread_index() == 0) posted[rank()] = own;
    synchronize_blocks(scratch_.arrivals + group_, ++phase_ * geometry_.blocks);
    if (thread_index() >= tuning::warp_threads) return total;
#pragma unroll 1
    for (int i = thread_index(); i < geometry_.blocks; i += tuning::warp_threads)
      total = combine(total, posted[i]);
    return reduce_in_warp(total, tuning::warp_threads, combine);
  }

  const row_geometry& geometry_;
  const grid_scratch& scratch_;
  int group_ = static_cast<int>(blockIdx.x) / geometry_.blocks;
  unsigned phase_ = 0;
};

}  // namespace lossfold::detail
