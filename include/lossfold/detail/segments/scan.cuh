//! A block-wide segmented scan, which joins the unfinished segments that threads, or blocks, leave.
#pragma once

#include <lossfold/detail/device/block_reduce.cuh>

namespace lossfold::detail {

//! For a run of consecutive items: the state of the elements after its last end, or of all if it has none.
template <class State>
struct open_segment {
  State state;
  bool has_end;
};

template <class Sink, class Open>
LOSSFOLD_DEVICE Open join_runs(const Sink& sink, const Open& earlier, const Open& later) {
  return later.has_end ? later : Open{sink(earlier.state, later.state), earlier.has_end};
}

//! An exclusive scan of the threads' runs, which follow `carried`. Returns the segment that is open before
//! this thread's run, and leaves in `carried` the one that is open after the last. The whole block must call
//! it, and synchronize before it calls it again.
template <class Sink, class Open>
LOSSFOLD_DEVICE Open scan_runs(const Sink& sink, Open own, Open& carried) {
  constexpr int lanes = tuning::warp_threads;
  constexpr int warps = tuning::block_threads / lanes;
  __shared__ shared_states<Open, warps> of_warps;
  const int lane = thread_index() % lanes;
  const int warp = thread_index() / lanes;

  // The distance back to the nearest lane that has an end. It exceeds `lane` if there is none.
  const int reach = __clz(static_cast<int>(__ballot_sync(~0U, own.has_end) << (lanes - 1 - lane)));
  LOSSFOLD_UNROLL
  for (int offset = 1; offset < lanes; offset *= 2) {
    const auto earlier = shuffle_up(own.state, offset);
    if (offset <= ::min(reach, lane)) own.state = sink(earlier, own.state);
  }
  own.has_end = reach <= lane;
  if (lane == lanes - 1) of_warps[warp] = own;
  own = shuffle_up(own, 1);
  __syncthreads();

  Open before = carried;
  LOSSFOLD_UNROLL
  for (int i = 0; i < warps; ++i) {
    if (i == warp) before = carried;
    carried = join_runs(sink, carried, of_warps[i]);
  }
  return lane == 0 ? before : join_runs(sink, before, own);
}

}  // namespace lossfold::detail
