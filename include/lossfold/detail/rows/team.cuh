//! The team (kernel.cuh) that is part of a warp, a block, a cluster, or blocks of a cooperative launch.
//!
//! Within a warp it reduces by shuffles, and within a block by the backend. The blocks of a cluster then send
//! their results to each other's shared memory, and those of a grid exchange theirs through global memory.
#pragma once

#include <lossfold/detail/device/barriers.cuh>
#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/rows/anchors.cuh>
#include <lossfold/detail/rows/geometry.hpp>
#include <lossfold/detail/rows/reducers.hpp>

namespace lossfold::detail {

//! `Backend` models the concept in backends.hpp. The kind of team is chosen at run time.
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

  //! If `InWarp`, a team of several warps reduces within each of them only.
  template <class Reducer, bool InWarp = false, class State>
  LOSSFOLD_DEVICE State all_reduce(State state) {
    static_assert(sizeof(State) <= tuning::most_row_state_bytes,
                  "lossfold: too many reductions in one sweep; split the call of sweep or sums");
    const bool in_warp = InWarp || is(team_kind::warp);
    const int lanes = is(team_kind::warp) ? geometry_.lanes() : tuning::warp_threads;
    const unsigned members = member_mask(lanes, thread_index());

    // With common anchors, each step of a reduction is a plain sum.
    if constexpr (Reducer::anchor_count > 0) {
      auto anchors = highest_in_warp(Reducer::anchors_of(state), lanes, members);
      if (!in_warp) anchors = highest_in_block<Reducer>(anchors);
      state = Reducer::rebase(state, anchors);
    }
    const row_merge<Reducer> merge;
    if (in_warp)
      return shuffle_from(reduce_in_warp(state, lanes, merge, members), thread_index() & -lanes, members);
    state = reduce_block<Backend>(state, merge);

    // The first warp gets the blocks' states, and reduces them in the same way.
    if (!is(team_kind::block)) {
      if (is(team_kind::grid)) state = across_grid<Reducer>(state);
      if (thread_index() < tuning::warp_threads) {
        if (is(team_kind::cluster)) state = across_cluster<Reducer>(state);
        if constexpr (Reducer::anchor_count > 0)
          state =
              Reducer::rebase(state, highest_in_warp(Reducer::anchors_of(state), tuning::warp_threads, ~0U));
        state = reduce_in_warp(
            state, is(team_kind::grid) ? tuning::warp_threads : tuning::most_cluster_blocks, merge);
      }
    }
    __shared__ shared_states<State, 1> result;
    // The barrier in the next block reduction separates the read below from the next write.
    if (thread_index() == 0) result[0] = state;
    __syncthreads();
    return result[0];
  }

  LOSSFOLD_DEVICE void synchronize() {
    if (is(team_kind::warp)) {
      __syncwarp(member_mask(geometry_.lanes(), thread_index()));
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

  //! Takes each warp's anchors. The barrier in the block reduction that follows protects the next write.
  template <class Reducer, class Anchors>
  static LOSSFOLD_DEVICE Anchors highest_in_block(Anchors anchors) {
    constexpr int warps = tuning::block_threads / tuning::warp_threads;
    __shared__ __align__(tuning::packet_bytes) Anchors of_warps[warps];
    if (thread_index() % tuning::warp_threads == 0) of_warps[thread_index() / tuning::warp_threads] = anchors;
    __syncthreads();
    LOSSFOLD_UNROLL
    for (const Anchors& other : of_warps) anchors = Reducer::higher(anchors, other);
    return anchors;
  }

  // Both exchanges below take thread 0's state, and spread all the blocks' states over the first warp. They
  // are double-buffered: a buffer is written again only after the next exchange, by which time all its
  // readers are done with it.

  //! The first warp must call it.
  template <class Reducer, class State>
  LOSSFOLD_DEVICE State across_cluster(const State& own) {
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
    return thread_index() < geometry_.blocks ? inbox[thread_index()]
                                             : Reducer::template identity<item_t<State>>();
  }

  //! The whole block must call it.
  template <class Reducer, class State>
  LOSSFOLD_DEVICE State across_grid(const State& own) {
    const index_t box = (2 * index_t{group_} + (phase_ & 1U)) * geometry_.blocks;
    auto* const posted = reinterpret_cast<State*>(scratch_.states + box * tuning::most_row_state_bytes);
    if (thread_index() == 0) posted[rank()] = own;
    synchronize_blocks(scratch_.arrivals + group_, ++phase_ * geometry_.blocks);
    State total = Reducer::template identity<item_t<State>>();
    if (thread_index() >= tuning::warp_threads) return total;
#pragma unroll 1
    for (int i = thread_index(); i < geometry_.blocks; i += tuning::warp_threads)
      total = Reducer::combine(total, posted[i]);
    return total;
  }

  const row_geometry& geometry_;
  const grid_scratch& scratch_;
  int group_ = static_cast<int>(blockIdx.x) / geometry_.blocks;
  unsigned phase_ = 0;
};

}  // namespace lossfold::detail
