//! The CPU's loops over a block of a row. A block is padded to whole *spans*, and a span is a whole number of
//! vectors on any CPU. So no loop ends in scalar steps, and a short row is a single span.
#pragma once

#include <algorithm>

#include <lossfold/detail/host/block.hpp>
#include <lossfold/detail/rows/reducers.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

inline constexpr int row_block = 1024;
inline constexpr int row_span = 16;

//! The most rows that `reduce_terms` takes together. This many keep a CPU busy.
inline constexpr int most_joint_rows = 8;

template <class T>
struct alignas(host_cache_line) row_block_of : struct_of_arrays<T, row_block> {};

//! `size` rounded up to whole spans.
LOSSFOLD_IN_LOOP constexpr int padded_size(int size) { return (size + row_span - 1) & -row_span; }

//! Returns `items` if they fill whole spans. Otherwise it pads them in `copy`, where they may already be. The
//! padding repeats the last item, so a user's function sees no number that the row lacks.
template <class T>
LOSSFOLD_IN_LOOP inline const T* pad_block(const T* items, int size, T* copy) {
  const int rest = size % row_span;
  if (rest == 0) return items;
  const int whole = size - rest;
  if (whole > 0 && items != copy) std::copy_n(items, whole, copy);
  const T* const from = items + whole;
  T* const to = copy + whole;
  const T last = items[size - 1];
  LOSSFOLD_ONE_SPAN_LOOP
  for (int i = 0; i < row_span; ++i) to[i] = i < rest ? from[i] : last;
  return copy;
}

//! Overwrites the padding after the `size` items from `begin` on. It writes a whole span, since a CPU stalls
//! if it loads a vector that it has just stored in pieces.
template <class T, int Count>
LOSSFOLD_IN_LOOP inline void fill_padding(row_block_of<values<T, Count>>& block, int begin, int size,
                                          const values<T, Count>& filler) {
  const int rest = size % row_span;
  if (rest == 0) return;
  LOSSFOLD_UNROLL
  for (int part = 0; part < Count; ++part) {
    T* const span = block.parts[part].items + begin + size - rest;
    LOSSFOLD_ONE_SPAN_LOOP
    for (int i = 0; i < row_span; ++i) span[i] = scalar::choose(i < rest, span[i], filler[part]);
  }
}

//! Combines the `2 * Half` states from `begin` on, pairwise.
template <int Half, class Combine, class States>
LOSSFOLD_IN_LOOP inline auto fold_halves(const Combine& combine, const States& states, int begin) {
  struct_of_arrays<decltype(states[0]), Half> folded;
  LOSSFOLD_SPAN_LOOP
  for (int i = 0; i < Half; ++i) folded.set(i, combine(states[begin + i], states[begin + Half + i]));
  if constexpr (Half > 1) {
    return fold_halves<Half / 2>(combine, folded, 0);
  } else {
    return folded[0];
  }
}

//! Combines the `padded` states from `begin` on, pairwise: whole spans in place, and then within the one
//! left.
template <class Combine, class States>
LOSSFOLD_IN_LOOP inline auto fold_spans(const Combine& combine, States& states, int begin, int padded) {
  while (padded > row_span) {
    const int half = padded / 2 & -row_span;
    padded -= half;
#if defined(__clang__)
    for (int span = begin; span < begin + half; span += row_span) {
      struct_of_arrays<decltype(states[0]), row_span> folded;  // Spares Clang its tests for overlap.
      LOSSFOLD_ONE_SPAN_LOOP
      for (int i = 0; i < row_span; ++i) folded.set(i, combine(states[span + i], states[span + padded + i]));
      LOSSFOLD_ONE_SPAN_LOOP
      for (int i = 0; i < row_span; ++i) states.set(span + i, folded[i]);
    }
#else
    LOSSFOLD_INDEPENDENT_ITERATIONS
    for (int i = begin; i < begin + half; ++i) states.set(i, combine(states[i], states[padded + i]));
#endif
  }
  return fold_halves<row_span / 2>(combine, states, begin);
}

//! `row_reducer::higher` for anchors that are not NaN, in one instruction each.
struct higher_anchors {
  template <class T, int Count>
  LOSSFOLD_IN_LOOP values<T, Count> operator()(values<T, Count> a, const values<T, Count>& b) const {
    LOSSFOLD_UNROLL
    for (int k = 0; k < Count; ++k) a[k] = a[k] > b[k] ? a[k] : b[k];
    return a;
  }
};

//! Writes the state of one block of each of `rows` rows. The padded blocks lie end to end in `terms`. Each
//! has `size` terms, at least one, of which the first is at index `first`. These loops know no functor, so
//! all the sweeps with one `Reducer` share them.
//!
//! Each step is taken for all the rows before the next, so the CPU overlaps the rows. A row's state does not
//! depend on the others.
template <class Reducer, class Term, class State>
LOSSFOLD_OUT_OF_LINE void reduce_terms(const row_block_of<Term>& terms, int rows, index_t first, int size,
                                       State* const* results) {
  run_vectorized([&terms, rows, first, size, results]() LOSSFOLD_IN_LOOP {
    State nothing = Reducer::template identity<item_t<Term>>();
    auto lowest = Reducer::anchors_of(nothing);
    const int padded = padded_size(size);
    struct_of_arrays<decltype(lowest), most_joint_rows> highest;
    if constexpr (Reducer::anchor_count > 0) {
      row_block_of<decltype(lowest)> bounds;
      LOSSFOLD_PADDED_LOOP
      for (int i = 0; i < rows * padded; ++i)
        bounds.set(i, Reducer::higher(lowest, Reducer::logits_of(terms[i])));
      for (int row = 0; row < rows; ++row) fill_padding(bounds, row * padded, size, lowest);
      for (int row = 0; row < rows; ++row)
        highest.set(row, fold_spans(higher_anchors{}, bounds, row * padded, padded));
    }
    row_block_of<State> states;
    for (int row = 0; row < rows; ++row) {
      auto anchors = Reducer::anchor_count > 0 ? highest[row] : lowest;
      LOSSFOLD_PADDED_LOOP
      for (int i = 0; i < padded; ++i)
        states.set(row * padded + i, Reducer::lift(terms[row * padded + i], anchors, i));
      fill_padding(states, row * padded, size, nothing);
    }
    for (int row = 0; row < rows; ++row)
      *results[row] = Reducer::place(fold_spans(row_merge<Reducer>{}, states, row * padded, padded), first);
  });
}

}  // namespace lossfold::detail
LOSSFOLD_END_FUNCTOR_LOOPS
