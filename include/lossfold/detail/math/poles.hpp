//! Second derivatives near a pole, where a curvature such as `1 / x^2` overflows although its product with
//! the small derivatives of `x` is moderate.
//!
//! There a function passes `chain` its relative derivatives, `x f'` and `x^2 f''`, and `in_units` divides the
//! derivatives of `x` by `x` to match. Callers name that case `relative`.
#pragma once

#include <lossfold/detail/math/compare.hpp>
#include <lossfold/detail/math/scalar.hpp>

namespace lossfold::detail {

//! Whether `T` carries second derivatives.
template <class T>
inline constexpr bool has_curvature = false;
template <class V, int N, int Variables>
inline constexpr bool has_curvature<dual<V, N, 2, Variables>> = true;

//! Whether `low <= |x| < high`. False for NaN.
template <class V>
LOSSFOLD_HD bool has_size_between(V x, V low, V high) {
  const V size = scalar::abs(x);
  return is_less(size, high) & (size >= low);
}

//! Whether `x` and its reciprocal are both normal numbers.
template <class V>
LOSSFOLD_HD bool is_in_range(V x) {
  return has_size_between(x, scalar::smallest_normal<V>, 1 / scalar::smallest_normal<V>);
}

//! Closer to zero than this, a function with a pole there equals its leading term, to within rounding.
template <class V>
inline constexpr V pole_radius = static_cast<V>(scalar::is_float<V> ? 0x1p-26 : 0x1p-64);

//! Whether a function of `T`s with a pole at zero should use relative derivatives at `x`.
template <class T, class V>
LOSSFOLD_HD bool is_near_pole(V x) {
  return has_curvature<T> && has_size_between(x, scalar::smallest_normal<V>, pole_radius<V>);
}

//! The same for a function whose curvature also underflows far from zero.
template <class T, class V>
LOSSFOLD_HD bool is_near_or_far(V x) {
  const bool is_moderate = has_size_between(x, pole_radius<V>, 1 / pole_radius<V>);
  return has_curvature<T> && (is_in_range(x) & !is_moderate);
}

//! `x`, with its derivatives divided by `unit` if `applies`, which must be false without second derivatives.
template <class T>
LOSSFOLD_HD T in_units([[maybe_unused]] bool applies, [[maybe_unused]] value_t<T> unit, T x) {
  if constexpr (has_curvature<T>) {
    const auto factor = lossfold::select(applies, 1 / unit, 1);
    LOSSFOLD_UNROLL
    for (int i = 0; i < T::directions; ++i) x.tangents[i] = x.tangents[i] * factor;
  }
  return x;
}

}  // namespace lossfold::detail
