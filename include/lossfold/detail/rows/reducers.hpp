//! The row reducer, with which every executor reduces the terms of one row.
//!
//! It lays the terms and the states of a sweep's reductions (reductions.hpp) end to end, so an executor sees
//! one array of numbers for each. States are merged only if their anchors are the same.
#pragma once

#include <lossfold/detail/core/tuple.hpp>
#include <lossfold/detail/rows/reductions.hpp>

namespace lossfold::detail {

//! `Reductions` is a `type_list`, with the softmaxes first.
template <class Reductions, class = make_indices<Reductions::size>>
struct row_reducer;

template <class... Reductions, int... Is>
struct row_reducer<type_list<Reductions...>, indices<Is...>> {
  static constexpr int anchor_count = (int{Reductions::is_softmax} + ...);
  template <int I>
  static constexpr int term_start = ((Is < I ? Reductions::term_size : 0) + ...);
  template <int I>
  static constexpr int state_start = ((Is < I ? Reductions::state_size : 0) + ...);

  template <class V>
  using term = values<V, term_start<sizeof...(Is)>>;
  template <class V>
  using state = values<V, state_start<sizeof...(Is)>>;
  template <class V>
  using anchors = values<V, (anchor_count > 0 ? anchor_count : 1)>;

  //! The state of no terms.
  template <class V>
  static LOSSFOLD_HD state<V> identity() {
    state<V> empty{};
    (Reductions::identity(empty.items + state_start<Is>), ...);
    return empty;
  }

  template <class V>
  static LOSSFOLD_HD anchors<V> anchors_of(const state<V>& sums) {
    anchors<V> found{};
    (static_cast<void>(Reductions::is_softmax ? found[Is] = sums[state_start<Is>] : 0), ...);
    return found;
  }

  //! The anchors that a term needs at least.
  template <class V>
  static LOSSFOLD_HD anchors<V> logits_of(const term<V>& numbers) {
    anchors<V> found{};
    (static_cast<void>(Reductions::is_softmax ? found[Is] = numbers[term_start<Is>] : 0), ...);
    return found;
  }

  //! The higher of each pair of anchors. A NaN in `b` is passed over.
  template <class V>
  static LOSSFOLD_HD anchors<V> higher(anchors<V> a, const anchors<V>& b) {
    LOSSFOLD_UNROLL
    for (int k = 0; k < anchor_count; ++k) a[k] = raised(a[k], b[k]);
    return a;
  }

  //! The same state, relative to higher anchors. `AreFinite` promises that those are.
  template <bool AreFinite = false, state_of Source = state_of::any_terms, class V>
  static LOSSFOLD_HD state<V> rebase(state<V> sums, [[maybe_unused]] const anchors<V>& to) {
    if constexpr (anchor_count > 0) {
      anchor_move<V> moves[anchor_count];
      (move_anchor<Reductions, Is, AreFinite>(sums.items + state_start<Is>, to, moves), ...);
      (Reductions::template move<Source>(sums.items + state_start<Is>, moves), ...);
    }
    return sums;
  }

  //! The state of one term. It knows its `slot` in a run of terms, but not yet the run's `place`.
  template <state_of Source = state_of::one_term, class V>
  static LOSSFOLD_HD state<V> lift(const term<V>& numbers, const anchors<V>& to, int slot) {
    state<V> sums{};
    (Reductions::seed(numbers.items + term_start<Is>, slot, sums.items + state_start<Is>), ...);
    return rebase<Source == state_of::uncounted_term, Source>(sums, to);
  }

  //! The same for a whole run. It is a chain, not a tree, so that a term's last multiplication and its
  //! addition fuse into an FMA. The slots skip from each `Width` terms to the next multiple of `Stride`.
  template <bool AreFinite, int Width = 1, int Stride = 1, class V, int Count>
  static LOSSFOLD_HD state<V> lift_all(const term<V> (&terms)[Count], const anchors<V>& to) {
    constexpr state_of source = AreFinite ? state_of::uncounted_term : state_of::one_term;
    state<V> sums = lift<source>(terms[0], to, 0);
    LOSSFOLD_UNROLL
    for (int i = 1; i < Count; ++i)
      sums = merge<true>(sums, lift<source>(terms[i], to, i / Width * Stride + i % Width));
    if constexpr (AreFinite) (Reductions::count(sums.items + state_start<Is>, Count), ...);
    return sums;
  }

  //! The state of a run of terms whose slot 0 has the index `first`.
  template <class V>
  static LOSSFOLD_HD state<V> place(state<V> sums, index_t first) {
    (Reductions::place(sums.items + state_start<Is>, first), ...);
    return sums;
  }

  //! `InOrder` promises that the terms of `b` follow those of `a` in the row.
  template <bool InOrder = false, class V>
  static LOSSFOLD_HD state<V> merge(state<V> a, const state<V>& b) {
    (Reductions::template merge<InOrder>(a.items + state_start<Is>, b.items + state_start<Is>), ...);
    return a;
  }

  //! Merges two states whose anchors may differ.
  template <class V>
  static LOSSFOLD_HD state<V> combine(const state<V>& a, const state<V>& b) {
    const anchors<V> both = higher(anchors_of(a), anchors_of(b));
    return merge(rebase(a, both), rebase(b, both));
  }

 private:
  template <class Reduction, int I, bool IsFinite, class V>
  static LOSSFOLD_HD void move_anchor([[maybe_unused]] V* own, [[maybe_unused]] const anchors<V>& to,
                                      [[maybe_unused]] anchor_move<V>* moves) {
    if constexpr (Reduction::is_softmax) {
      moves[I] = Reduction::template move_to<IsFinite>(own, to[I]);
      own[0] = to[I];
    }
  }
};

template <class Reducer>
struct row_merge {
  template <class State>
  LOSSFOLD_HD State operator()(const State& a, const State& b) const {
    return Reducer::merge(a, b);
  }
};

template <class Reducer, class Term>
using row_state_t = typename Reducer::template state<item_t<Term>>;

}  // namespace lossfold::detail
