//! Runs type-erased kernels on a GPU.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include <lossfold/device/executor.cuh>
#include <lossfold/interop/torch/kernels/kernel.hpp>

namespace lossfold::detail {

template <class T>
struct alignas(16) rescaled_packet {
  static constexpr int size = 16 / sizeof(T);
  T items[size];
};

//! The factor is usually 1, which only the GPU knows without waiting; then nothing else is touched.
template <class T, class Factor>
__global__ void rescale_kernel(T* data, index_t size, const Factor* upstream) {
  using packet = rescaled_packet<T>;
  const Factor factor = *upstream;
  if (factor == 1) return;
  const auto scale = [factor](T& item) { item = convert<T>(convert<Factor>(item) * factor); };

  const index_t thread = index_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const index_t packets = size / packet::size;
  for (index_t i = thread; i < packets; i += index_t{gridDim.x} * blockDim.x) {
    packet loaded = reinterpret_cast<packet*>(data)[i];
    LOSSFOLD_UNROLL
    for (T& item : loaded.items) scale(item);
    reinterpret_cast<packet*>(data)[i] = loaded;
  }
  if (thread < size % packet::size) scale(data[packets * packet::size + thread]);
}

}  // namespace lossfold::detail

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
    const index_t blocks =
        std::min(detail::ceil_div(size, threads * detail::rescaled_packet<T>::size), max_blocks);
    detail::rescale_kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(call.stream)>>>(
        static_cast<T*>(gradient.data), size, static_cast<const Factor*>(call.upstream.data));
    detail::check(cudaGetLastError(), "rescaling a gradient");
  }
};

}  // namespace lossfold::pytorch
