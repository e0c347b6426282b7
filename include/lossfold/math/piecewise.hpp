//! Functions that choose between their arguments.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/math/promote.hpp>
#include <lossfold/detail/math/scalar.hpp>
#include <lossfold/dual.hpp>
#include <lossfold/math/with_derivatives.hpp>

namespace lossfold {

//! Whether the value is NaN, whatever the derivatives are. Unlike `std::isnan`, it works under -ffast-math.
template <class T>
LOSSFOLD_HD bool isnan(const T& x) {
  return detail::scalar::is_nan(detail::value_of(x));
}

namespace detail {

// These keep their meaning under -ffast-math too.

//! Whether the value is neither NaN nor infinite.
template <class T>
LOSSFOLD_HD bool is_finite(const T& x) {
  return scalar::is_finite(value_of(x));
}

template <class... T>
LOSSFOLD_HD bool any_nan(const T&... x) {
  return (... | static_cast<int>(lossfold::isnan(x))) != 0;
}

//! Whether a comparison of these holds NaN that the compiler may have overlooked.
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

}  // namespace detail

//! `a` if `condition` holds, else `b`. Nothing of the other one, NaN included, reaches a derivative.
template <class A, class B, class T = detail::stl::common_type_t<A, B>>
LOSSFOLD_HD T select(bool condition, const A& a, const B& b) {
  using detail::scalar::choose;
  // Not const: GCC would then keep a dual in memory, and not vectorise the loop around it.
  auto chosen = static_cast<T>(a);
  auto other = static_cast<T>(b);
  T result = choose(condition, detail::value_of(chosen), detail::value_of(other));
  if constexpr (detail::is_dual<T>) {
    // Member by member, so that flags which agree stay compile-time constants.
    LOSSFOLD_UNROLL
    for (int i = 0; i < T::directions; ++i) {
      const auto& s = chosen.tangents[i];
      const auto& t = other.tangents[i];
      result.tangents[i] = {choose(condition, s.active, t.active), choose(condition, s.first, t.first),
                            choose(condition, s.second, t.second), choose(condition, s.curved, t.curved)};
    }
  }
  return result;
}

namespace detail {

//! -1, 0, 1 or NaN.
template <class V>
LOSSFOLD_HD V sign(V x) {
  return lossfold::select(is_less(V(0), x), 1, lossfold::select(is_less(x, V(0)), -1, x));
}

//! `a` if it wins or is NaN, else `b`; on a tie, with the mean of their derivatives.
template <class T>
LOSSFOLD_HD T winner(bool a_wins, const T& a, const T& b) {
  T result = lossfold::select(a_wins | lossfold::isnan(a), a, b);
  if constexpr (is_dual<T>) {
    return lossfold::select(is_equal(a, b), with_value((a + b) * 0.5F, b.value), result);
  } else {
    return result;
  }
}

}  // namespace detail

//! The derivative at zero is zero.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T abs(const A& x) {
  const auto v = detail::plain<T>(x);
  return detail::chain({detail::scalar::abs(v), {detail::sign(v)}, {0}}, T(x));
}

//! NaN if either is. On a tie each argument gets half the derivative.
template <class A, class B, class T = detail::stl::common_type_t<A, B>>
LOSSFOLD_HD T min(const A& a, const B& b) {
  return detail::winner(detail::is_less(T(a), T(b)), T(a), T(b));
}

//! NaN if either is. On a tie each argument gets half the derivative.
template <class A, class B, class T = detail::stl::common_type_t<A, B>>
LOSSFOLD_HD T max(const A& a, const B& b) {
  return detail::winner(detail::is_less(T(b), T(a)), T(a), T(b));
}

//! `min(max(x, low), high)`, and so NaN if any is. At a bound `x` gets the whole derivative.
template <class A, class B, class C, class T = detail::stl::common_type_t<A, B, C>>
LOSSFOLD_HD T clamp(const A& x, const B& low, const C& high) {
  const bool too_low = detail::is_less(T(x), T(low));
  T raised = lossfold::select(too_low | lossfold::isnan(low), T(low), T(x));
  const bool too_high = detail::is_less(T(high), raised);
  return lossfold::select(too_high | lossfold::isnan(high), T(high), raised);
}

}  // namespace lossfold
