//! Adds the terms of a packet, or of one element, to a GPU thread's state of a sweep over a row.
#pragma once

#include <lossfold/detail/math/limits.hpp>
#include <lossfold/detail/rows/formula.hpp>
#include <lossfold/detail/rows/reducers.hpp>

namespace lossfold::detail {

//! A lone softmax, as a knockout tournament for the maximum. The losers of the comparisons are exactly the
//! terms whose exponentials are summed, so no term is tested for being the maximum.
template <int Count>
LOSSFOLD_DEVICE values<float, 3> absorb_by_knockout(const values<float, 3>& state,
                                                    const values<float, 1> (&terms)[Count]) {
  float top = terms[0][0];
  float losers[Count];
  LOSSFOLD_UNROLL
  for (int i = 1; i < Count; ++i) {
    losers[i] = at_most(top, terms[i][0]);
    top = fmaxf(top, terms[i][0]);
  }
  losers[0] = at_most(top, state[0]);
  const float anchor = fmaxf(top, state[0]);
  const float bound = fminf(anchor, stl::numeric_limits<float>::max());

  float others = -0.0F;
  LOSSFOLD_UNROLL
  for (int i = 1; i < Count; ++i) others += quick_exp(losers[i] - bound);
  const float last = quick_exp(losers[0] - bound);
  const bool rises = top > state[0];
  return {{anchor, rises ? 1 : state[1],
           rises ? fmaf(state[1] + state[2], last, others) : state[2] + (last + others)}};
}

template <class Reducer, class State>
inline constexpr bool is_lone_softmax = Reducer::anchor_count == 1 && item_count<State> == 3;

//! The tournament needs a minimum that keeps a NaN on either side.
template <class Reducer, class State>
inline constexpr bool takes_knockout =
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    is_lone_softmax<Reducer, State> && scalar::is_float<item_t<State>>;
#else
    false;
#endif

template <class Reducer, class State, class Term, int Count>
LOSSFOLD_DEVICE auto anchors_after(const State& state, const Term (&terms)[Count]) {
  auto anchors = Reducer::anchors_of(state);
  LOSSFOLD_UNROLL
  for (const Term& term : terms) anchors = Reducer::higher(anchors, Reducer::logits_of(term));
  return anchors;
}

//! Whether `absorb` may be told that the anchors `AreFinite`, which spares it instructions.
template <class Reducer, class State, class Term, int Count>
LOSSFOLD_DEVICE bool stays_finite([[maybe_unused]] const State& state,
                                  [[maybe_unused]] const Term (&terms)[Count]) {
  bool all = true;
  if constexpr (!takes_knockout<Reducer, State>) {
    const auto anchors = anchors_after<Reducer>(state, terms);
    LOSSFOLD_UNROLL
    for (int k = 0; k < Reducer::anchor_count; ++k) all &= is_finite(anchors[k]);
  }
  return all;
}

//! `Reducer` is a `row_reducer`. `first` is the position of the first term in the row. The terms come in
//! runs of `Width` neighbours, whose starts are `Stride` apart.
template <class Reducer, bool AreFinite = false, int Width = 1, int Stride = 1, class State, class Term,
          int Count>
LOSSFOLD_DEVICE State absorb(const State& state, const Term (&terms)[Count], row_position first) {
  if constexpr (takes_knockout<Reducer, State>) {
    return absorb_by_knockout(state, terms);
  } else {
    const auto anchors = anchors_after<Reducer>(state, terms);
    return Reducer::merge(Reducer::template rebase<AreFinite>(state, anchors),
                          Reducer::place(Reducer::template lift_all<AreFinite, Width, Stride>(terms, anchors),
                                         first.first + first.offset));
  }
}

}  // namespace lossfold::detail
