//! The inner loop of every elementwise kernel: load a tile, call the functor, store, and accumulate.
//!
//! A thread's tile is the elements that it has in flight: `steps` groups of `slots` elements from each array.
//! The slots of a step are what one vectorized load would bring. Kernels differ in where a tile lies, which
//! they say with a place. A cursor derives from the place, and adds `load` and `store`: `scalar_cursor` below
//! moves single elements, and `packet_cursor` (packet.cuh) uses vectorized accesses.
//!
//! A place has these members, in which arrays are numbered as in core/pass.hpp, and offsets are in elements:
//! - `steps`, `slots`: constants.
//! - `has(step, slot)`: whether that element exists. None exists after a missing slot of its step, and a step
//!   without slot 0 ends the tile.
//! - `origin(array)`, `step_stride(array)`, `slot_stride(array)`: where the array's elements are.
//! - `is_uniform(array)`: whether the array is a single value for the whole pass.
//! - `reads_lines`: a constant, true if a warp's tiles are contiguous, so that it needs whole cache lines.
#pragma once

#include <lossfold/detail/core/pass.hpp>

namespace lossfold::detail {

template <class T, int Steps, int Slots>
struct tile_items {
  T items[Steps][Slots];

  LOSSFOLD_DEVICE T operator()(int step, int slot) const { return items[step][slot]; }
};

//! Gives a plain number the interface of a loaded tile.
template <class T>
struct constant_tile {
  T value;

  LOSSFOLD_DEVICE T operator()(int /*step*/, int /*slot*/) const { return value; }
};

//! A warp's load of 2-byte elements covers half a cache line. `WholeLine` prefetches the other half into L2.
template <bool WholeLine, class T>
LOSSFOLD_DEVICE T load_element(const T* item) {
  if constexpr (WholeLine && sizeof(T) == 2) {
    unsigned short bits = 0;
    asm volatile("ld.global.L2::128B.u16 %0, [%1];" : "=h"(bits) : "l"(item) : "memory");
    return same_bits<T>(bits);
  } else {
    return *item;
  }
}

template <bool WholeLine, class Iterator>
LOSSFOLD_DEVICE auto load_element(const iterated<Iterator>& item) {
  return *item;
}

//! Moves a tile one element at a time, for any alignment and stride.
template <class Place>
struct scalar_cursor : Place {
  using Place::slots;
  using Place::steps;

  template <class T>
  using tile = tile_items<T, steps, slots>;

  template <class Number>
  static LOSSFOLD_DEVICE constant_tile<Number> load(int /*array*/, Number number) {
    return {number};
  }

  template <class T>
  LOSSFOLD_DEVICE tile<T> load(int array, const T* data) const {
    return load_elements<T>(array, data);
  }

  template <class Iterator>
  LOSSFOLD_DEVICE auto load(int array, iterated<Iterator> data) const {
    return load_elements<typename iterated<Iterator>::value_type>(array, data);
  }

  template <class T, class Pointer>
  LOSSFOLD_DEVICE tile<T> load_elements(int array, Pointer data) const {
    tile<T> loaded{};
    if (this->is_uniform(array)) {
      const T only = *data;
      LOSSFOLD_UNROLL
      for (int i = 0; i < steps * slots; ++i) loaded.items[i / slots][i % slots] = only;
      return loaded;
    }
    Pointer first = data + this->origin(array);
    LOSSFOLD_UNROLL
    for (int step = 0; step < steps; ++step, first += this->step_stride(array)) {
      if (!this->has(step, 0)) break;
      Pointer item = first;
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < slots; ++slot, item += this->slot_stride(array)) {
        if (this->has(step, slot)) loaded.items[step][slot] = load_element<Place::reads_lines>(item);
      }
    }
    return loaded;
  }

  template <class Destination, class Answer>
  LOSSFOLD_DEVICE void store(int array, const Destination& destination, int step,
                             const values<Answer, slots>& answers) const {
    index_t offset = this->origin(array) + step * this->step_stride(array);
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < slots; ++slot, offset += this->slot_stride(array)) {
      if (this->has(step, slot)) put(destination, offset, answers[slot]);
    }
  }
};

//! Stores one step of each output that has a value for every element.
template <int Channel = 0, class Sink, class Cursor>
LOSSFOLD_DEVICE void store_step(const Sink& sink, const Cursor& cursor, int step,
                                const typename Sink::element (&elements)[Cursor::slots]) {
  if (sink.template stores<Channel>()) {
    values<decltype(sink.template lone<Channel>(elements[0])), Cursor::slots> answers{};
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < Cursor::slots; ++slot)
      answers[slot] = sink.template lone<Channel>(elements[slot]);
    cursor.store(Channel, sink.template destination<Channel>(), step, answers);
  }
  if constexpr (Channel + 1 < Sink::channel_count) store_step<Channel + 1>(sink, cursor, step, elements);
}

//! Calls the pass's functor lazily, on one element of `Tiles`: a tuple with a loaded tile for each source.
template <class Pass, class Tiles, class = make_indices<Tiles::size>>
struct inlined_elements;

template <class Pass, class Tiles, int... Sources>
struct inlined_elements<Pass, Tiles, indices<Sources...>> {
  const Pass& pass;
  const Tiles& tiles;

  LOSSFOLD_DEVICE auto operator()(int step, int slot) const {
    return pass(convert<typename Pass::template item<Sources>>(at<Sources>(tiles)(step, slot))...);
  }
};

//! Returns a function from `(step, slot)` to the functor's result. A `bulky_functor` is not unrolled: it runs
//! here, in one loop, and leaves its results in local memory.
template <class Pass, class Cursor, class Tiles>
LOSSFOLD_DEVICE auto tile_elements(const Pass& pass, [[maybe_unused]] const Cursor& cursor,
                                   const Tiles& tiles) {
  const inlined_elements<Pass, Tiles> element_at{pass, tiles};
  if constexpr (stl::is_base_of_v<bulky_functor, typename Pass::functor_type>) {
    tile_items<typename Pass::sink_type::element, Cursor::steps, Cursor::slots> computed{};
#pragma unroll 1
    for (int i = 0; i < Cursor::steps * Cursor::slots; ++i) {
      const int step = i / Cursor::slots;
      const int slot = i % Cursor::slots;
      if (cursor.has(step, slot)) computed.items[step][slot] = element_at(step, slot);
    }
    return computed;
  } else {
    return element_at;
  }
}

//! Loads every source before any store, so that the loads overlap, and an output may alias an input.
template <class Pass, class Cursor, int... Sources>
LOSSFOLD_DEVICE auto load_tile(const Pass& pass, indices<Sources...> /*sources*/, const Cursor& cursor) {
  return tuple_of(cursor.load(Pass::sink_type::channel_count + Sources, pass.template source<Sources>())...);
}

template <class Pass, class Cursor>
LOSSFOLD_DEVICE auto load_tile(const Pass& pass, const Cursor& cursor) {
  return load_tile(pass, typename Pass::source_indices{}, cursor);
}

//! Runs `pass` on the loaded `tiles`, stores its outputs, and calls `consume(step, states)` for each step
//! that has elements. `states` has a narrow state for each slot, or the identity for a missing element.
template <class Pass, class Cursor, class Tiles, class Consume>
LOSSFOLD_DEVICE void evaluate_tile(const Pass& pass, const Cursor& cursor, const Tiles& tiles,
                                   const Consume& consume) {
  using sink_type = typename Pass::sink_type;
  using narrow_state = typename sink_type::narrow_state;
  constexpr int slots = Cursor::slots;
  const sink_type& sink = pass.sink;
  const auto element_at = tile_elements(pass, cursor, tiles);

  LOSSFOLD_UNROLL
  for (int step = 0; step < Cursor::steps; ++step) {
    if (!cursor.has(step, 0)) break;
    typename sink_type::element elements[slots] = {};
    narrow_state lifted[slots];
    LOSSFOLD_UNROLL
    for (narrow_state& state : lifted) state = sink.template identity<narrow_state>();
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < slots; ++slot) {
      if (!cursor.has(step, slot)) break;
      elements[slot] = element_at(step, slot);
      lifted[slot] = sink.lift(elements[slot]);
    }
    store_step(sink, cursor, step, elements);
    consume(step, lifted);
  }
}

//! Reduces a tile in the narrow type, and adds that to one wide accumulator, or to one for each slot.
template <int Accumulators, class Pass, class Cursor, class Tiles>
LOSSFOLD_DEVICE void accumulate_tile(const Pass& pass, const Cursor& cursor, const Tiles& tiles,
                                     typename Pass::sink_type::state (&accumulators)[Accumulators]) {
  using narrow_state = typename Pass::sink_type::narrow_state;
  static_assert(Accumulators == 1 || Accumulators == Cursor::slots);
  const auto& sink = pass.sink;

  narrow_state states[Accumulators];
  LOSSFOLD_UNROLL
  for (narrow_state& state : states) state = sink.template identity<narrow_state>();
  evaluate_tile(pass, cursor, tiles, [&](int step, const narrow_state* lifted) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < Accumulators; ++i) {
      const narrow_state part = fold<Cursor::slots / Accumulators>(lifted + i, sink);
      states[i] = step == 0 ? part : sink(states[i], part);
    }
  });
  LOSSFOLD_UNROLL
  for (int i = 0; i < Accumulators; ++i) accumulators[i] = sink(accumulators[i], sink.widen(states[i]));
}

template <int Accumulators, class Pass, class Cursor>
LOSSFOLD_DEVICE void run_tile(const Pass& pass, const Cursor& cursor,
                              typename Pass::sink_type::state (&accumulators)[Accumulators]) {
  accumulate_tile(pass, cursor, load_tile(pass, cursor), accumulators);
}

}  // namespace lossfold::detail
