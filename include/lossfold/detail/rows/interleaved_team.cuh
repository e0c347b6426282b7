//! The team (kernel.cuh) for rows along a strided axis. Adjacent threads belong to adjacent rows, so that
//! their loads coalesce, and a team's threads lie `geometry.teams()` apart.
#pragma once

#include <lossfold/detail/device/barriers.cuh>
#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/rows/geometry.hpp>
#include <lossfold/detail/rows/reducers.hpp>

namespace lossfold::detail {

//! The teams of one warp may diverge, so each has a barrier of its own.
class interleaved_team {
 public:
  LOSSFOLD_DEVICE interleaved_team(const row_geometry& geometry, const grid_scratch& /*scratch*/)
      : geometry_(geometry) {
    if (geometry.lane_bits == 0) return;
    if (lane() == 0) barrier().initialize(geometry.lanes());
    __syncthreads();
  }

  [[nodiscard]] LOSSFOLD_DEVICE int number() const { return thread_index() & (geometry_.teams() - 1); }
  [[nodiscard]] LOSSFOLD_DEVICE int lane() const {
    return (thread_index() << geometry_.lane_bits) / tuning::block_threads;
  }
  static LOSSFOLD_DEVICE int group() { return static_cast<int>(blockIdx.x); }
  static LOSSFOLD_DEVICE int rank() { return 0; }

  //! A butterfly through shared memory, 16 bytes at a time. A last round broadcasts lane 0's result.
  template <class Reducer, class State>
  LOSSFOLD_DEVICE State all_reduce(State state) {
    if (geometry_.lane_bits == 0) return state;
#pragma unroll 1
    for (int offset = tuning::block_threads / 2;; offset /= 2) {
      const bool is_last = offset < geometry_.teams();
      const State other = move_words<uint4>(state, [&](const uint4& words) {
        return exchange(words, is_last ? number() : thread_index() ^ offset);
      });
      if (is_last) return other;
      state = row_combine<Reducer>{}(state, other);
    }
  }

  LOSSFOLD_DEVICE void synchronize() {
    if (geometry_.lane_bits == 0) return;
    barrier().arrive();
    barrier().wait(phase_++);
  }

 private:
  [[nodiscard]] LOSSFOLD_DEVICE phase_barrier& barrier() const {
    __shared__ phase_barrier barriers[tuning::block_threads / 2];
    return barriers[number()];
  }

  //! Double-buffered: a box is written again only after the next barrier, when all its readers are done.
  LOSSFOLD_DEVICE uint4 exchange(const uint4& words, int source) {
    __shared__ uint4 boxes[2][tuning::block_threads];
    uint4* const box = boxes[phase_ & 1U];
    box[thread_index()] = words;
    synchronize();
    return box[source];
  }

  const row_geometry& geometry_;
  unsigned phase_ = 0;
};

}  // namespace lossfold::detail
