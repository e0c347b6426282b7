//! Functions that choose between their arguments.
#pragma once

#include <cuda/std/type_traits>

#include <lossfold/autodiff/chain.hpp>
#include <lossfold/autodiff/dual.hpp>
#include <lossfold/config.hpp>
#include <lossfold/math/promote.hpp>
#include <lossfold/math/scalar.hpp>

namespace lossfold {

//! Whether the value is NaN, whatever the derivatives are.
template <class T>
LOSSFOLD_HD bool isnan(const T& x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

//! `a` if `condition` holds, else `b`. Nothing of the other one, NaN included, reaches a derivative.
template <class A, class B, class T = cuda::std::common_type_t<A, B>>
LOSSFOLD_HD T select(bool condition, const A& a, const B& b) {
  const auto chosen = static_cast<T>(a);
  const auto other = static_cast<T>(b);
  T result = detail::scalar::choose(condition, detail::value_of(chosen), detail::value_of(other));
  if constexpr (detail::is_dual<T>) {
    // Member by member, so that flags which agree stay compile-time constants.
    LOSSFOLD_UNROLL
    for (int i = 0; i < T::directions; ++i) {
      const auto s = chosen.tangents[i];
      const auto t = other.tangents[i];
      result.tangents[i] = {
          condition ? s.active : t.active, detail::scalar::choose(condition, s.first, t.first),
          detail::scalar::choose(condition, s.second, t.second), condition ? s.curved : t.curved};
    }
  }
  return result;
}

//! The derivative at zero is zero.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T abs(const A& x) {
  const auto v = detail::plain<T>(x);
  const auto sign = select(v > 0, 1, select(v < 0, -1, v));
  return detail::chain({detail::scalar::abs(v), {sign}, {0}}, T(x));
}

namespace detail {

template <class T>
LOSSFOLD_HD bool is_finite(const T& x) {
  return !lossfold::isnan(value_of(x) * 0);
}

//! `a` if it wins or is NaN, else `b`; on a tie, with the mean of their derivatives.
template <class T>
LOSSFOLD_HD T winner(bool a_wins, const T& a, const T& b) {
  const T result = lossfold::select(a_wins || lossfold::isnan(a), a, b);
  if constexpr (is_dual<T>) {
    return lossfold::select(a == b, with_value((a + b) * 0.5, b.value), result);
  } else {
    return result;
  }
}

}  // namespace detail

//! NaN if either is. On a tie each argument gets half the derivative.
template <class A, class B, class T = cuda::std::common_type_t<A, B>>
LOSSFOLD_HD T min(const A& a, const B& b) {
  return detail::winner(T(a) < T(b), T(a), T(b));
}

//! NaN if either is. On a tie each argument gets half the derivative.
template <class A, class B, class T = cuda::std::common_type_t<A, B>>
LOSSFOLD_HD T max(const A& a, const B& b) {
  return detail::winner(T(a) > T(b), T(a), T(b));
}

}  // namespace lossfold
