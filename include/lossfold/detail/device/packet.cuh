//! Moves a tile in packets: a thread's adjacent elements in one access of up to 16 bytes.
#pragma once

#include <lossfold/detail/device/tile.cuh>
#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail {

template <int Bytes>
using unsigned_of =
    stl::conditional_t<Bytes == 1, unsigned char, stl::conditional_t<Bytes == 2, unsigned short, unsigned>>;

//! Narrow elements stay packed in words until they are used, so that unpacking never waits on a load while
//! others are still to be issued.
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

template <class Packet, bool EvictFirst = false>
LOSSFOLD_DEVICE Packet load_packet(const void* address) {
  if constexpr (EvictFirst && sizeof(Packet) == sizeof(uint4)) {
    return same_bits<Packet>(__ldcs(static_cast<const uint4*>(address)));
  } else {
    return *static_cast<const Packet*>(address);
  }
}

//! Uses an intrinsic, as the compiler splits some plain assignments into one store an element.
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

//! Whether a pass's packets leave the cache first, and so do not push out its partial results. Those
//! with derivatives mostly store, and keep the usual order. Stores must match loads, or they fill the cache
//! and slow the pass.
template <class Pass>
inline constexpr bool evicts_first = Pass::sink_type::derivative_count == 0;

template <class T, int Steps, int Slots>
struct tile_packets {
  packet<T, Slots> packets[Steps];

  LOSSFOLD_DEVICE T operator()(int step, int slot) const { return packets[step][slot]; }
};

//! `Place` is as for `scalar_cursor`. Each array's slots are aligned and adjacent, or else one element that
//! it `repeats`. A step's slots exist together. If `Place::may_split` and it `splits_packets`, all of that
//! holds only for each half of them.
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

  template <class Number>
  static LOSSFOLD_DEVICE constant_tile<Number> load(int /*array*/, Number number) {
    return {number};
  }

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
    using element = stl::remove_pointer_t<Destination>;
    if constexpr (is_real<element>) {
      if (!this->splits_packets()) {
        element* first = destination + this->origin(array) + step * this->step_stride(array);
        return store_packet<EvictFirst>(first, packet<element, slots>::converted(answers));
      }
    }
    if constexpr (Place::may_split || !is_real<element>)
      scalar_cursor<Place>::store(array, destination, step, answers);
  }
};

}  // namespace lossfold::detail
