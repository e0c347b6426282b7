//! The kernel that multiplies a gradient from the forward pass by the upstream gradient, in place: a
//! grid-stride loop of vectorized loads and stores, then one element a thread for the tail.
#pragma once

#include <lossfold/detail/device/packet.cuh>

namespace lossfold::detail {

template <class T>
inline constexpr int packet_slots = tuning::packet_bytes / sizeof(T);

//! `*upstream` is usually 1, but the host could not tell without synchronizing, so the kernel checks and
//! returns early. A factor of 0 clears NaN too. `data` must be aligned for vectorized loads.
template <class T, class Upstream>
__global__ void rescale_kernel(T* data, index_t size, const Upstream* upstream) {
  using Factor = stl::conditional_t<stl::is_same_v<Upstream, double>, double, float>;
  constexpr int slots = packet_slots<T>;
  const auto factor = convert<Factor>(*upstream);
  if (factor == 1) return;
  const auto scaled = [factor](T item) { return factor == 0 ? Factor(0) : convert<Factor>(item) * factor; };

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
