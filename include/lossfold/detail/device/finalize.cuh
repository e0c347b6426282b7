//! The end of every reduction: from the threads' states to the outputs.
//!
//! Each block reduces its threads' states. If several blocks share an output, each writes its result to
//! `partials` in global memory, and a finalize kernel combines those. No atomic touches a state, so the order
//! of the additions is the same on every run.
#pragma once

#include <lossfold/detail/core/partials.hpp>
#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/device/tile.cuh>

namespace lossfold::detail {

// Programmatic dependent launch: from sm_90 on, a finalize kernel starts while its predecessor runs, which
// hides its launch latency. On older GPUs these do nothing, and the stream orders the two kernels. They are
// in PTX, as NVRTC lacks the library calls.

LOSSFOLD_DEVICE void let_successor_start() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

LOSSFOLD_DEVICE void wait_for_predecessor() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

//! Makes the pass from a kernel's first three parameters, and lets the next kernel start.
template <class Pass>
LOSSFOLD_DEVICE Pass begin_pass(const typename Pass::functor_type& f,
                                const typename Pass::reducer_type& reducer,
                                const values<port, Pass::array_count>& ports) {
  let_successor_start();
  return {f, {reducer, ports.items}};
}

//! Reduces each group of `lanes` threads, whose indices are `pitch` apart, into the group's lane 0. The whole
//! block must call it. A thread that is in no group passes a `lane` of `lanes` or more.
template <class Sink>
LOSSFOLD_DEVICE typename Sink::state reduce_lanes(const Sink& sink, typename Sink::state state, int lane,
                                                  int lanes, int pitch) {
  if (lanes == 1) return state;
  if (pitch == 1 && lanes <= tuning::warp_threads) return reduce_in_warp(state, lanes, sink);
  if (lanes == tuning::block_threads) {
    state = reduce_block<typename Sink::backend_type>(state, sink);
    __syncthreads();
    return state;
  }
  constexpr bool is_whole = sizeof(state) <= tuning::most_shared_state_bytes;
  using piece = stl::conditional_t<is_whole, typename Sink::state, double>;
  __shared__ shared_states<piece, tuning::block_threads> states;
  const int thread = thread_index();
  // A tree in shared memory. In each round the upper half of the lanes stores its states and drops out, so no
  // slot is written twice. A state that is too large for that goes through one word at a time.
#pragma unroll 1
  for (int live = lanes; live > 1;) {
    const int half = (live + 1) / 2;
    if constexpr (is_whole) {
      if (lane >= half && lane < live) states[thread] = state;
      __syncthreads();
      if (lane + half < live) state = sink(state, states[thread + half * pitch]);
    } else {
      const auto handed = move_words<piece>(state, [&](piece word) {
        __syncthreads();
        states[thread] = word;
        __syncthreads();
        return lane + half < live ? states[thread + half * pitch] : word;
      });
      if (lane + half < live) state = sink(state, handed);
    }
    live = half;
  }
  __syncthreads();
  return state;
}

//! Reduces the block's totals. A grid of one block writes the outputs; else the result goes to `totals`.
template <class Sink>
LOSSFOLD_DEVICE void end_block(const Sink& sink, typename Sink::state total,
                               const partials<typename Sink::state>& totals) {
  total = reduce_block<typename Sink::backend_type>(total, sink);
  if (threadIdx.x != 0) return;
  if (totals.states == nullptr) {
    sink.finish_totals(total);
  } else {
    totals.states[(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] = total;
  }
}

//! Combines the blocks' totals, and writes the outputs. All threads of one block must call it.
template <class Sink>
LOSSFOLD_DEVICE void finish_totals(const Sink& sink, partials<typename Sink::state> totals) {
  totals.outputs = 1;  // It already is 1, but a constant lets the compiler drop the multiplications.
  end_block(sink, totals.combined(sink, 0, thread_index(), tuning::block_threads), {});
}

//! Finishes the outputs that are reduced over everything. The grid is one block.
template <class Sink>
__global__ void __launch_bounds__(tuning::block_threads)
    finalize_totals(const __grid_constant__ typename Sink::reducer_type reducer,
                    const __grid_constant__ values<port, Sink::channel_count> ports,
                    const partials<typename Sink::state> totals) {
  wait_for_predecessor();
  finish_totals(Sink{reducer, ports.items}, totals);
}

//! The body of a kernel that finishes many outputs, each of which was split among blocks. `lanes` threads, a
//! power of two, share an output. Adjacent threads take adjacent outputs, so that their loads coalesce.
//!
//! `target_of(output)` gives an index, or -1 to leave that output unread. `write(index, state)` stores it.
template <class Sink, class TargetOf, class Write>
LOSSFOLD_DEVICE void finish_outputs(const Sink& sink, const partials<typename Sink::state>& splits, int lanes,
                                    const TargetOf& target_of, const Write& write) {
  const int per_block = tuning::block_threads / lanes;
  const int lane = thread_index() / per_block;
  const index_t output = index_t{blockIdx.x} * per_block + thread_index() % per_block;
  const index_t target = output < splits.outputs ? target_of(output) : -1;
  let_successor_start();
  wait_for_predecessor();

  const auto own = target < 0 ? sink.identity() : splits.combined(sink, output, lane, lanes);
  const auto state = reduce_lanes(sink, own, lane, lanes, per_block);
  if (lane == 0 && target >= 0) write(target, state);
}

}  // namespace lossfold::detail
