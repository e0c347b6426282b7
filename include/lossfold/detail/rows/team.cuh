//! How the threads that share a row combine their states. Teams may branch apart; a team's threads may not.
#pragma once

#include <lossfold/detail/device/barriers.cuh>
#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/rows/geometry.hpp>
#include <lossfold/detail/rows/reducers.hpp>

namespace lossfold::detail {

template <class Backend>
class row_team {
 public:
  //! The whole block calls it.
  LOSSFOLD_DEVICE row_team(const row_geometry& geometry, const grid_mail& mail)
      : geometry_(geometry), mail_(mail) {
    if (!is(team_kind::cluster)) return;
    if (thread() < 2) barrier(thread()).initialize(1);
    __syncthreads();
    start_cluster();
  }

  //! Which of its block's teams this thread is in, and which of that team's threads in the block it is.
  [[nodiscard]] LOSSFOLD_DEVICE int number() const { return thread() >> geometry_.lane_bits; }
  [[nodiscard]] LOSSFOLD_DEVICE int lane() const { return thread() & (geometry_.lanes() - 1); }

  //! Which group of blocks this one is in, and which of them it is.
  [[nodiscard]] LOSSFOLD_DEVICE int group() const { return group_; }
  [[nodiscard]] LOSSFOLD_DEVICE int rank() const {
    return static_cast<int>(blockIdx.x) - group_ * geometry_.blocks;
  }

  //! Gives every thread the same bits.
  template <class Reducer, class State>
  LOSSFOLD_DEVICE State all_reduce(State state) {
    static_assert(sizeof(State) <= tuning::most_row_state_bytes,
                  "lossfold: too many sums in one sweep; split the call of sums");
    const row_combine<Reducer> combine;
    if (is(team_kind::warp)) {
      const int lanes = geometry_.lanes();
      const unsigned members = members_of(lanes);
      state = with_one_anchor<Reducer>(state, lanes, members);
      return from_lane(reduce_in_warp(state, lanes, row_merge<Reducer>{}, members), thread() & -lanes,
                       members);
    }

    state = with_one_anchor<Reducer>(state, tuning::warp_threads, ~0U);
    __shared__ shared_states<State, 1> result;
    state = Backend::template reduce<tuning::block_threads>(state, combine);
    if (is(team_kind::grid)) {
      state = across_grid(state, Reducer::template identity<State>(), combine);
    } else if (is(team_kind::cluster) && thread() < tuning::warp_threads) {
      state = across_cluster(state, combine);
    }
    // The barrier in the next block reduction comes between this read and the next write.
    if (thread() == 0) result[0] = state;
    __syncthreads();
    return result[0];
  }

  //! What any thread read before it, it read before any thread writes after it.
  LOSSFOLD_DEVICE void synchronize() {
    if (is(team_kind::warp)) {
      __syncwarp(members_of(geometry_.lanes()));
    } else if (is(team_kind::block)) {
      __syncthreads();
    } else if (is(team_kind::cluster)) {
      synchronize_cluster();
    } else {
      synchronize_blocks(mail_.arrivals + group_, ++turn_ * geometry_.blocks);
    }
  }

 private:
  static LOSSFOLD_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
  [[nodiscard]] LOSSFOLD_DEVICE bool is(team_kind kind) const { return geometry_.kind == kind; }

  static LOSSFOLD_DEVICE phase_barrier& barrier(int which) {
    __shared__ phase_barrier barriers[2];
    return barriers[which];
  }

  static LOSSFOLD_DEVICE unsigned members_of(int lanes) {
    return ~0U >> (tuning::warp_threads - lanes) << (thread() & (tuning::warp_threads - lanes));
  }

  //! With one anchor for a warp's lanes, each step of their tree is a plain sum.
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
      // One instruction finds the greatest integer. Negative floats are in order once their bits are flipped.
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

  template <class State>
  static LOSSFOLD_DEVICE State from_lane(const State& state, int lane, unsigned members) {
    return move_words(state, [&](unsigned word) { return __shfl_sync(members, word, lane); });
  }

  // Each exchange below has two buffers, and uses them in turn. A buffer is written again only after the
  // next exchange, which all its readers have then reached.

  //! The first warp calls it, and its first thread gives and gets a state.
  template <class State, class Combine>
  LOSSFOLD_DEVICE State across_cluster(const State& own, const Combine& combine) {
    __shared__ shared_states<State, 2 * tuning::most_cluster_blocks> inboxes;
    State* const inbox = &inboxes[static_cast<int>(turn_ & 1U) * tuning::most_cluster_blocks];
    phase_barrier& arrivals = barrier(static_cast<int>(turn_ & 1U));
    if (thread() == 0) arrivals.arrive_expecting(geometry_.blocks * static_cast<int>(sizeof(State)));
    auto* place = reinterpret_cast<unsigned*>(inbox + rank());
    move_words(from_lane(own, 0, ~0U), [&](unsigned word) {
      if (thread() < geometry_.blocks) arrivals.send(thread(), place++, word);
      return word;
    });
    arrivals.wait_as_warp(turn_++ / 2);
    return reduce_in_warp(inbox[thread() & (geometry_.blocks - 1)], geometry_.blocks, combine);
  }

  //! The whole block calls it, and its first thread gives and gets a state.
  template <class State, class Combine>
  LOSSFOLD_DEVICE State across_grid(const State& own, State total, const Combine& combine) {
    const index_t box = (2 * index_t{group_} + (turn_ & 1U)) * geometry_.blocks;
    auto* const posted = reinterpret_cast<State*>(mail_.states + box * tuning::most_row_state_bytes);
    if (thread() == 0) posted[rank()] = own;
    synchronize_blocks(mail_.arrivals + group_, ++turn_ * geometry_.blocks);
    if (thread() >= tuning::warp_threads) return total;
#pragma unroll 1
    for (int i = thread(); i < geometry_.blocks; i += tuning::warp_threads) total = combine(total, posted[i]);
    return reduce_in_warp(total, tuning::warp_threads, combine);
  }

  const row_geometry& geometry_;
  const grid_mail& mail_;
  int group_ = static_cast<int>(blockIdx.x) / geometry_.blocks;
  unsigned turn_ = 0;
};

}  // namespace lossfold::detail
