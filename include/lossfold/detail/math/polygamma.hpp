//! The polygamma functions on plain numbers. Order 0 is digamma, the derivative of `lgamma`, and each further
//! order is the derivative of the one before.
#pragma once

#include <lossfold/detail/autodiff/chain.hpp>
#include <lossfold/detail/math/poles.hpp>
#include <lossfold/detail/math/series.hpp>

namespace lossfold::detail {

//! For `x >= 0`. The recurrence `digamma(x + 1) = digamma(x) + 1 / x` moves `x` to where a series holds.
template <int Order, class V>
LOSSFOLD_HD V positive_polygamma(V x) {
  if constexpr (Order == 0) {
    const V u = 1 / (x + 1);
    return scalar::log(x + 1) - u / 2 + stirling_error<1>(u) - 1 / x;
  } else if constexpr (Order == 1) {
    const V u = 1 / (x + 1);
    return stirling_error<2>(u) + u * u / 2 + u + (1 / x) * (1 / x);
  } else {
    // Only derivatives of digamma and trigamma come here, so the plain asymptotic series will do.
    constexpr int steps = scalar::is_float<V> ? 4 : 16;
    const V u = 1 / (x + steps);
    const V series =
        Order == 2 ? horner(values{V(1) / 2, V(-1) / 6, V(1) / 6, V(-3) / 10, V(5) / 6, V(-691) / 210}, u * u)
                   : horner(values{V(2), V(-1), V(4) / 3, V(-3), V(10), V(-691) / 15}, u * u);
    V sum = Order == 2 ? u * u * (1 + u + u * u * series) : u * u * u * (2 + 3 * u + u * u * series);
    for (int k = steps - 1; k >= 0; --k) {
      const V w = 1 / (x + V(k));
      sum += Order == 2 ? 2 * w * w * w : 6 * (w * w) * (w * w);
    }
    return Order == 2 ? -sum : sum;
  }
}

//! For `x < 0`, by the reflection formula. `positive` is the same function at `1 - x`.
template <int Order, class V>
LOSSFOLD_HD V reflected_polygamma(V x, V positive) {
  const V offset = x - scalar::rint(x);  // The period is removed exactly, before pi rounds the argument.
  const V cot = V(pi) / scalar::tan_pi(offset);
  const V csc_squared = V(pi) * V(pi) + cot * cot;
  if constexpr (Order == 0) {
    return lossfold::select(offset == 0, scalar::nan<V>(), positive - cot);
  } else if constexpr (Order == 1) {
    return csc_squared - positive;
  } else if constexpr (Order == 2) {
    return lossfold::select(offset == 0, scalar::nan<V>(), positive - 2 * cot * csc_squared);
  } else {
    return 2 * csc_squared * (csc_squared + 2 * cot * cot) - positive;
  }
}

//! For any `x`, and an `Order` of at most 3.
template <int Order, class V>
LOSSFOLD_HD V polygamma(V x) {
  const V positive = positive_polygamma<Order>(lossfold::select(x < 0, 1 - x, x));
#if defined(LOSSFOLD_VECTOR_MATH)
  return lossfold::select(x < 0, reflected_polygamma<Order>(x, positive), positive);
#else
  if (!(x < 0)) return positive;
  return reflected_polygamma<Order>(x, positive);
#endif
}

//! `value` with the derivatives of a function whose slope is `polygamma<Order>`.
template <int Order, class T>
LOSSFOLD_HD T chain_polygamma(value_t<T> value, [[maybe_unused]] const T& x) {
  if constexpr (!is_dual<T>) {
    return value;
  } else if constexpr (T::order == 1) {
    return chain({value, {polygamma<Order>(x.value)}, {0}}, x);
  } else {
    // Near zero the function is -log(x), or a multiple of x^-Order, whose relative derivatives are known: see
    // poles.hpp.
    const bool relative = is_near_pole<T>(x.value);
    const auto slope =
        lossfold::select(relative, Order == 0 ? -1 : -Order * value, polygamma<Order>(x.value));
    const auto curvature = lossfold::select(relative, -(Order + 1) * slope, polygamma<Order + 1>(x.value));
    return chain({value, {slope}, {curvature}}, in_units(relative, x.value, x));
  }
}

}  // namespace lossfold::detail
