//! Runs type-erased kernels on a GPU.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include <lossfold/detail/torch/kernels/kernel.hpp>
#include <lossfold/detail/torch/kernels/rescale_kernel.cuh>
#include <lossfold/device_executor.cuh>

namespace lossfold::pytorch {

struct on_device {
  static constexpr bool is_device = true;

  static device_executor<> executor(const request& call) {
    return {static_cast<cudaStream_t>(call.stream), call.allocate};
  }

  //! `gradient` is dense and starts an allocation, or is null.
  template <class T, class Factor>
  LOSSFOLD_LOCAL static void rescale(const request& call, const array& gradient) {
    constexpr index_t threads = 512;
    constexpr index_t max_blocks = 1024;  // Fills any GPU, yet exits in a few microseconds.
    const index_t size = detail::element_count(gradient.shape);
    if (gradient.data == nullptr || size == 0) return;
    const index_t blocks = std::min(detail::ceil_div(size, threads * detail::packet_slots<T>), max_blocks);
    detail::rescale_kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(call.stream)>>>(
        static_cast<T*>(gradient.data), size, static_cast<const Factor*>(call.upstream.data));
    detail::check(cudaGetLastError(), "rescaling a gradient");
  }
};

}  // namespace lossfold::pytorch
