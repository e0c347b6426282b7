//! Polynomial approximations, for the intervals where closed forms cancel or are slow.
#pragma once

#include <lossfold/detail/math/coefficients.hpp>
#include <lossfold/detail/math/horner.hpp>
#include <lossfold/detail/math/scalar.hpp>

namespace lossfold::detail {

//! `log(1 + t)` for `t` in [0, 1].
template <class V>
LOSSFOLD_HD V log1p_to_one(V t) {
  return t - t * t * horner(coefficients::log1p_to_one<V>(), t);
}

//! `1 - exp(-x)` for `x >= 0`. In float on a GPU it is within 1e-6, at half the cost of `expm1`.
LOSSFOLD_HD float one_minus_exp(float x) {
#if defined(__CUDA_ARCH__)
  const float series = x * horner(values{1.0F, -1.0F / 2, 1.0F / 6, -1.0F / 24, 1.0F / 120, -1.0F / 720}, x);
  return x < 0.25F ? series : 1 - scalar::fast_exp2(x * static_cast<float>(-1 / ln_2));
#else
  return -scalar::expm1(-x);
#endif
}
LOSSFOLD_HD double one_minus_exp(double x) { return -scalar::expm1(-x); }

//! The greatest `|log(1 + t)|` that `log1p_shortfall` takes.
inline constexpr double log1p_shortfall_reach = 0.5;

//! `1 - log(1 + t) / t`, which as written would cancel for a small `t`.
template <class V>
LOSSFOLD_HD V log1p_shortfall(V t) {
  return t * horner(coefficients::log1p_near_zero<V>(), t);
}

//! `lgamma(1 + y)` for `y` in [0, 1]; exactly zero at both ends.
template <class V>
LOSSFOLD_HD V log_factorial_to_one(V y) {
  return (y * y - y) * horner(coefficients::log_factorial<V>(), y);
}

//! The error of Stirling's formula, `lgamma(z + 1) - (z log z - z + log(2 pi z) / 2)`, or its first or
//! second derivative, at `z = 1 / u >= 1`.
template <int Order, class V>
LOSSFOLD_HD V stirling_error(V u) {
  const V x = scalar::is_float<V> ? u : u - V(0.5);
  if constexpr (Order == 0) {
    return u * horner(coefficients::stirling_error<V>(), x);
  } else if constexpr (Order == 1) {
    return u * u * horner(coefficients::stirling_error_slope<V>(), x);
  } else {
    static_assert(Order == 2);
    return u * u * u * horner(coefficients::stirling_error_curvature<V>(), x);
  }
}

}  // namespace lossfold::detail
