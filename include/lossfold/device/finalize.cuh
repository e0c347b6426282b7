//! The last stages: from the blocks' states to the outputs, in a fixed order. Atomics only count blocks.
#pragma once

#include <lossfold/device/backends.cuh>
#include <lossfold/device/tile.cuh>
#include <lossfold/device/tuning.hpp>

namespace lossfold::detail {

// From sm_90 on, a finalize kernel starts while its predecessor runs and then waits for it, which hides its
// launch. Elsewhere these do nothing and the stream orders the two.

LOSSFOLD_DEVICE void let_successor_start() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

LOSSFOLD_DEVICE void wait_for_predecessor() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

//! Never runs: compiling it makes a host-only functor an error.
template <class T, class Loss, int... Is>
LOSSFOLD_DEVICE void require_device_callable([[maybe_unused]] const Loss& loss, indices<Is...> /*operands*/) {
#if defined(__CUDA_ARCH__)
  if (false) static_cast<void>(loss(repeat<T, Is>{}...));  // NOLINT(readability-simplify-boolean-expr)
#endif
}

template <class Pass>
LOSSFOLD_DEVICE void begin_pass(const Pass& pass) {
  require_device_callable<typename Pass::compute_type>(innermost(pass.step.f),
                                                       typename Pass::step_type::loss_indices{});
  let_successor_start();
}

//! Reduces the block. A lone block, given no `block_totals`, writes them; others leave their share for
//! `combine_blocks`.
template <class Backend, class Sink>
LOSSFOLD_DEVICE void end_block(const Sink& sink, typename Sink::state total,
                               typename Sink::state* block_totals) {
  total = Backend::template reduce<tuning::block_threads>(total, sink);
  if (threadIdx.x != 0) return;
  if (block_totals == nullptr) {
    sink.finish_totals(total);
  } else {
    block_totals[(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] = total;
  }
}

//! Combines `states[first]`, `states[first + stride]`, ... below `end`, with several loads in flight. Given
//! narrow states, it widens each batch of them.
template <class Sink, class State, class Index>
LOSSFOLD_DEVICE typename Sink::state gather(const Sink& sink, const State* states, Index first, Index stride,
                                            Index end) {
  constexpr int batch = sizeof(State) <= 16 ? 8 : 2;
  typename Sink::state total = sink.identity();
#pragma unroll 1
  for (; first < end; first += batch * stride) {
    State loaded[batch];
    LOSSFOLD_UNROLL
    for (int i = 0; i < batch; ++i)
      loaded[i] = first + i * stride < end ? states[first + i * stride] : sink.template identity<State>();
    total = sink(total, sink.widen(fold<batch>(loaded, sink)));
  }
  return total;
}

//! Combines the blocks' totals in a fixed order, and writes them. One whole block calls it.
template <class Backend, class Sink>
LOSSFOLD_DEVICE void combine_blocks(const Sink& sink, const typename Sink::state* block_totals, int blocks) {
  const auto thread = static_cast<int>(threadIdx.x);
  end_block<Backend>(sink, gather(sink, block_totals, thread, tuning::block_threads, blocks), nullptr);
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

template <class Backend, class Sink>
__global__ void __launch_bounds__(tuning::block_threads)
    finalize_totals(const __grid_constant__ Sink sink, typename Sink::state* block_totals, int blocks) {
  wait_for_predecessor();
  combine_blocks<Backend>(sink, block_totals, blocks);
}

}  // namespace lossfold::detail
