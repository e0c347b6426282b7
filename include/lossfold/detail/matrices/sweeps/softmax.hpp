//! Sums that are weighted by a softmax along a row, as the derivatives of `logsumexp` are.
//!
//! It is an online softmax: one sweep finds the largest exponent, the normalizer (the "mass") and the
//! weighted sums, and rescales them whenever the largest exponent grows. Weights computed from a stored
//! logsumexp would not sum to 1, since the rounding error of a large logsumexp scales them all.
#pragma once

#include <lossfold/detail/matrices/sweeps/row_tasks.hpp>

namespace lossfold::detail {

//! An entry's contribution to its row. `weight` and `mass` are both to be multiplied by `exp(exponent)`.
template <class T>
struct softmax_term {
  T exponent;
  T weight;  //!< Of the entry's derivatives.
  T mass;
};

//! `N` sums and then the mass, all in units of `exp(largest)`.
template <class T, class Sum, int N>
using softmax_sums = exponential_summation::state<T, values<Sum, N + 1>>;

template <class T, int N>
struct softmax_summation {
  static LOSSFOLD_HD softmax_sums<T, double, N> identity() { return {-scalar::infinity<T>(), {}}; }
  static LOSSFOLD_HD softmax_sums<T, T, N> lift(const softmax_sums<T, T, N>& term) { return term; }

  //! A term whose softmax weight is zero adds nothing, even if it is not finite.
  template <class State>
  static LOSSFOLD_HD State combine(const State& a, const State& b) {
    using sum = item_t<decltype(a.scaled_sum)>;
    using lossfold::select;
    const bool a_leads = a.largest > b.largest;
    State both{select(a_leads, a.largest, b.largest), {}};
    const T lesser = select(a_leads, b.largest, a.largest);
    const T ratio = scalar::exp_or_zero(select(is_equal(lesser, both.largest), 0, lesser - both.largest));
    const sum of_a = select(a_leads, 1, ratio);
    const sum of_b = select(a_leads, ratio, 1);
    LOSSFOLD_UNROLL
    for (int i = 0; i <= N; ++i)
      both.scaled_sum[i] = unless_zero(of_a, a.scaled_sum[i]) + unless_zero(of_b, b.scaled_sum[i]);
    return both;
  }
};

//! The weights for the derivatives of the `logsumexp` of `f(entry, the column's operand)`. Each row is
//! multiplied by its element of `factors`, unless that array is empty.
template <class T, class F>
struct softmax_weights {
  static constexpr bool is_softmax = true;
  F f;
  matrix_ref<const T> operand;
  matrix_ref<const T> factors{};

  static LOSSFOLD_HD index_t groups() { return 1; }
  static LOSSFOLD_HD no_items row_items(index_t /*row*/, index_t /*group*/) { return {}; }
  [[nodiscard]] LOSSFOLD_HD T column_items(index_t column, index_t /*group*/) const {
    return read_items<1>(operand, column, 0)[0];
  }

  [[nodiscard]] LOSSFOLD_HD softmax_term<T> at(T entry, no_items /*row*/, T item) const {
    using number = dual<T, 1, 1>;
    const auto term =
        static_cast<number>(detail::invoke<2>(f, values{variable<number>(entry, 0), number(item)}));
    return {term.value, term.tangents[0].first, 1};
  }

  [[nodiscard]] LOSSFOLD_HD double row_factor(index_t row, index_t /*group*/, T /*largest*/,
                                              double mass) const {
    return (factors.rows > 0 ? factors(row) : 1) / mass;
  }
};

}  // namespace lossfold::detail
