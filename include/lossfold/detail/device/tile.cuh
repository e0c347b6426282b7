//! The stages that the kernels share: load, functor, store, and accumulate one tile.
//!
//! A tile is the `Cursor::steps` by `Cursor::slots` elements that one thread has in flight. The cursor says
//! which of them exist (`has`) and how each array's are moved (`load`, `store`).
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/core/pass.hpp>

namespace lossfold::detail {

template <class T, int Steps, int Slots>
struct tile_items {
  T items[Steps][Slots];

  LOSSFOLD_DEVICE T operator()(int step, int slot) const { return items[step][slot]; }
};

//! A plain number, posing as a loaded tile.
template <class T>
struct constant_tile {
  T value;

  LOSSFOLD_DEVICE T operator()(int /*step*/, int /*slot*/) const { return value; }
};

//! A warp's 2-byte elements span only part of a cache line. If the rest is wanted next, `WholeLine` gets it
//! from DRAM in the same request.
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

//! Moves a tile one element at a time, for any alignment and stride. `Place` says which elements it `has`
//! (none follows a missing one, in a step or among steps), and gives each array's `origin`, `step_stride`
//! and `slot_stride`, unless the array `is_uniform`: one element for the whole pass. If it
//! `reads_lines`, a warp's tile is one stretch of memory.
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
    tile<T> loaded{};
    if (this->is_uniform(array)) {
      const T only = *data;
      LOSSFOLD_UNROLL
      for (int i = 0; i < steps * slots; ++i) loaded.items[i / slots][i % slots] = only;
      return loaded;
    }
    const T* row = data + this->origin(array);
    LOSSFOLD_UNROLL
    for (int step = 0; step < steps; ++step, row += this->step_stride(array)) {
      if (!this->has(step, 0)) break;
      const T* item = row;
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

//! The results of a pass's functor on a tile's loaded `Tiles`, each computed where it is asked for.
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

//! A bulky functor runs ahead in one rolled loop, and leaves its results in local memory.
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

//! Every load comes before any store: they are all in flight at once, and an output may be its input.
template <class Pass, class Cursor, int... Sources>
LOSSFOLD_DEVICE auto load_tile(const Pass& pass, indices<Sources...> /*sources*/, const Cursor& cursor) {
  return tuple_of(cursor.load(Pass::sink_type::channel_count + Sources, pass.template source<Sources>())...);
}

template <class Pass, class Cursor>
LOSSFOLD_DEVICE auto load_tile(const Pass& pass, const Cursor& cursor) {
  return load_tile(pass, typename Pass::source_indices{}, cursor);
}

//! Runs `pass` on the tile at `cursor`, and calls `consume(step, states)` for each step that has elements.
//! There is a narrow state for each slot: the identity where no element is.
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

//! Evaluates the tile at `cursor`, and adds it to one accumulator, or to one for each slot.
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
