//! Runs type-erased kernels on a GPU.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include <lossfold/device/executor.cuh>
#include <lossfold/interop/torch/kernels/kernel.hpp>

namespace lossfold::detail {

template <class T>
inline constexpr int packet_slots = tuning::packet_bytes / sizeof(T);

//! The factor is usually 1, which only the GPU knows without waiting; then nothing else is touched.
template <class T, class Factor>
__global__ void rescale_kernel(T* data, index_t size, const Factor* upstream) {
  constexpr int slots = packet_slots<T>;
  const Factor factor = *upstream;
  if (factor == 1) return;
  const auto scaled = [factor](T item) { return convert<Factor>(item) * factor; };

  const index_t thread = index_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const index_t whole = size - size % slots;
  for (index_t i = thread * slots; i < whole; i += index_t{gridDim.x} * blockDim.x * slots) {
    const auto loaded = load_packet<packet<T, slots>>(data + i);
    values<Factor, slots> items;
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < slots; ++slot) items[slot] = scaled(loaded[slot]);
    store_packet(data + i, packet<T, slots>::converted(items));
  }
  if (whole + thread < size) data[whole + thread] = convert<T>(scaled(data[whole + thread]));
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
    const index_t blocks = std::min(detail::ceil_div(size, threads * detail::packet_slots<T>), max_blocks);
    detail::rescale_kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(call.stream)>>>(
        static_cast<T*>(gradient.data), size, static_cast<const Factor*>(call.upstream.data));
    detail::check(cudaGetLastError(), "rescaling a gradient");
  }
};

}  // namespace lossfold::pytorch
