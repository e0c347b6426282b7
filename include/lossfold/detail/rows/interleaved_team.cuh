//! Teams whose neighbouring threads have neighbouring rows.
#pragma once

#include <lossfold/detail/device/barriers.cuh>
#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/rows/geometry.hpp>
#include <lossfold/detail/rows/reducers.hpp>

namespace lossfold::detail {

//! As `row_team`. The teams of a warp may branch apart, so each has a barrier of its own.
class interleaved_team {
 public:
  LOSSFOLD_DEVICE interleaved_team(const row_geometry& geometry, const grid_mail& /*mail*/)
      : geometry_(geometry) {
    if (geometry.lane_bits == 0) return;
    if (lane() == 0) barrier().initialize(geometry.lanes());
    __syncthreads();
  }

  [[nodiscard]] LOSSFOLD_DEVICE int number() const { return thread() & (geometry_.teams() - 1); }
  [[nodiscard]] LOSSFOLD_DEVICE int lane() const {
    return (thread() << geometry_.lane_bits) / tuning::block_threads;
  }
  static LOSSFOLD_DEVICE int group() { return static_cast<int>(blockIdx.x); }
  static LOSSFOLD_DEVICE int rank() { return 0; }

  //! As in a warp, with packets that pass through shared memory. The last round is from the first lane.
  template <class Reducer, class State>
  LOSSFOLD_DEVICE State all_reduce(State state) {
    if (geometry_.lane_bits == 0) return state;
#pragma unroll 1
    for (int offset = tuning::block_threads / 2;; offset /= 2) {
      const bool is_last = offset < geometry_.teams();
      const State other = move_words<uint4>(
          state, [&](const uint4& words) { return exchange(words, is_last ? number() : thread() ^ offset); });
      if (is_last) return other;
      state = row_combine<Reducer>{}(state, other);
    }
  }

  LOSSFOLD_DEVICE void synchronize() {
    if (geometry_.lane_bits == 0) return;
    barrier().arrive();
    barrier().wait(turn_++);
  }

 private:
  static LOSSFOLD_DEVICE int thread() { return static_cast<int>(threadIdx.x); }

  [[nodiscard]] LOSSFOLD_DEVICE phase_barrier& barrier() const {
    __shared__ phase_barrier barriers[tuning::block_threads / 2];
    return barriers[number()];
  }

  //! A box is written again only after the next barrier, which all its readers have then reached.
  LOSSFOLD_DEVICE uint4 exchange(const uint4& words, int source) {
    __shared__ uint4 boxes[2][tuning::block_threads];
    uint4* const box = boxes[turn_ & 1U];
    box[thread()] = words;
    synchronize();
    return box[source];
  }

  const row_geometry& geometry_;
  unsigned turn_ = 0;
};

}  // namespace lossfold::detail
