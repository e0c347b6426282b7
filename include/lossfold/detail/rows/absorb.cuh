//! Adds the terms of a packet, or of one element, to a GPU thread's state of a reduction over a row.
#pragma once

#include <lossfold/detail/rows/reducers.hpp>

namespace lossfold::detail {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
//! `row_exponentials` as a knockout tournament for the maximum. The losers of the comparisons are exactly the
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

//! `Reducer` is a row reducer (reducers.hpp). `first` is the position of the first term in the row.
template <class Reducer, class State, class Term, int Count>
LOSSFOLD_DEVICE State absorb(State state, const Term (&terms)[Count], row_position first) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (stl::is_same_v<Reducer, row_exponentials> && stl::is_same_v<Term, values<float, 1>>) {
    return absorb_by_knockout(state, terms);
  } else
#endif
  {
    auto anchor = state[0];
    if constexpr (Reducer::anchored) {
      LOSSFOLD_UNROLL
      for (const Term& term : terms) anchor = raised(anchor, term[0]);
      state = Reducer::rebase(state, anchor);
    }
    // A chain, not a tree, so that each term's last multiplication and its addition fuse into an FMA.
    State packet = Reducer::lift(terms[0], anchor, first);
    LOSSFOLD_UNROLL
    for (int i = 1; i < Count; ++i)
      packet = Reducer::merge(packet, Reducer::lift(terms[i], anchor, {first.first, first.offset + i}));
    return Reducer::merge(state, packet);
  }
}

}  // namespace lossfold::detail
