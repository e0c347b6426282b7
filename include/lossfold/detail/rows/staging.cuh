//! Copies a thread's share of a row from global to shared memory. Sweeps read only that copy, so their code
//! is the same for every stride and alignment.
#pragma once

#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/device/copy.cuh>
#include <lossfold/detail/device/packet.cuh>
#include <lossfold/detail/rows/geometry.hpp>

namespace lossfold::detail {

//! Prefetches the whole packets between two addresses into L2. It does nothing before sm_90.
LOSSFOLD_DEVICE void prefetch_range([[maybe_unused]] const void* begin, [[maybe_unused]] const void* end) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  constexpr stl::uintptr_t rest = tuning::packet_bytes - 1;
  const auto first = (reinterpret_cast<stl::uintptr_t>(begin) + rest) & ~rest;
  const auto last = reinterpret_cast<stl::uintptr_t>(end) & ~rest;
  if (first < last)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first),
                 "r"(static_cast<unsigned>(last - first)));
#endif
}

//! The block's shared memory for operand `I`.
template <class Pass, int I, class Item>
LOSSFOLD_DEVICE Item* staging_at(const row_geometry& geometry) {
  return reinterpret_cast<Item*>(static_cast<char*>(staging_memory()) +
                                 row_tile<Pass>::template bytes_before<I> * geometry.staged);
}

//! The row that a thread works on.
template <class Pass>
struct row_place {
  template <int I>
  using item = stl::remove_const_t<stl::remove_pointer_t<typename Pass::source_types::template item<I>>>;
  template <int Gradient>
  using gradient = stl::remove_pointer_t<typename Pass::gradient_types::template item<Gradient>>;

  const Pass& pass;
  const row_geometry& geometry;
  const row_strides* strides;
  const typename Pass::offsets& offsets;
  index_t task;
  bool is_first;  //!< Whether this is the first row of its task.

  template <class Item>
  [[nodiscard]] LOSSFOLD_DEVICE Item* start_of(int array) const {
    return typed<Item*>(pass.sink.ports[array]) + offsets[array];
  }

  [[nodiscard]] LOSSFOLD_DEVICE role part(int array) const { return pass.sink.ports[array].part; }

  //! Adds to the task's scratch of a gradient that is summed over rows.
  LOSSFOLD_DEVICE void add_to_task(int array, index_t index, double slope) const {
    double& sum = typed<double*>(pass.sink.ports[array])[task * geometry.nest.length + index];
    sum = is_first ? slope : sum + slope;
  }
};

template <class Packet>
LOSSFOLD_DEVICE bool is_aligned(const void* address) {
  return reinterpret_cast<stl::uintptr_t>(address) % sizeof(Packet) == 0;
}

//! A thread's packets of a row, of `Slots` elements each. Packet `step` starts at element
//! `first + step * stride()` of the row. Offsets count from `first`, and those in `[begin, end)` exist.
template <int Slots>
struct row_share {
  index_t first;
  int lane_bits;
  int begin;  //!< Less than the stride.
  int end;

  [[nodiscard]] LOSSFOLD_DEVICE int stride() const { return Slots << lane_bits; }
  [[nodiscard]] LOSSFOLD_DEVICE int packets() const { return packets_before(end); }
  [[nodiscard]] LOSSFOLD_DEVICE bool is_full(int offset) const {
    return offset >= begin && offset <= end - Slots;
  }
  [[nodiscard]] LOSSFOLD_DEVICE bool has(int offset) const { return offset >= begin && offset < end; }

  //! Whether an array, whose element `first` is at `from`, can move in vectorized accesses.
  template <class T>
  static LOSSFOLD_DEVICE bool is_in_packets(const T* from, index_t along) {
    return along == 1 && is_aligned<packet<in_memory_t<T>, Slots>>(from);
  }

  //! Starts to copy the packets of the steps in `[low, high)`. Full packets go first, since partial ones are
  //! copied synchronously.
  template <class T>
  LOSSFOLD_DEVICE void load(const T* from, index_t along, int low, int high, packet<T, Slots>* staged) const {
    const int first_full = begin > 0 && low == 0 ? 1 : low;
    const int end_full = is_in_packets(from, along) ? ::min(packets_before(end - Slots + 1), high) : 0;
    const auto shared = [&](int step) { return staged + (step - low) * tuning::block_threads; };
    const auto global = [&](int step) {
      return reinterpret_cast<const packet<T, Slots>*>(from) + (step << lane_bits);
    };
    if constexpr (copies_asynchronously) {
      int step = first_full;
#pragma unroll 1
      for (; step + tuning::streamed_run <= end_full; step += tuning::streamed_run) {
        LOSSFOLD_UNROLL
        for (int i = 0; i < tuning::streamed_run; ++i)
          start_copy(shared(step) + i * tuning::block_threads, global(step + i));
      }
#pragma unroll 1
      for (; step < end_full; ++step) start_copy(shared(step), global(step));
    } else {
      copy_in_batches(
          end_full - first_full, [&](int i) { return shared(first_full + i); },
          [&](int i) { return global(first_full + i); });
    }
#pragma unroll 1
    for (int step = first_full > low ? low : ::max(low, end_full); step < ::min(packets(), high);
         step = ::max(step + 1, end_full))
      load_elements(from, along, step * stride(), shared(step));
  }

 private:
  //! How many packets start before `offset`, which is above `-Slots`.
  [[nodiscard]] LOSSFOLD_DEVICE int packets_before(int offset) const {
    return static_cast<int>(static_cast<unsigned>(offset + stride() - 1) / Slots >> lane_bits);
  }

  //! Copies a packet element by element. Its missing elements become zero.
  template <class T>
  LOSSFOLD_DEVICE void load_elements(const T* from, index_t along, int offset,
                                     packet<T, Slots>* staged) const {
    from += offset * along;
    if constexpr (copies_asynchronously && sizeof(T) >= sizeof(unsigned)) {
      if (is_full(offset)) {
        LOSSFOLD_UNROLL
        for (int slot = 0; slot < Slots; ++slot, from += along) start_copy(&staged->words[slot], from);
        return;
      }
    }
    values<T, Slots> items{};
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < Slots; ++slot, from += along) {
      if (has(offset + slot)) items[slot] = *from;
    }
    *staged = same_bits<packet<T, Slots>>(items);
  }
};

}  // namespace lossfold::detail
