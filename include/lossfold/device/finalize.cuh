//! The last stages: from the blocks' states to the outputs, in a fixed order and with no atomics.
#pragma once

#include <lossfold/device/backends.cuh>
#include <lossfold/device/tile.hpp>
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
//! `finalize_totals`.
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

//! Combines `states[first]`, `states[first + stride]`, ... below `end`, with several loads in flight.
template <class Sink>
LOSSFOLD_DEVICE typename Sink::state gather(const Sink& sink, const typename Sink::state* states,
                                            index_t first, index_t stride, index_t end) {
  constexpr int batch = sizeof(typename Sink::state) <= 16 ? 8 : 2;
  typename Sink::state total = sink.identity();
  for (; first < end; first += batch * stride) {
    typename Sink::state loaded[batch];
    LOSSFOLD_UNROLL
    for (int i = 0; i < batch; ++i)
      loaded[i] = first + i * stride < end ? states[first + i * stride] : sink.identity();
    total = sink(total, fold<batch>(loaded, sink));
  }
  return total;
}

template <class Backend, class Sink>
__global__ void __launch_bounds__(tuning::block_threads)
    finalize_totals(const __grid_constant__ Sink sink, typename Sink::state* block_totals, int blocks) {
  wait_for_predecessor();
  end_block<Backend>(sink, gather(sink, block_totals, threadIdx.x, tuning::block_threads, blocks), nullptr);
}

}  // namespace lossfold::detail
