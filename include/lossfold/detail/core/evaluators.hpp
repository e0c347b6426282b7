//! Evaluators: what a pass does with the user's functor at each element.
#pragma once

#include <lossfold/autodiff/dual.hpp>
#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/core/pass.hpp>

namespace lossfold::detail {

template <class F, class T, int Arity>
struct value_evaluator {
  using functor_type = F;
  using value_type = result_t<F, T, Arity>;
  using loss_indices = loss_operands<F, Arity>;

  template <class Reducer, int N>
  static LOSSFOLD_HD channels<value_type, T, 0> evaluate(const F& f, const Reducer& /*reducer*/,
                                                         const values<T, N>& sources) {
    return {detail::invoke<Arity>(f, sources)};
  }
};

//! The first pass of a chain rule.
template <class F, class T, int Arity, class Rule>
struct summary_evaluator {
  using functor_type = F;
  using value_type = decltype(Rule::observe(result_t<F, T, Arity>{}, values<T, Arity>{}));
  using loss_indices = loss_operands<F, Arity>;

  template <class Reducer, int N>
  static LOSSFOLD_HD channels<value_type, T, 0> evaluate(const F& f, const Reducer& /*reducer*/,
                                                         const values<T, N>& sources) {
    return {Rule::observe(detail::invoke<Arity>(f, sources), sources)};
  }
};

//! A functor's result without its derivatives.
template <class Result>
LOSSFOLD_HD auto primal(const Result& result) {
  return value_of(result);
}

template <class Dual, int N>
LOSSFOLD_HD auto primal(const values<Dual, N>& result) {
  values<typename Dual::value_type, N> plain{};
  LOSSFOLD_UNROLL
  for (int i = 0; i < N; ++i) plain[i] = result[i].value;
  return plain;
}

template <class Value, class Dual>
LOSSFOLD_HD auto primal(const weighted_value<Value, Dual>& result) {
  return weighted_value<decltype(primal(result.value)), typename Dual::value_type>{primal(result.value),
                                                                                   result.weight.value};
}

//! Evaluates `f` on duals, with one direction for each of the operands `Variables`. The sources are the
//! operands, then the gradient scale if `Scaled`, then the rule's summary. The derivatives are every
//! direction's first, then, if `Order` is 2, every direction's second.
template <class F, class T, int Arity, class Rule, bool Scaled, int Order, int... Variables>
struct derivative_evaluator {
  static constexpr int directions = sizeof...(Variables);
  using number = dual<T, directions, Order>;
  using functor_type = F;
  using value_type = decltype(primal(result_t<F, number, Arity>{}));
  using loss_indices = loss_operands<F, Arity>;

  template <class Reducer, int N>
  static LOSSFOLD_HD channels<value_type, T, directions * Order> evaluate(
      const F& f, [[maybe_unused]] const Reducer& reducer, const values<T, N>& sources) {
    values<number, Arity> operands;
    LOSSFOLD_UNROLL
    for (int i = 0; i < Arity; ++i) operands[i] = sources[i];
    int direction = 0;
    ((operands[Variables] = variable<number>(sources[Variables], direction++)), ...);

    const auto result = detail::invoke<Arity>(f, operands);
    number share;
    if constexpr (Rule::summary_size == 0) {
      share = without_weight(result);
    } else {
      share = Rule::linearize(result, sources, &sources[N - Rule::summary_size]);
    }

    T factor = 1;
    if constexpr (cuda::std::is_same_v<Reducer, scaled_sum>) factor = reducer.reciprocal.template as<T>();
    if constexpr (Scaled) factor *= sources[Arity];
    channels<value_type, T, directions * Order> element{primal(result), {}};
    LOSSFOLD_UNROLL
    for (int i = 0; i < directions; ++i) {
      const tangent<T>& derivative = share.tangents[i];
      element.derivatives[i] = derivative.active ? derivative.first * factor : T(0);
      if constexpr (Order == 2) {
        element.derivatives[directions + i] = derivative.active ? derivative.second * factor : T(0);
      }
    }
    return element;
  }
};

}  // namespace lossfold::detail
