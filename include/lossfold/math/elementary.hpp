//! Exponentials, logarithms and powers, at the math library's full accuracy.
#pragma once

#include <lossfold/autodiff/chain.hpp>
#include <lossfold/config.hpp>
#include <lossfold/math/piecewise.hpp>
#include <lossfold/math/promote.hpp>
#include <lossfold/math/scalar.hpp>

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

template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T sqrt(const A& x) {
  const auto root = detail::scalar::sqrt(detail::plain<T>(x));
  const auto slope = 1 / (2 * root);
  return detail::chain({root, {slope}, {-2 * slope * slope * slope}}, T(x));
}

namespace detail {

//! A literal exponent of 0, 1 or 2 leaves no call to the library.
template <class V>
LOSSFOLD_HD V power(V base, V exponent) {
  if (exponent == 0) return 1;
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  return scalar::pow(base, exponent);
}

//! `factor * x`, but zero for a zero factor even if `x` is not finite.
template <class V>
LOSSFOLD_HD V unless_zero(V factor, V x) {
  return lossfold::select(factor == 0, 0, factor * x);
}

}  // namespace detail

//! Derivatives that vanish identically, such as that of `pow(x, 0)`, are zero at a zero base too.
template <class A, class B, class T = detail::real_t<A, B>>
LOSSFOLD_HD T pow(const A& base, const B& exponent) {
  const auto x = detail::plain<T>(base);
  const auto y = detail::plain<T>(exponent);
  const auto value = detail::power(x, y);
  if constexpr (detail::is_dual<T>) {
    const auto lowered = detail::power(x, y - 1);
    const auto log_x = select(x == 0 && y >= 0, 0, detail::scalar::log(x));
    return detail::chain({value,
                          {detail::unless_zero(y, lowered), value * log_x},
                          {detail::unless_zero(y * (y - 1), detail::power(x, y - 2)),
                           lowered * (1 + y * log_x), value * log_x * log_x}},
                         T(base), T(exponent));
  } else {
    return value;
  }
}

//! `x * log(y)`, but zero where `x` is zero and `y` is not NaN. Its derivatives are finite there.
template <class A, class B, class T = detail::real_t<A, B>>
LOSSFOLD_HD T xlogy(const A& x, const B& y) {
  const auto factor = detail::plain<T>(x);
  const auto v = detail::plain<T>(y);
  const bool undefined = factor == 0 && (v <= 0 || v == detail::scalar::infinity<detail::value_t<T>>());
  const auto log_y = select(undefined, 0, detail::scalar::log(v));
  const auto ratio = select(undefined, 0, factor / v);
  const auto inverse = select(undefined, 0, 1 / v);
  return detail::chain({factor * log_y, {log_y, ratio}, {0, inverse, -detail::unless_zero(ratio, inverse)}},
                       T(x), T(y));
}

}  // namespace lossfold
