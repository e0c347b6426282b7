//! The error function and the normal distribution.
#pragma once

#include <lossfold/detail/math/limits.hpp>
#include <lossfold/detail/math/series.hpp>

namespace lossfold {
namespace detail {

//! `value` with the derivatives of `sign * erf(x)`.
template <class T>
LOSSFOLD_HD T chain_erf(value_t<T> value, int sign, const T& x) {
  using V = value_t<T>;
  constexpr auto two_over_root_pi = V(1.12837916709551257);  // NOLINT(modernize-use-std-numbers)
  const V v = value_of(x);
  const V slope = V(sign) * two_over_root_pi * scalar::exp(-v * v);
  return chain({value, {slope}, {-2 * unless_zero(slope, v)}}, x);
}

}  // namespace detail

//! The error function.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T erf(const A& x) {
  return detail::chain_erf(detail::scalar::erf(detail::plain<T>(x)), 1, T(x));
}

//! `1 - erf(x)`, accurate for large `x`.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T erfc(const A& x) {
  return detail::chain_erf(detail::scalar::erfc(detail::plain<T>(x)), -1, T(x));
}

//! The logarithm of the standard normal distribution function. Accurate in both tails, with its derivatives.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T log_ndtr(const A& x) {
  using V = detail::value_t<T>;
  namespace scalar = detail::scalar;
  const V v = detail::plain<T>(x);
  const V z = scalar::abs(v);

  // Both tails follow from the hazard function, which is the density at z over the probability beyond z. The
  // polynomial fits `hazard - z`, which the second derivative needs and which a subtraction would cancel.
  const V near = detail::at_most(z, V(0x1p60));
  const V u = 1 / (near + 3);
  const V excess = u * detail::horner(detail::coefficients::hazard_excess<V>(), (near - 3) * u);
  const V hazard = z + excess;

  const V log_bell = -z / 2 * z;
  const V density = V(0.39894228040143268) * scalar::exp(log_bell);
  const V tail = density / hazard;
  const V upper_slope = density / (1 - tail);
  const bool lower = v < 0;
  const V logarithm = scalar::log1p(lossfold::select(lower, hazard - 1, -tail));
  return detail::chain(
      {lossfold::select(lower, log_bell - V(detail::half_log_two_pi) - logarithm, logarithm),
       {lossfold::select(lower, hazard, upper_slope)},
       {-lossfold::select(lower, (near + excess) * excess, upper_slope * (near + upper_slope))}},
      T(x));
}

}  // namespace lossfold
