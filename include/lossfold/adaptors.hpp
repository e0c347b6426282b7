//! Adaptors: functors around functors that weight or drop elements. They compose in any order.
//!
//! A dropped element adds exactly zero to every sum and derivative, whatever it holds, and other reducers
//! do not see it. A mean divides by the weight that was kept.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/math.hpp>

namespace lossfold {
namespace detail {

//! `f` on the first `Arity` operands, with weight 1 unless `f` gives one.
template <int Arity, class F, class T, int N>
LOSSFOLD_HD auto invoke_weighted(const F& f, const values<T, N>& operands) {
  const auto result = detail::invoke<Arity>(f, operands);
  if constexpr (is_adaptor<F>) {
    return result;
  } else {
    return weighted_value<result_t<F, T, Arity>, T>{result, T(1)};
  }
}

//! Calls `f` only on an element that is kept.
template <int Arity, class F, class T, int N>
LOSSFOLD_HD auto invoke_if(bool keep, const F& f, const values<T, N>& operands) {
  decltype(invoke_weighted<Arity>(f, operands)) result{};
  if (keep) result = invoke_weighted<Arity>(f, operands);
  return result;
}

//! The loss's last operand, which weights and masks follow.
template <class F, class T, int N>
LOSSFOLD_HD const T& target_of(const values<T, N>& operands) {
  return operands[N - 1 - adaptor_operands<F>];
}

//! `x` as a constant, or zero if it is not finite.
template <class T>
LOSSFOLD_HD T finite_part(const T& x) {
  return is_finite(x) ? lossfold::stop_gradient(x) : T(0);
}

template <class T, int N>
LOSSFOLD_HD values<T, N> finite_part(values<T, N> x) {
  LOSSFOLD_UNROLL
  for (int i = 0; i < N; ++i) x[i] = finite_part(x[i]);
  return x;
}

template <class F>
struct weighted_loss : adaptor<1> {
  F inner;

  template <class T, int N>
  LOSSFOLD_HD auto apply(const values<T, N>& operands) const {
    const T& weight = operands[N - 1];
    auto result = invoke_weighted<N - 1>(inner, operands);
    // Weight zero drops the element, yet the derivative with respect to that weight is still the loss.
    if (weight == 0) result.value = finite_part(result.value);
    if (result.weight != 0 || is_finite(weight)) {
      result = {result.value * weight, result.weight * weight};
    }
    return result;
  }
};

template <class F>
struct masked_loss : adaptor<1> {
  F inner;

  template <class T, int N>
  LOSSFOLD_HD auto apply(const values<T, N>& operands) const {
    return invoke_if<N - 1>(operands[N - 1] != 0, inner, operands);
  }
};

template <class F>
struct nan_ignoring_loss : adaptor<0> {
  F inner;

  template <class T, int N>
  LOSSFOLD_HD auto apply(const values<T, N>& operands) const {
    return invoke_if<N>(!lossfold::isnan(target_of<F>(operands)), inner, operands);
  }
};

template <class F>
struct target_ignoring_loss : adaptor<0> {
  F inner;
  double ignored;

  template <class T, int N>
  LOSSFOLD_HD auto apply(const values<T, N>& operands) const {
    return invoke_if<N>(target_of<F>(operands) != T(ignored), inner, operands);
  }
};

}  // namespace detail

//! `f` times one more operand, the weight. Weight zero drops the element.
template <class F>
detail::weighted_loss<F> weighted(const F& f) {
  return {{}, f};
}

//! `f` where one more operand, the mask, is not zero. `f` is not called elsewhere.
template <class F>
detail::masked_loss<F> masked(const F& f) {
  return {{}, f};
}

//! `f` where its target is not NaN. `f` is not called elsewhere.
template <class F>
detail::nan_ignoring_loss<F> ignore_nan(const F& f) {
  return {{}, f};
}

//! `f` where its target differs from `ignored`, compared in the compute type. `f` is not called elsewhere.
template <class F>
detail::target_ignoring_loss<F> ignore_target(const F& f, double ignored) {
  return {{}, f, ignored};
}

}  // namespace lossfold
