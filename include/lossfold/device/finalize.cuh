//! The last stages: from the threads' states to the outputs, in a fixed order. Atomics only count blocks.
#pragma once

#include <lossfold/detail/core/partials.hpp>
#include <lossfold/device/block_reduce.cuh>
#include <lossfold/device/tile.cuh>
#include <lossfold/device/tuning.hpp>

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

//! Never runs: compiling it makes a host-only functor an error.
template <class T, class Loss, int... Is>
LOSSFOLD_DEVICE void require_device_callable([[maybe_unused]] const Loss& loss, indices<Is...> /*operands*/) {
#if defined(__CUDA_ARCH__)
  if (false) static_cast<void>(loss(repeat<T, Is>{}...));  // NOLINT(readability-simplify-boolean-expr)
#endif
}

//! The pass that a kernel's first three parameters describe.
template <class Pass>
LOSSFOLD_DEVICE Pass begin_pass(const typename Pass::functor_type& f,
                                const typename Pass::reducer_type& reducer,
                                const values<port, Pass::array_count>& ports) {
  require_device_callable<typename Pass::compute_type>(innermost(f), typename Pass::loss_indices{});
  let_successor_start();
  return {f, {reducer, ports.items}};
}

//! The whole block calls it; thread 0 gets the result.
template <class Sink>
LOSSFOLD_DEVICE typename Sink::state reduce_block(const Sink& sink, const typename Sink::state& state) {
  return Sink::backend_type::template reduce<tuning::block_threads>(state, sink);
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
