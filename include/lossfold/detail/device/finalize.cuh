//! The last stages: from the threads' states to the outputs, in a fixed order. Atomics only count blocks.
#pragma once

#include <lossfold/detail/core/partials.hpp>
#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/device/tile.cuh>
#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail {

// From sm_90 on, a finalize kernel starts while its predecessor runs and then waits for it, which hides its
// launch. Elsewhere these do nothing and the stream orders the two. They are PTX, as NVRTC lacks the calls.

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

//! The pass that a kernel's first three parameters describe.
template <class Pass>
LOSSFOLD_DEVICE Pass begin_pass(const typename Pass::functor_type& f,
                                const typename Pass::reducer_type& reducer,
                                const values<port, Pass::array_count>& ports) {
  let_successor_start();
  return {f, {reducer, ports.items}};
}

//! The whole block calls it; thread 0 gets the result.
template <class Sink>
LOSSFOLD_DEVICE typename Sink::state reduce_block(const Sink& sink, const typename Sink::state& state) {
  return Sink::backend_type::template reduce<tuning::block_threads>(state, sink);
}

//! Combines each group of `lanes` threads, `pitch` apart, into its lane 0. The whole block must call it.
//! Threads in no group pass a `lane` of `lanes` or more.
template <class Sink>
LOSSFOLD_DEVICE typename Sink::state reduce_lanes(const Sink& sink, typename Sink::state state, int lane,
                                                  int lanes, int pitch) {
  if (lanes == 1) return state;
  if (pitch == 1 && lanes <= tuning::warp_threads) return reduce_in_warp(state, lanes, sink);
  if (lanes == tuning::block_threads) {
    state = reduce_block(sink, state);
    __syncthreads();
    return state;
  }
  constexpr bool is_whole = sizeof(state) <= tuning::most_shared_state_bytes;
  using piece = stl::conditional_t<is_whole, typename Sink::state, double>;
  __shared__ shared_states<piece, tuning::block_threads> states;
  const int thread = static_cast<int>(threadIdx.x);
  // Each round the upper half hands over and retires, so no slot is written twice. A large state goes a
  // word at a time.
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

//! Reduces the block. A lone block writes the totals; others leave their share for `finish_totals`.
template <class Sink>
LOSSFOLD_DEVICE void end_block(const Sink& sink, typename Sink::state total,
                               const partials<typename Sink::state>& totals) {
  total = reduce_block(sink, total);
  if (threadIdx.x != 0) return;
  if (totals.states == nullptr) {
    sink.finish_totals(total);
  } else {
    totals.states[(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] = total;
  }
}

//! Combines the blocks' totals, and writes them. One whole block calls it.
template <class Sink>
LOSSFOLD_DEVICE void finish_totals(const Sink& sink, partials<typename Sink::state> totals) {
  totals.outputs = 1;  // As it is; a constant spares the multiplications.
  end_block(sink, totals.combined(sink, 0, static_cast<int>(threadIdx.x), tuning::block_threads), {});
}

//! Whether this block is the last of its grid to get here, and so sees what each block's first thread wrote
//! before. A stream's grids run in turn and each leaves its counter at zero, so nothing needs clearing.
LOSSFOLD_DEVICE bool is_last_block(int counter) {
  static unsigned arrivals[tuning::stream_counters];
  const unsigned last = gridDim.x - 1;
  unsigned before = 0;
  if (threadIdx.x == 0) {
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(&arrivals[counter]), "r"(last)
                 : "memory");
  }
  return __syncthreads_or(static_cast<int>(threadIdx.x == 0 && before == last)) != 0;
}

template <class Sink>
__global__ void __launch_bounds__(tuning::block_threads)
    finalize_totals(const __grid_constant__ typename Sink::reducer_type reducer,
                    const __grid_constant__ values<port, Sink::channel_count> ports,
                    const partials<typename Sink::state> totals) {
  wait_for_predecessor();
  finish_totals(Sink{reducer, ports.items}, totals);
}

}  // namespace lossfold::detail
