//! Which of a call's elements a thread has, and how it reads and writes them.
//!
//! A *tile* has `Slots` elements for each thread. Arrays in registers are exactly one tile, and arrays in
//! memory take as many as they need. A thread touches only its own elements, even in memory, so a gradient
//! may overwrite its operand with no barrier.
#pragma once

#include <lossfold/detail/core/held.hpp>
#include <lossfold/detail/core/pass.hpp>
#include <lossfold/detail/scopes/tuning.hpp>

namespace lossfold::detail {

//! `Count` of a thread's slots, from `First` on.
template <int First, int Count>
struct slot_range {
  static constexpr int first = First;
  static constexpr int count = Count;
};

//! Thread `rank` has `Width` neighbouring elements from `rank * Width` on, and again after each `stride`.
//! `IsWhole` promises that the length is that of one tile, and `IsOneTile` that it is no more.
template <int Threads, int Slots, int Width, bool IsOneTile, bool IsWhole>
struct thread_share {
  static constexpr int slots = Slots;
  static constexpr int width = Width;
  static constexpr int stride = Threads * Width;
  static constexpr int tile_size = Threads * Slots;
  static constexpr bool is_one_tile = IsOneTile;

  struct tile {
    int first;  //!< The index of slot 0.
    int left;   //!< The elements from there to the end.

    static LOSSFOLD_DEVICE constexpr int offset(int slot) { return slot / Width * stride + slot % Width; }
    [[nodiscard]] LOSSFOLD_DEVICE bool has(int slot) const { return IsWhole || offset(slot) < left; }
  };

  int rank;
  int length;

  template <class Visit>
  LOSSFOLD_DEVICE void for_each_tile(const Visit& visit) const {
    if constexpr (IsOneTile) {
      visit(tile{rank * Width, length - rank * Width});
    } else {
      LOSSFOLD_NO_UNROLL
      for (int left = length - rank * Width; left > 0; left -= tile_size) visit(tile{length - left, left});
    }
  }

  //! Calls `visit(slot_range)` for each packet of a tile. A packet is whole runs of `Width` slots, or part of
  //! one, so its slots lie as do the tile's first ones.
  template <int First = 0, class Visit>
  static LOSSFOLD_DEVICE void for_each_packet(const Visit& visit) {
    constexpr int most = tuning::scope_packet_slots;
    constexpr int room = Width > most ? least(most, Width - First % Width) : most / Width * Width;
    constexpr int count = least(room, Slots - First);
    visit(slot_range<First, count>{});
    if constexpr (First + count < Slots) for_each_packet<First + count>(visit);
  }

  static LOSSFOLD_DEVICE int owner_of(unsigned index) { return static_cast<int>(index / Width % Threads); }

  //! An operand's element in `slot`, as a `T`. An array's is zero past the end.
  template <class T, class Input>
  static LOSSFOLD_DEVICE T read(const Input& input, [[maybe_unused]] tile place, [[maybe_unused]] int slot) {
    if constexpr (is_thread_items<Input>) {
      return place.has(slot) ? convert<T>(input.data[slot]) : T(0);
    } else if constexpr (is_flat_view<Input>) {
      return place.has(slot) ? convert<T>((input.data + place.first)[tile::offset(slot)]) : T(0);
    } else {
      return convert<T>(input);
    }
  }

  //! An array's element at an `index` that this thread owns.
  template <class T, class Input>
  static LOSSFOLD_DEVICE T read_at(const Input& input, unsigned index) {
    if constexpr (is_thread_items<Input>) {
      // A run-time index would put the array in local memory.
      const auto wanted = static_cast<int>(index / stride * Width + index % Width);
      T found = convert<T>(input.data[0]);
      LOSSFOLD_UNROLL
      for (int slot = 1; slot < Slots; ++slot) {
        const T item = convert<T>(input.data[slot]);
        found = slot == wanted ? item : found;
      }
      return found;
    } else {
      return convert<T>(input.data[index]);
    }
  }

  //! Registers are written past the end too, but memory is not.
  template <class Output, class T>
  static LOSSFOLD_DEVICE void write(const Output& output, [[maybe_unused]] tile place, int slot, T slope) {
    if constexpr (is_flat_view<Output>) {
      if (place.has(slot)) put(output.data + place.first, tile::offset(slot), slope);
    } else {
      put(output.data, slot, slope);
    }
  }
};

}  // namespace lossfold::detail
