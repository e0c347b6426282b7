//! The row reducers, with which every executor reduces the terms of one row.
//!
//! A term is `values`: a formula's value, and then its derivatives by its captures. A row reducer has:
//! - `extra`: how many more numbers its state has than a term.
//! - `anchored`: whether terms are relative to an anchor, a bound on their values, as in a stable softmax.
//!   The anchor is then `state[0]`, and `rebase(state, anchor)` moves a state to a higher one.
//! - `identity<State>()`: the state of no terms.
//! - `lift(term, anchor, position)`: the state of one term.
//! - `merge(a, b)`: two states with the same anchor, combined.
#pragma once

#include <lossfold/detail/rows/formula.hpp>
#include <lossfold/math.hpp>

namespace lossfold::detail {

//! `exp(x)`, where a subnormal result may be flushed to zero. In float on a GPU it is two instructions, with
//! the error of one more rounding of `x`.
template <class V>
LOSSFOLD_HD V quick_exp(V x) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) return scalar::fast_exp2(x * 1.44269504088896341F);
#endif
  return scalar::exp_or_zero(x);
}

//! `x - bound`, for `x <= bound`. It is exactly zero where they are equal, even if both are infinite.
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

//! Returns `share`, which is between 0 and 1, but 0 for NaN.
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

//! The reducer of `logsumexp`. Its state is the largest value, the number of terms that equal it, the sum of
//! `exp(value - largest)` over the other terms, and the derivatives weighted by those exponentials. The
//! largest terms are counted apart, so that they cannot round away the others' sum.
struct row_exponentials {
  static constexpr int extra = 2;
  static constexpr bool anchored = true;

  //! The anchor starts finite, so that a term of minus infinity minus the anchor is not NaN.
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

//! Finds the first greatest value, or the first NaN. Its state is that value, its index in two parts that a
//! float holds exactly, and its derivatives.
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
    // Integer arithmetic, since `&&` and `||` would branch.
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

//! Combines two states whose anchors may differ.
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
