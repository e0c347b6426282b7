//! The logistic function and its relatives, accurate in both tails.
#pragma once

#include <lossfold/detail/autodiff/chain.hpp>
#include <lossfold/detail/math/compare.hpp>
#include <lossfold/detail/math/logistic.hpp>

namespace lossfold {

//! `1 / (1 + exp(-x))`.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T sigmoid(const A& x) {
  const auto v = detail::plain<T>(x);
  detail::logistic s(v);
  if constexpr (detail::is_dual<T>) {
    return detail::chain({s.probability, {s.slope()}, {-s.slope() * detail::scalar::tanh(v / 2)}}, x);
  } else {
    return s.probability;
  }
}

//! `log(1 + exp(x))`, which neither overflows nor loses small results.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T softplus(const A& x) {
  const auto v = detail::plain<T>(x);
  detail::logistic s(v);
  return detail::chain({select(v > 0, v, 0) + s.tail(), {s.probability}, {s.slope()}}, T(x));
}

//! `log(exp(x) + exp(y))`, without overflow. Equal infinities give that infinity, and halve the derivative.
template <class A, class B, class T = detail::real_t<A, B>>
LOSSFOLD_HD T logaddexp(const A& x, const B& y) {
  const auto a = detail::plain<T>(x);
  const auto b = detail::plain<T>(y);
  detail::logistic s(select(detail::is_equal(a, b), 0, a - b));
  return detail::chain(
      {select(a > b, a, b) + s.tail(), {s.probability, s.complement}, {s.slope(), -s.slope(), s.slope()}},
      T(x), T(y));
}

template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T tanh(const A& x) {
  const auto v = detail::plain<T>(x);
  const auto value = detail::scalar::tanh(v);
  if constexpr (detail::is_dual<T>) {
    const auto slope = 4 * detail::logistic(2 * v).slope();  // 1 - tanh^2 would lose the tails.
    return detail::chain({value, {slope}, {-2 * value * slope}}, x);
  } else {
    return value;
  }
}

}  // namespace lossfold
