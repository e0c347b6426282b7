//! Tests and comparisons of duals and plain numbers that treat NaN as IEEE 754 says, even under -ffast-math.
#pragma once

#include <lossfold/detail/math/special_values.hpp>
#include <lossfold/dual.hpp>

namespace lossfold::detail {

//! Whether the value is neither NaN nor infinite.
template <class T>
LOSSFOLD_HD bool is_finite(const T& x) {
  return scalar::is_finite(value_of(x));
}

template <class... T>
LOSSFOLD_HD bool any_nan(const T&... x) {
  return (... | static_cast<int>(scalar::is_nan(value_of(x)))) != 0;
}

//! Whether an argument is NaN, if the compiler assumes that none is. Otherwise a constant false.
template <class... T>
LOSSFOLD_HD bool overlooks_nan([[maybe_unused]] const T&... x) {
  if constexpr (scalar::assumes_finite) {
    return any_nan(x...);
  } else {
    return false;
  }
}

//! `a < b`; false if either is NaN.
template <class T>
LOSSFOLD_HD bool is_less(const T& a, const T& b) {
  const bool holds = a < b;
  return holds & !overlooks_nan(a, b);
}

//! `a == b`; false if either is NaN.
template <class T>
LOSSFOLD_HD bool is_equal(const T& a, const T& b) {
  const bool holds = a == b;
  return holds & !overlooks_nan(a, b);
}

template <class T>
LOSSFOLD_HD bool is_zero(const T& x) {
  if constexpr (stl::is_integral_v<T>) {
    return x == 0;
  } else {
    return is_equal(value_of(x), value_t<T>(0));
  }
}

//! -1, 0 or 1, or NaN for NaN.
template <class V>
LOSSFOLD_HD V sign(V x) {
  return lossfold::select(is_less(V(0), x), 1, lossfold::select(is_less(x, V(0)), -1, x));
}

}  // namespace lossfold::detail
