//! Second derivatives near a pole. There a curvature such as `1 / x^2` overflows, though its product with the
//! small derivatives of `x` is moderate. So a function takes `x` itself as the unit of its argument: it gives
//! `x f'` and `x^2 f''`, and the derivatives of `x` are divided by `x`.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/math/scalar.hpp>
#include <lossfold/dual.hpp>
#include <lossfold/math/piecewise.hpp>

namespace lossfold::detail {

template <class T>
inline constexpr bool has_curvature = false;
template <class V, int N, int Variables>
inline constexpr bool has_curvature<dual<V, N, 2, Variables>> = true;

//! Whether the size of `x` is from `low` up to `high`. That of NaN is not.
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

//! Closer to zero than this, a pole is all of a function, to within rounding.
template <class V>
inline constexpr V pole_radius = static_cast<V>(scalar::is_float<V> ? 0x1p-26 : 0x1p-64);

//! Whether a function of `T`s with a pole at zero should take `x` as its unit.
template <class T, class V>
LOSSFOLD_HD bool is_near_pole(V x) {
  return has_curvature<T> && has_size_between(x, scalar::smallest_normal<V>, pole_radius<V>);
}

//! The same for one whose curvature also underflows, far from zero.
template <class T, class V>
LOSSFOLD_HD bool is_near_or_far(V x) {
  const bool is_moderate = has_size_between(x, pole_radius<V>, 1 / pole_radius<V>);
  return has_curvature<T> && (is_in_range(x) & !is_moderate);
}

//! `x`, with its derivatives divided by `unit` if `applies`. That is never so without second derivatives.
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
