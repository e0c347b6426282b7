//! Reduces the terms of a sweep on the CPU, tile by tile. These loops know no functor, so all the sweeps with
//! one reducer share them.
#pragma once

#include <vector>

#include <lossfold/detail/rows/host_tiles.hpp>
#include <lossfold/detail/rows/reducers.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

//! Writes the term of each element of a tile. A term's numbers are the tile's `pitch` apart.
template <class T>
using term_writer = callback<row_tiles<T>&, T*>;

//! Combines `2 * Half` states pairwise.
template <int Half, class Combine, class States>
LOSSFOLD_IN_LOOP inline auto fold_halves(const Combine& combine, const States& states) {
  struct_of_arrays<decltype(states[0]), Half> folded;
  LOSSFOLD_SPAN_LOOP
  for (int i = 0; i < Half; ++i) folded.set(i, combine(states[i], states[Half + i]));
  if constexpr (Half > 1) {
    return fold_halves<Half / 2>(combine, folded);
  } else {
    return folded[0];
  }
}

//! `row_reducer::higher`, in one instruction for each anchor.
struct higher_anchors {
  template <class T, int Count>
  LOSSFOLD_IN_LOOP values<T, Count> operator()(values<T, Count> a, const values<T, Count>& b) const {
    LOSSFOLD_UNROLL
    for (int k = 0; k < Count; ++k) a[k] = b[k] > a[k] ? b[k] : a[k];
    return a;
  }
};

template <class Reducer, class T>
class tile_sweep {
  using state = typename Reducer::template state<T>;
  using anchors = typename Reducer::template anchors<T>;
  template <class Item>
  using span_of = struct_of_arrays<Item, row_span>;
  static constexpr int term_size = item_count<typename Reducer::template term<T>>;
  static constexpr int pitch = row_tiles<T>::pitch;

 public:
  static constexpr int state_size = item_count<state>;

  //! The state of a batch of one row, whose tiles lie along it.
  static state of_row(row_tiles<T>& tiles, term_writer<T> write_terms) {
    if (tiles.size() != tiles.length() || tiles.length() == 0) return of_long_row(tiles, write_terms);
    state found = Reducer::template identity<T>();
    reduce_tile(tiles, write_terms, found.items, 1);
    return found;
  }

  //! Writes the state of each lane's row. Its numbers are `most_lanes` apart.
  static void of_lanes(row_tiles<T>& tiles, term_writer<T> write_terms, std::vector<T>& found) {
    found.resize(state_size * most_lanes);
    T* const states = found.data();
    const state start = tiles.is_across() ? Reducer::template identity<T>() : of_row(tiles, write_terms);
    for (int part = 0; part < state_size; ++part) {
      for (int span = 0; span < tiles.lanes(); span += row_span)
        std::fill_n(states + part * most_lanes + span, row_span, start[part]);
    }
    if (tiles.is_across())
      tiles.for_each([&](row_tiles<T>& tile) { reduce_tile(tile, write_terms, states, most_lanes); });
  }

 private:
  //! Combines the tiles' states in double.
  LOSSFOLD_OUT_OF_LINE static state of_long_row(row_tiles<T>& tiles, term_writer<T> write_terms) {
    using wide = rebind_t<state, double>;
    const auto nothing = static_cast<wide>(Reducer::template identity<T>());
    const index_t length = tiles.length();
    wide total = nothing;
    std::vector<wide> chunks(length > host_row_chunk ? ceil_div(length, host_row_chunk) : 0, nothing);
    tiles.for_each([&](row_tiles<T>& tile) {
      wide& sum = chunks.empty() ? total : chunks[tile.first() / host_row_chunk];
      const auto before = Reducer::anchors_of(sum);
      auto narrow = static_cast<state>(sum);
      reduce_tile(tile, write_terms, narrow.items, 1);
      const auto found = static_cast<wide>(narrow);
      bool stays = true;  // As most do, since a tile starts from the anchors before it.
      for (int k = 0; k < Reducer::anchor_count; ++k)
        stays &= is_equal(Reducer::anchors_of(found)[k], before[k]);
      if (tile.first() % host_row_chunk == 0) {
        sum = found;
      } else {
        sum = stays ? Reducer::merge(sum, found) : combined(sum, found);
      }
    });
    for (const wide& chunk : chunks) total = combined(total, chunk);
    return static_cast<state>(total);
  }

  template <class Wide>
  LOSSFOLD_OUT_OF_LINE static Wide combined(const Wide& a, const Wide& b) {
    return Reducer::combine(a, b);
  }

  //! Across rows, adds a tile to each lane's state. Along a row, replaces the one state by that of the tile,
  //! whose anchors are no lower.
  LOSSFOLD_OUT_OF_LINE static void reduce_tile(row_tiles<T>& tile, term_writer<T> write_terms, T* states,
                                               int state_pitch) {
    alignas(host_cache_line) T terms[term_size * pitch];
    write_terms(tile, terms);
    const values<next_tile, 2> next = tile.next_inputs();
    run_vectorized([&tile, &next, &terms, states, state_pitch]() LOSSFOLD_IN_LOOP {
      for (int span = 0; span < tile.lanes(); span += row_span)
        reduce_span(tile, next, span, terms + span, states + span, state_pitch);
    });
  }

  LOSSFOLD_IN_LOOP static void reduce_span(const row_tiles<T>& tile, const values<next_tile, 2>& next,
                                           int span, const T* terms, T* states, int state_pitch) {
    const int lanes = tile.lanes();
    const int steps = tile.steps();
    const int size = tile.size();
    const int by_step = tile.index_by_step();
    const int by_lane = tile.index_by_lane();
    const auto slot_at = [&](int step, int lane)
                             LOSSFOLD_IN_LOOP { return step * by_step + (lane & -by_lane); };
    const auto term_at = [&](int step, int lane) LOSSFOLD_IN_LOOP {
      return read_parts<term_size>(terms + step * lanes + lane, pitch);
    };
    const auto state_at = [&](int lane)
                              LOSSFOLD_IN_LOOP { return read_parts<state_size>(states + lane, state_pitch); };

    span_of<anchors> highest;
    span_of<state> sums;
    state nothing = Reducer::template identity<T>();
    LOSSFOLD_ONE_SPAN_LOOP
    for (int lane = 0; lane < row_span; ++lane) {
      highest.set(lane, Reducer::anchors_of(nothing));
      sums.set(lane, nothing);
    }
    if constexpr (Reducer::anchor_count > 0) {
      const higher_anchors higher;
      for (int step = 0; step < steps; ++step) {
        LOSSFOLD_ONE_SPAN_LOOP
        for (int lane = 0; lane < row_span; ++lane) {
          anchors own = chosen(slot_at(step, lane) < size, Reducer::logits_of(term_at(step, lane)),
                               Reducer::anchors_of(nothing));
          highest.set(lane, higher(highest[lane], own));
        }
      }
      if (!tile.is_across()) {
        anchors all = higher(Reducer::anchors_of(state_at(0)), fold_halves<row_span / 2>(higher, highest));
        LOSSFOLD_ONE_SPAN_LOOP
        for (int lane = 0; lane < row_span; ++lane) highest.set(lane, all);
      } else {
        LOSSFOLD_ONE_SPAN_LOOP
        for (int lane = 0; lane < row_span; ++lane)
          highest.set(lane, higher(highest[lane], Reducer::anchors_of(state_at(lane))));
      }
    }

    for (int step = 0; step < steps; ++step) {
      next[0].prefetch_span(step, span);
      next[1].prefetch_span(step, span);
      LOSSFOLD_ONE_SPAN_LOOP
      for (int lane = 0; lane < row_span; ++lane) {
        const int slot = slot_at(step, lane);
        state before = sums[lane];
        state after = Reducer::merge(Reducer::lift(term_at(step, lane), highest[lane], slot), before);
        sums.set(lane, chosen(slot < size, after, before));
      }
    }

    const index_t first = tile.first();
    if (!tile.is_across()) {
      write_parts(states, state_pitch,
                  Reducer::place(fold_halves<row_span / 2>(row_merge<Reducer>{}, sums), first));
      return;
    }
    if (first > 0) {
      LOSSFOLD_ONE_SPAN_LOOP
      for (int lane = 0; lane < row_span; ++lane) {
        sums.set(lane, Reducer::template merge<true>(Reducer::rebase(state_at(lane), highest[lane]),
                                                     Reducer::place(sums[lane], first)));
      }
    }
    LOSSFOLD_ONE_SPAN_LOOP
    for (int lane = 0; lane < row_span; ++lane) write_parts(states + lane, most_lanes, sums[lane]);
  }

  template <int Count>
  LOSSFOLD_IN_LOOP static values<T, Count> chosen(bool condition, values<T, Count> a, values<T, Count> b) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < Count; ++i) a[i] = condition ? a[i] : b[i];
    return a;
  }
};

}  // namespace lossfold::detail
LOSSFOLD_END_FUNCTOR_LOOPS
