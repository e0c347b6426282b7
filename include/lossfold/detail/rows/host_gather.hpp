//! The crew (gather.hpp) of the host, which is the thread that runs the row.
#pragma once

#include <algorithm>

#include <lossfold/detail/host/simd.hpp>
#include <lossfold/detail/rows/gather.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

struct host_crew {
  static constexpr int most_held = most_short_length;

  //! Merges in double, so that a long run of terms loses nothing.
  template <class Reducer, class TermAt>
  static auto reduce(const TermAt& term_at, int count) {
    using T = item_t<decltype(term_at(0))>;
    using state = typename Reducer::template state<T>;
    using wide = rebind_t<state, double>;
    const state nothing = Reducer::template identity<T>();
    typename Reducer::template term<T> terms[most_short_length];
    auto anchors = Reducer::anchors_of(nothing);
    for (int i = 0; i < count; ++i) {
      terms[i] = term_at(i);
      anchors = Reducer::higher(anchors, Reducer::logits_of(terms[i]));
    }
    if (count == 0) return nothing;
    auto total = static_cast<wide>(Reducer::lift(terms[0], anchors, 0));
    for (int i = 1; i < count; ++i)
      total = Reducer::template merge<true>(total, static_cast<wide>(Reducer::lift(terms[i], anchors, i)));
    return static_cast<state>(total);
  }

  template <class IndexAt>
  static bool may_repeat(const IndexAt& index_at, int count) {
    index_t sorted[most_short_length];
    for (int i = 0; i < count; ++i) sorted[i] = index_at(i);
    std::sort(sorted, sorted + count);
    return std::adjacent_find(sorted, sorted + count) != sorted + count;
  }

  template <int Gradient, class Place>
  static Place gradient_at(const Place& place) {
    return place;
  }

  static int first() { return 0; }
  static int step() { return 1; }
  static bool leads() { return true; }
  static bool writes(index_t /*index*/) { return true; }
  static void synchronize() {}
  static void synchronize_block() {}
};

//! The access that the functor gets: `row` itself, unless the call has short rows.
template <class Pass, class Row>
decltype(auto) with_short_rows([[maybe_unused]] const typename Row::place& where, Row& row,
                               [[maybe_unused]] bool kept) {
  if constexpr (Pass::evaluator::short_rows == 0) {
    return (row);
  } else {
    return gathering_row<Pass, Row, host_crew>({where.pass, where.data.nest, where.data.strides.data(),
                                                where.offsets, where.task, where.row == where.task, true},
                                               row, {}, kept);
  }
}

}  // namespace lossfold::detail
LOSSFOLD_END_FUNCTOR_LOOPS
