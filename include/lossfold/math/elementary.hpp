//! Exponentials, logarithms and powers, as accurate as those of <cmath>.
#pragma once

#include <lossfold/detail/math/limits.hpp>
#include <lossfold/detail/math/poles.hpp>

namespace lossfold {

template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T exp(const A& x) {
  const auto e = detail::scalar::exp(detail::plain<T>(x));
  return detail::chain({e, {e}, {e}}, T(x));
}

//! `exp(x) - 1`, accurate near zero.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T expm1(const A& x) {
  const auto v = detail::plain<T>(x);
  if constexpr (detail::is_dual<T>) {
    return detail::with_value(exp(x), detail::scalar::expm1(v));
  } else {
    return detail::scalar::expm1(v);
  }
}

template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T log(const A& x) {
  const auto v = detail::plain<T>(x);
  return detail::chain_log(detail::scalar::log(v), 1 / v, T(x));
}

//! `log(1 + x)`, accurate near zero.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T log1p(const A& x) {
  const auto v = detail::plain<T>(x);
  return detail::chain_log(detail::scalar::log1p(v), 1 / (1 + v), T(x));
}

//! At zero the derivative is infinite, but zero in a direction in which the derivative of `x` is zero.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T sqrt(const A& x) {
  const auto root = detail::scalar::sqrt(detail::plain<T>(x));
  T result = root;
  if constexpr (detail::is_dual<T>) {
    const auto inverse = 1 / root;
    LOSSFOLD_UNROLL
    for (int i = 0; i < T::directions; ++i) {
      // Not through `chain`: the curvature overflows long before its product with small tangents.
      auto& scaled = result.tangents[i] = x.tangents[i] * (inverse / 2);
      if constexpr (T::order == 2) scaled = scaled + detail::cross_term(result, result, i, -inverse);
    }
  }
  return detail::zero_where_stationary(detail::is_equal(root, detail::value_t<T>(0)), result, T(x));
}

namespace detail {

//! `base^exponent`. The tests fold for a literal exponent of 0, 1 or 2, which leaves no call of `pow`.
template <class V>
LOSSFOLD_HD V power(V base, V exponent) {
#if defined(LOSSFOLD_VECTOR_MATH)
  const V general = lossfold::select(is_equal(exponent, V(2)), base * base, scalar::pow(base, exponent));
  return lossfold::select(is_equal(exponent, V(0)), 1,
                          lossfold::select(is_equal(exponent, V(1)), base, general));
#else
  if (is_equal(exponent, V(0))) return 1;
  if (is_equal(exponent, V(1))) return base;
  if (is_equal(exponent, V(2))) return base * base;
  return scalar::pow(base, exponent);
#endif
}

}  // namespace detail

//! `base^exponent`. Derivatives that vanish identically, as for `pow(x, 0)`, are zero at a zero base too.
template <class A, class B, class T = detail::real_t<A, B>>
LOSSFOLD_HD T pow(const A& base, const B& exponent) {
  const auto x = detail::plain<T>(base);
  const auto y = detail::plain<T>(exponent);
  const auto value = detail::power(x, y);
  if constexpr (detail::is_dual<T>) {
    using detail::unless_zero;
    // Where x^(y - 2) overflows or underflows, the derivatives are relative to x: see poles.hpp.
    const auto bend = detail::power(x, y - 2);
    const bool bend_is_lost = !detail::is_in_range(bend) & (y != 0);
    const bool can_be_unit = detail::has_curvature<T> && detail::is_in_range(x);
    const bool relative = detail::is_in_range(value) & can_be_unit & bend_is_lost;
    const auto lowered = select(relative, value, detail::power(x, y - 1));
    const bool vanishes = detail::is_equal(x, detail::value_t<T>(0));
    const auto log_x = select(vanishes & (y == 0), 0, detail::scalar::log(x));
    const auto by_exponent = unless_zero(value, log_x);
    T result = detail::chain({value,
                              {unless_zero(y, lowered), by_exponent},
                              {unless_zero(y * (y - 1), select(relative, value, bend)),
                               unless_zero(lowered, 1 + y * log_x), unless_zero(by_exponent, log_x)}},
                             detail::in_units(relative, x, T(base)), T(exponent));
    return detail::zero_where_stationary(vanishes & (y > 0) & (y < 2), result, T(base));
  } else {
    return value;
  }
}

//! `x * log(y)`, but zero where `x` is zero and `y` is not NaN. Its derivatives are finite there.
template <class A, class B, class T = detail::real_t<A, B>>
LOSSFOLD_HD T xlogy(const A& x, const B& y) {
  const auto factor = detail::plain<T>(x);
  const auto v = detail::plain<T>(y);
  const bool has_no_log = (v <= 0) | !detail::is_finite(v);
  const bool undefined = (factor == 0) & has_no_log & !detail::any_nan(factor, v);
  const auto log_y = select(undefined, 0, detail::scalar::log(v));
  const bool relative = detail::is_near_or_far<T>(v) & (factor != 0);
  const auto divisor = select(relative, 1, v);
  const auto ratio = select(undefined, 0, factor / divisor);
  const auto inverse = select(undefined, 0, 1 / divisor);
  return detail::chain({factor * log_y, {log_y, ratio}, {0, inverse, select(undefined, 0, -ratio / divisor)}},
                       T(x), detail::in_units(relative, v, T(y)));
}

}  // namespace lossfold
