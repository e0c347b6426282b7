//! How the terms of a row become a state. Every executor runs these.
//!
//! A term is a formula's value and then its derivatives, and a state is `extra` numbers longer. An
//! `anchored` reducer lifts terms against a bound on their values, which is its state's first number, and
//! merges only states of one anchor.
#pragma once

#include <lossfold/detail/rows/formula.hpp>
#include <lossfold/math.hpp>

namespace lossfold::detail {

//! `exp(x)`; a subnormal result may count as zero. In float on a GPU it takes two instructions, and errs as
//! if `x` had been rounded again.
template <class V>
LOSSFOLD_HD V quick_exp(V x) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) return scalar::fast_exp2(x * 1.44269504088896341F);
#endif
  return scalar::exp_or_zero(x);
}

//! `x - bound` for an `x` that does not exceed it: exactly zero where they are equal, if infinite too.
template <class V>
LOSSFOLD_HD V below(V x, V bound) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) return fminf(__fsub_rn(x, bound), 0);
#endif
  return lossfold::select(x >= bound, 0, x - bound);
}

//! The larger number, or the first if the second is NaN.
template <class V>
LOSSFOLD_HD V raised(V bound, V x) {
#if defined(__CUDA_ARCH__)
  return fmax(bound, x);
#else
  return lossfold::select(is_less(bound, x), x, bound);
#endif
}

//! A share between 0 and 1, or 0 for NaN.
template <class V>
LOSSFOLD_HD V saturated(V share) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) return __saturatef(share);
#endif
  return raised(V(0), share);
}

struct row_sum {
  static constexpr int extra = 0;
  static constexpr bool anchored = false;

  template <class State>
  static LOSSFOLD_HD State identity() {
    return {};
  }

  template <class Term, class V>
  static LOSSFOLD_HD Term lift(const Term& term, V /*anchor*/, row_position /*position*/) {
    return term;
  }

  template <class State>
  static LOSSFOLD_HD State merge(const State& a, const State& b) {
    return a + b;
  }
};

//! The largest value, a count of terms that have it, the sum of `exp(value - largest)` over the others, and
//! the derivatives weighted alike. Counted apart, the largest cannot swamp the others.
struct row_exponentials {
  static constexpr int extra = 2;
  static constexpr bool anchored = true;

  //! The anchor is finite, so minus infinity stays below it.
  template <class State>
  static LOSSFOLD_HD State identity() {
    return {{stl::numeric_limits<item_t<State>>::lowest()}};
  }

  template <class V, int N>
  static LOSSFOLD_HD values<V, N + extra> lift(const values<V, N>& term, V anchor,
                                               row_position /*position*/) {
    const bool leads = is_equal(term[0], anchor);
    const V power = quick_exp(term[0] - anchor);
    values<V, N + extra> state{
        {anchor, lossfold::select(leads, V(1), -V(0)), lossfold::select(leads, -V(0), power)}};
    LOSSFOLD_UNROLL
    for (int i = 1; i < N; ++i)
      state[extra + i] = lossfold::select(is_zero(power), 0, lossfold::select(leads, 1, power) * term[i]);
    return state;
  }

  template <class State>
  static LOSSFOLD_HD State merge(const State& a, const State& b) {
    State sum = a + b;
    sum[0] = a[0];
    return sum;
  }

  template <class V, int N>
  static LOSSFOLD_HD values<V, N> rebase(const values<V, N>& state, V anchor) {
    const bool stays = state[0] == anchor;
    const V factor = stays ? 1 : quick_exp(state[0] - anchor);
    values<V, N> moved = state * factor;
    moved[0] = anchor;
    moved[1] = stays ? state[1] : 0;
    moved[2] = (stays ? state[2] : state[1] + state[2]) * factor;
    return moved;
  }
};

//! The first greatest value, or the first NaN: that value, its index in two parts, and its derivatives.
struct row_greatest {
  static constexpr int extra = 2;
  static constexpr bool anchored = false;
  static constexpr int low_bits = 22;

  template <class State>
  static LOSSFOLD_HD State identity() {
    return {{-scalar::infinity<item_t<State>>(), 1 << 30}};
  }

  template <class V, int N>
  static LOSSFOLD_HD values<V, N + extra> lift(const values<V, N>& term, V /*anchor*/,
                                               row_position position) {
    constexpr int low_mask = (1 << low_bits) - 1;
    const int low = static_cast<int>(position.first & low_mask) + position.offset;
    const int high = static_cast<int>(position.first >> low_bits) + (low >> low_bits);
    values<V, N + extra> state{{term[0], static_cast<V>(high), static_cast<V>(low & low_mask)}};
    LOSSFOLD_UNROLL
    for (int i = 1; i < N; ++i) state[extra + i] = term[i];
    return state;
  }

  template <class V>
  static LOSSFOLD_HD index_t index(V high, V low) {
    return (static_cast<index_t>(high) << low_bits) + static_cast<index_t>(low);
  }

  template <class V, int N>
  static LOSSFOLD_HD values<V, N> merge(values<V, N> a, const values<V, N>& b) {
    const bool a_nan = lossfold::isnan(a[0]);
    const bool b_nan = lossfold::isnan(b[0]);
    const bool is_earlier = lossfold::select(b[1] == a[1], b[2] - a[2], b[1] - a[1]) < 0;
    // As integers, which do not branch.
    const int order =
        2 * (int{b_nan} - int{a_nan}) + (int{b[0] > a[0]} - int{b[0] < a[0]}) * int{!a_nan} * int{!b_nan};
    const bool b_wins = 2 * order + int{is_earlier} > 0;
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) a[i] = lossfold::select(b_wins, b[i], a[i]);
    return a;
  }
};

template <class Reducer>
struct row_merge {
  template <class State>
  LOSSFOLD_HD State operator()(const State& a, const State& b) const {
    return Reducer::merge(a, b);
  }
};

//! Combines states of any anchors.
template <class Reducer>
struct row_combine {
  template <class State>
  LOSSFOLD_HD State operator()(const State& a, const State& b) const {
    if constexpr (Reducer::anchored) {
      if (is_equal(a[0], b[0])) return Reducer::merge(a, b);
      const auto anchor = raised(a[0], b[0]);
      return Reducer::merge(Reducer::rebase(a, anchor), Reducer::rebase(b, anchor));
    } else {
      return Reducer::merge(a, b);
    }
  }
};

template <class Reducer, class Term>
using row_state_t = values<item_t<Term>, item_count<Term> + Reducer::extra>;

}  // namespace lossfold::detail
