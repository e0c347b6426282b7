//! Vectorized loads and stores. A packet is the adjacent elements that a thread moves in one access.
#pragma once

#include <lossfold/detail/device/tile.cuh>
#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail {

template <int Bytes>
using unsigned_of =
    stl::conditional_t<Bytes == 1, unsigned char, stl::conditional_t<Bytes == 2, unsigned short, unsigned>>;

//! Narrow elements stay packed in 32-bit words until they are used. Unpacking them at once would stall on one
//! load before the others were issued.
template <class T, int Slots>
struct packet {
  static constexpr int bytes = Slots * static_cast<int>(sizeof(T));
  using word = stl::conditional_t<(sizeof(T) >= sizeof(unsigned)), T, unsigned_of<bytes>>;
  static constexpr int word_count = bytes / static_cast<int>(sizeof(word));
  static constexpr int per_word = Slots / word_count;

  alignas(bytes < tuning::packet_bytes ? bytes : tuning::packet_bytes) word words[word_count];

  LOSSFOLD_DEVICE T operator[](int slot) const {
    if constexpr (sizeof(T) >= sizeof(unsigned)) {
      return words[slot];
    } else {
      const unsigned shifted = words[slot / per_word] >> (slot % per_word * 8 * sizeof(T));
      return same_bits<T>(static_cast<unsigned_of<sizeof(T)>>(shifted));
    }
  }

  static LOSSFOLD_DEVICE packet filled(T item) {
    packet result;
    LOSSFOLD_UNROLL
    for (int i = 0; i < word_count; ++i) {
      if constexpr (sizeof(T) >= sizeof(unsigned)) {
        result.words[i] = item;
      } else {
        constexpr unsigned copies = sizeof(T) == 1 ? 0x01010101U : 0x00010001U;
        result.words[i] = static_cast<word>(same_bits<unsigned_of<sizeof(T)>>(item) * copies);
      }
    }
    return result;
  }

  template <class From>
  static LOSSFOLD_DEVICE packet converted(const values<From, Slots>& items) {
    packet result;
    LOSSFOLD_UNROLL
    for (int i = 0; i < word_count; ++i) {
      if constexpr (per_word == 1) {
        result.words[i] = convert<T>(items[i]);
      } else if constexpr (!stl::is_same_v<From, float>) {
        result.words[i] =
            same_bits<word>(values<T, 2>{{convert<T>(items[2 * i]), convert<T>(items[2 * i + 1])}});
      } else if constexpr (stl::is_same_v<portable_t<T>, float16>) {
        result.words[i] = same_bits<word>(__floats2half2_rn(items[2 * i], items[2 * i + 1]));
      } else {
        result.words[i] = same_bits<word>(__floats2bfloat162_rn(items[2 * i], items[2 * i + 1]));
      }
    }
    return result;
  }
};

//! `EvictFirst`, here and below, makes the access a streaming one (`.cs`).
template <class Packet, bool EvictFirst = false>
LOSSFOLD_DEVICE Packet load_packet(const void* address) {
  if constexpr (EvictFirst && sizeof(Packet) == sizeof(uint4)) {
    return same_bits<Packet>(__ldcs(static_cast<const uint4*>(address)));
  } else {
    return *static_cast<const Packet*>(address);
  }
}

//! Uses an intrinsic, as the compiler splits some plain assignments into scalar stores.
template <bool EvictFirst = false, class Packet>
LOSSFOLD_DEVICE void store_packet(void* address, const Packet& items) {
  using chunk = stl::conditional_t<(Packet::bytes >= 16), uint4,
                                   stl::conditional_t<Packet::bytes == 8, uint2, unsigned>>;
  constexpr int count = sizeof(Packet) / sizeof(chunk);
  const auto chunks = same_bits<values<chunk, count>>(items);
  LOSSFOLD_UNROLL
  for (int i = 0; i < count; ++i) {
    if constexpr (EvictFirst) {
      __stcs(static_cast<chunk*>(address) + i, chunks[i]);
    } else {
      __stwb(static_cast<chunk*>(address) + i, chunks[i]);
    }
  }
}

//! Writes adjacent answers to an aligned destination, as `put` (core/pass.hpp) writes one.
template <bool EvictFirst, class T, class Answer, int Slots>
LOSSFOLD_DEVICE void put_packet(T* destination, const values<Answer, Slots>& answers) {
  using packet_type = packet<in_memory_t<T>, Slots>;
  if constexpr (accumulates<T>) {
    const auto before =
        same_bits<values<in_memory_t<T>, Slots>>(load_packet<packet_type, EvictFirst>(destination));
    store_packet<EvictFirst>(destination, packet_type::converted(added_to(before, answers)));
  } else {
    store_packet<EvictFirst>(destination, packet_type::converted(answers));
  }
}

//! Whether a pass streams its packets, so that they do not evict its partial results from L2. A pass with
//! derivatives mostly stores, and keeps the default policy. Stores must use the same policy as loads, or they
//! fill the cache and slow the pass.
template <class Pass>
inline constexpr bool evicts_first = Pass::sink_type::derivative_count == 0;

template <class T, int Steps, int Slots>
struct tile_packets {
  packet<T, Slots> packets[Steps];

  LOSSFOLD_DEVICE T operator()(int step, int slot) const { return packets[step][slot]; }
};

//! Moves a tile in packets. Each step's slots must be adjacent and aligned, and all exist or all be missing.
//! `Place` is as in tile.cuh, and also has:
//! - `repeats(array)`: whether the array has one element for all the slots of a step.
//! - `splits_packets()`: whether those requirements hold only for each half of the slots.
//! - `may_split`: a constant, false if `splits_packets()` never is true.
template <class Place, bool EvictFirst>
struct packet_cursor : scalar_cursor<Place> {
  using Place::slots;
  using Place::steps;

  template <class T>
  using tile = tile_packets<T, steps, slots>;

  LOSSFOLD_DEVICE bool has(int step, int slot) const {
    return Place::has(step, Place::may_split && slot >= slots / 2 ? slots / 2 : 0);
  }

  template <class T>
  LOSSFOLD_DEVICE void load_halves(int array, const T* first, tile<T>& loaded) const {
    if constexpr (Place::may_split) {
      using half = packet<T, slots / 2>;
      LOSSFOLD_UNROLL
      for (int step = 0; step < steps; ++step, first += this->step_stride(array)) {
        values<half, 2> halves{};
        if (has(step, 0)) halves[0] = load_packet<half>(first);
        if (has(step, slots / 2)) halves[1] = load_packet<half>(first + slots / 2);
        loaded.packets[step] = same_bits<packet<T, slots>>(halves);
      }
    }
  }

  using scalar_cursor<Place>::load;  // For numbers and iterators.

  template <class T>
  LOSSFOLD_DEVICE tile<T> load(int array, const T* data) const {
    using packet_type = packet<T, slots>;
    tile<T> loaded{};
    const bool uniform = this->is_uniform(array);
    const T* first = data + this->origin(array);
    if (uniform || this->repeats(array)) {
      LOSSFOLD_UNROLL
      for (int step = 0; step < steps; ++step, first += this->step_stride(array)) {
        if (has(step, 0)) loaded.packets[step] = packet_type::filled(uniform ? *data : *first);
      }
    } else if (this->splits_packets()) {
      load_halves(array, first, loaded);
    } else {
      LOSSFOLD_UNROLL
      for (int step = 0; step < steps; ++step, first += this->step_stride(array)) {
        if (has(step, 0)) loaded.packets[step] = load_packet<packet_type, EvictFirst>(first);
      }
    }
    return loaded;
  }

  template <class Destination, class Answer>
  LOSSFOLD_DEVICE void store(int array, const Destination& destination, int step,
                             const values<Answer, slots>& answers) const {
    using element = in_memory_t<stl::remove_pointer_t<Destination>>;
    if constexpr (is_real<element>) {
      if (!this->splits_packets())
        return put_packet<EvictFirst>(destination + this->origin(array) + step * this->step_stride(array),
                                      answers);
    }
    if constexpr (Place::may_split || !is_real<element>)
      scalar_cursor<Place>::store(array, destination, step, answers);
  }
};

}  // namespace lossfold::detail
