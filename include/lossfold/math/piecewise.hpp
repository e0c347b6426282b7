//! Piecewise linear functions, and the test for NaN. Unlike `fmin` and `fmax`, they propagate NaN.
#pragma once

#include <lossfold/detail/autodiff/chain.hpp>
#include <lossfold/detail/math/compare.hpp>
#include <lossfold/detail/math/scalar.hpp>

namespace lossfold {

//! Whether the value of `x` is NaN; its derivatives do not count. Unlike `std::isnan`, it works under
//! -ffast-math.
template <class T>
LOSSFOLD_HD bool isnan(const T& x) {
  return detail::scalar::is_nan(detail::value_of(x));
}

namespace detail {

//! `a` if `a_wins` or `a` is NaN, else `b`. On a tie the derivatives are the mean of both arguments'.
template <class T>
LOSSFOLD_HD T extremum(bool a_wins, const T& a, const T& b) {
  T result = lossfold::select(a_wins | lossfold::isnan(a), a, b);
  if constexpr (is_dual<T>) {
    return lossfold::select(is_equal(a, b), with_value((a + b) * 0.5F, b.value), result);
  } else {
    return result;
  }
}

}  // namespace detail

//! `|x|`. Its derivative at zero is zero.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T abs(const A& x) {
  const auto v = detail::plain<T>(x);
  return detail::chain({detail::scalar::abs(v), {detail::sign(v)}, {0}}, T(x));
}

//! The lesser argument, or NaN if either is NaN. On a tie each gets half the derivative.
template <class A, class B, class T = detail::stl::common_type_t<A, B>>
LOSSFOLD_HD T min(const A& a, const B& b) {
  return detail::extremum(detail::is_less(T(a), T(b)), T(a), T(b));
}

//! The greater argument, or NaN if either is NaN. On a tie each gets half the derivative.
template <class A, class B, class T = detail::stl::common_type_t<A, B>>
LOSSFOLD_HD T max(const A& a, const B& b) {
  return detail::extremum(detail::is_less(T(b), T(a)), T(a), T(b));
}

//! `min(max(x, low), high)`, or NaN if any argument is NaN. At a bound, `x` gets the whole derivative.
template <class A, class B, class C, class T = detail::stl::common_type_t<A, B, C>>
LOSSFOLD_HD T clamp(const A& x, const B& low, const C& high) {
  const bool too_low = detail::is_less(T(x), T(low));
  T raised = lossfold::select(too_low | lossfold::isnan(low), T(low), T(x));
  const bool too_high = detail::is_less(T(high), raised);
  return lossfold::select(too_high | lossfold::isnan(high), T(high), raised);
}

}  // namespace lossfold
