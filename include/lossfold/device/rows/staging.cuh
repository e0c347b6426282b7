//! Moves a thread's part of a row between global and shared memory. Sweeps read only the shared copy, so
//! they are the same for every stride and alignment.
#pragma once

#include <cuda/std/type_traits>

#include <lossfold/device/packet.cuh>
#include <lossfold/device/rows/geometry.hpp>

namespace lossfold::detail {

//! Copies to shared memory, without waiting where the GPU can. `wait_for_copies` completes a thread's own.
template <class T>
LOSSFOLD_DEVICE void start_copy(T* shared, const T* global) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  if constexpr (sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(global) : "memory");
  } else if constexpr (sizeof(T) >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(global), "n"(sizeof(T))
                 : "memory");
  } else
#endif
  {
    *shared = *global;
  }
}

LOSSFOLD_DEVICE void wait_for_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

//! A thread's packets of one chunk. Packet `step` starts at element `first + step * stride`, and the row has
//! the elements from `first + begin` to before `first + end`.
template <int Slots>
struct chunk_place {
  index_t first;
  int stride;
  int begin;
  int end;

  [[nodiscard]] LOSSFOLD_DEVICE bool is_full(int offset) const {
    return offset >= begin && offset + Slots <= end;
  }
  [[nodiscard]] LOSSFOLD_DEVICE bool has(int offset) const { return offset >= begin && offset < end; }
};

//! One array's row in global memory, from a chunk's `first` element on, and its thread's packets in shared.
template <class T, int Slots>
struct staged_array {
  using item = cuda::std::remove_const_t<T>;
  using packet_type = packet<item, Slots>;

  T* first;
  index_t along;

  [[nodiscard]] LOSSFOLD_DEVICE bool moves_packets() const {
    return along == 1 && reinterpret_cast<cuda::std::uintptr_t>(first) % sizeof(packet_type) == 0;
  }

  //! Whole packets go first, as the others may have to wait for their elements. Padding becomes zero.
  LOSSFOLD_DEVICE void load(const chunk_place<Slots>& chunk, packet_type* staged, int pitch) const {
    const bool packets = moves_packets();
    int offset = 0;
    if (packets) {
      if (chunk.begin > 0) offset = chunk.stride;
#pragma unroll 2
      for (packet_type* to = offset == 0 ? staged : staged + pitch; offset + Slots <= chunk.end;
           offset += chunk.stride, to += pitch)
        start_copy(to, reinterpret_cast<const packet_type*>(first + offset));
      if (chunk.begin <= 0 && offset >= chunk.end) return;
    }
#pragma unroll 1
    for (offset = 0; offset < chunk.end; offset += chunk.stride, staged += pitch) {
      if (packets && chunk.is_full(offset)) continue;
      const T* from = first + offset * along;
      values<item, Slots> narrow{};
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < Slots; ++slot, from += along) {
        if constexpr (sizeof(T) < sizeof(unsigned)) {
          if (chunk.has(offset + slot)) narrow[slot] = *from;
        } else if (chunk.has(offset + slot)) {
          start_copy(&staged->words[slot], from);
        } else {
          staged->words[slot] = 0;
        }
      }
      if constexpr (sizeof(T) < sizeof(unsigned)) *staged = same_bits<packet_type>(narrow);
    }
  }

  template <class Number>
  LOSSFOLD_DEVICE void store_elements(const chunk_place<Slots>& chunk, int offset,
                                      const values<Number, Slots>& items) const {
    const packet_type converted = packet_type::converted(items);
    T* to = first + offset * along;
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < Slots; ++slot, to += along) {
      if (chunk.has(offset + slot)) *to = converted[slot];
    }
  }
};

//! Calls `move(global, shared)` for the elements of a warp's short rows, in the order of memory. The rows lie
//! end to end, and `own` is this thread's. `rows` has a bit for each that takes part.
template <class T, class Packet, class Move>
LOSSFOLD_DEVICE void move_together(const row_geometry& geometry, unsigned rows, T* own, Packet* staged,
                                   const Move& move) {
  using item = cuda::std::remove_const_t<T>;
  const int lane = static_cast<int>(threadIdx.x) % tuning::warp_threads;
  const auto length = static_cast<int>(geometry.nest.length);
  const int padding = geometry.thread_pitch * static_cast<int>(sizeof(Packet) / sizeof(T)) - length;
  T* const global = own - lane * length;
  auto* const shared = reinterpret_cast<item*>(staged - lane * geometry.thread_pitch);
#pragma unroll 2
  for (int i = lane; i < length * tuning::warp_threads; i += tuning::warp_threads) {
    const auto row = static_cast<int>(__umulhi(i, geometry.length_reciprocal));
    if ((rows >> row & 1U) != 0) move(global + i, shared + i + row * padding);
  }
}

}  // namespace lossfold::detail
