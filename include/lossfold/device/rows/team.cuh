//! How the threads that share a row combine their states. Teams may branch apart; a team's threads may not.
#pragma once

#include <lossfold/device/block_reduce.cuh>
#include <lossfold/device/rows/geometry.hpp>

namespace lossfold::detail {

// Clusters are PTX, as NVRTC lacks the calls. The planner makes none for code before sm_90.

LOSSFOLD_DEVICE void synchronize_cluster() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

//! The same place in the shared memory of another block of the cluster.
template <class T>
LOSSFOLD_DEVICE T* in_block(T* own, [[maybe_unused]] int rank) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
#endif
  return own;
}

//! A barrier of the block that threads may reach from different places. Returns whether any is `busy`.
LOSSFOLD_DEVICE bool meet_anywhere(bool busy) {
  int any = 0;
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; barrier.red.or.pred p, 1, p; selp.s32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(int{busy})
               : "memory");
  return any != 0;
}

LOSSFOLD_DEVICE unsigned (&interleaved_words())[2][tuning::block_threads] {
  __shared__ unsigned words[2][tuning::block_threads];
  return words;
}

template <class Backend>
class row_team {
 public:
  LOSSFOLD_DEVICE row_team(const row_geometry& geometry, const grid_mail& mail)
      : geometry_(geometry), mail_(mail) {
    // No block may write to one that has not started.
    if (geometry.kind == team_kind::cluster) synchronize_cluster();
  }

  //! Which of its block's teams this thread is in, and which of that team's threads in the block it is.
  [[nodiscard]] LOSSFOLD_DEVICE int number() const {
    return is(team_kind::interleaved) ? thread() & (geometry_.teams() - 1) : thread() >> geometry_.lane_bits;
  }
  [[nodiscard]] LOSSFOLD_DEVICE int lane() const {
    return is(team_kind::interleaved) ? thread() >> (__ffs(geometry_.teams()) - 1)
                                      : thread() & (geometry_.lanes() - 1);
  }

  //! Which group of blocks this one is in, and which of them it is.
  [[nodiscard]] LOSSFOLD_DEVICE int group() const { return group_; }
  [[nodiscard]] LOSSFOLD_DEVICE int rank() const {
    return static_cast<int>(blockIdx.x) - group_ * geometry_.blocks;
  }

  //! Gives every thread the same bits.
  template <class State, class Combine>
  LOSSFOLD_DEVICE State all_reduce(State state, const State& identity, const Combine& combine) {
    static_assert(sizeof(State) <= tuning::most_row_state_bytes,
                  "lossfold: too many sums in one sweep; split the call of sums");
    if (is(team_kind::warp)) {
      return geometry_.lane_bits == 0 ? state : in_warp(state, geometry_.lanes(), combine, members());
    }
    if (is(team_kind::interleaved)) return interleaved(state, combine);

    // A buffer is written again only after the next exchange, which all its readers have then reached.
    __shared__ shared_states<State, 2 * tuning::most_cluster_blocks> inboxes;
    State* const inbox = &inboxes[(turn_++ & 1) * tuning::most_cluster_blocks];
    state = Backend::template reduce<tuning::block_threads>(state, combine);
    if (is(team_kind::block)) {
      if (thread() == 0) *inbox = state;
      __syncthreads();
      return *inbox;
    }

    const int own = thread() % tuning::warp_threads;
    if (is(team_kind::cluster)) {
      if (thread() < tuning::warp_threads) state = from_lane(state, 0, ~0U);
      if (thread() < geometry_.blocks) *in_block(inbox + rank(), thread()) = state;
      synchronize_cluster();
      return in_warp(inbox[own & (geometry_.blocks - 1)], geometry_.blocks, combine, ~0U);
    }

    const index_t box = (2 * index_t{group_} + (turn_ & 1)) * geometry_.blocks;
    auto* const posted = reinterpret_cast<State*>(mail_.states + box * tuning::most_row_state_bytes);
    if (thread() == 0) posted[rank()] = state;
    synchronize_grid();
    state = identity;
#pragma unroll 1
    for (int i = own; i < geometry_.blocks; i += tuning::warp_threads) state = combine(state, posted[i]);
    return in_warp(state, tuning::warp_threads, combine, ~0U);
  }

  //! What any thread read before it, it read before any thread writes after it.
  LOSSFOLD_DEVICE void synchronize() {
    if (is(team_kind::warp)) {
      __syncwarp(members());
    } else if (is(team_kind::interleaved)) {
      meet_anywhere(true);
    } else if (is(team_kind::block)) {
      __syncthreads();
    } else if (is(team_kind::cluster)) {
      synchronize_cluster();
    } else {
      synchronize_grid();
    }
  }

  //! Interleaved teams share barriers, so one that is done attends them until all are.
  LOSSFOLD_DEVICE void end_row() const {
    if (!is(team_kind::interleaved)) return;
    while (meet_anywhere(false)) {
    }
  }

 private:
  static LOSSFOLD_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
  [[nodiscard]] LOSSFOLD_DEVICE bool is(team_kind kind) const { return geometry_.kind == kind; }

  [[nodiscard]] LOSSFOLD_DEVICE unsigned members() const {
    return ~0U >> (tuning::warp_threads - geometry_.lanes())
                      << (thread() % tuning::warp_threads & -geometry_.lanes());
  }

  template <class State>
  static LOSSFOLD_DEVICE State from_lane(const State& state, int lane, unsigned members) {
    return move_words(state, [&](unsigned word) { return __shfl_sync(members, word, lane); });
  }

  template <class State, class Combine>
  static LOSSFOLD_DEVICE State in_warp(const State& state, int lanes, const Combine& combine,
                                       unsigned members) {
    return from_lane(reduce_in_warp(state, lanes, combine, members), thread() & -lanes, members);
  }

  //! As in a warp, with each word passing through shared memory. The last round is from the first lane.
  template <class State, class Combine>
  LOSSFOLD_DEVICE State interleaved(State state, const Combine& combine) {
#pragma unroll 1
    for (int offset = tuning::block_threads / 2;; offset /= 2) {
      const bool is_last = offset < geometry_.teams();
      const State other = move_words(state, [&](unsigned word) {
        unsigned* const words = interleaved_words()[turn_++ & 1];
        words[thread()] = word;
        meet_anywhere(true);
        return words[is_last ? number() : thread() ^ offset];
      });
      if (is_last) return other;
      state = combine(state, other);
    }
  }

  LOSSFOLD_DEVICE void synchronize_grid() {
    arrived_ += geometry_.blocks;
    __syncthreads();
    if (thread() == 0) {
      unsigned* const counter = mail_.arrivals + group_;
      asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(counter) : "memory");
      unsigned seen = 0;
      do {
        asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
      } while (static_cast<int>(seen - arrived_) < 0);
    }
    __syncthreads();
  }

  const row_geometry& geometry_;
  const grid_mail& mail_;
  int group_ = static_cast<int>(blockIdx.x) / geometry_.blocks;
  unsigned turn_ = 0;
  unsigned arrived_ = 0;
};

}  // namespace lossfold::detail
