//! Adds the terms of a packet, or of one element, to a GPU thread's state of a sweep over a row.
#pragma once

#include <lossfold/detail/rows/formula.hpp>
#include <lossfold/detail/rows/reducers.hpp>

namespace lossfold::detail {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
//! A lone softmax, as a knockout tournament for the maximum. The losers of the comparisons are exactly the
//! terms whose exponentials are summed, so no term is tested for being the maximum.
template <int Count>
LOSSFOLD_DEVICE values<float, 3> absorb_by_knockout(const values<float, 3>& state,
                                                    const values<float, 1> (&terms)[Count]) {
  float top = terms[0][0];
  float losers[Count];
  LOSSFOLD_UNROLL
  for (int i = 1; i < Count; ++i) {
    losers[i] = scalar::min_or_nan(top, terms[i][0]);
    top = fmaxf(top, terms[i][0]);
  }
  losers[0] = scalar::min_or_nan(top, state[0]);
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
#endif

//! `Reducer` is a `row_reducer`. `first` is the position of the first term in the row.
template <class Reducer, class State, class Term, int Count>
LOSSFOLD_DEVICE State absorb(const State& state, const Term (&terms)[Count], row_position first) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (Reducer::anchor_count == 1 && stl::is_same_v<State, values<float, 3>>) {
    return absorb_by_knockout(state, terms);
  } else
#endif
  {
    auto anchors = Reducer::anchors_of(state);
    LOSSFOLD_UNROLL
    for (const Term& term : terms) anchors = Reducer::higher(anchors, Reducer::logits_of(term));
    // A chain, not a tree, so that each term's last multiplication and its addition fuse into an FMA.
    State packet = Reducer::lift(terms[0], anchors, 0);
    LOSSFOLD_UNROLL
    for (int i = 1; i < Count; ++i)
      packet = Reducer::template merge<true>(packet, Reducer::lift(terms[i], anchors, i));
    return Reducer::merge(Reducer::rebase(state, anchors),
                          Reducer::place(packet, first.first + first.offset));
  }
}

}  // namespace lossfold::detail
