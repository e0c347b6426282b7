//! Derives the types of an elementwise call's passes from the types of its arguments. The front and the
//! programs that use NVRTC both name their kernels through it. `linear` and `segments` wrap the same passes.
#pragma once

#include <lossfold/detail/core/evaluators.hpp>
#include <lossfold/detail/core/signature.hpp>

namespace lossfold::detail {

//! Placeholders for the reducer of a mean and of a transform, which depends on the functor's result.
struct as_mean {};
struct unreduced {};

//! The reducer that `request` stands for, given that the functor returns a `Value`.
LOSSFOLD_CALLS_EITHER_SIDE
template <class Value, class Request>
LOSSFOLD_HD constexpr auto resolve([[maybe_unused]] const Request& request) {
  if constexpr (stl::is_same_v<Request, as_mean> && is_weighted<Value>) {
    return weighted_mean{};
  } else if constexpr (stl::is_same_v<Request, as_mean> || stl::is_same_v<Request, unreduced>) {
    return scaled_sum{};
  } else if constexpr (needs_each_result<Request, unweighted_t<Value>>()) {
    return each_result<Request, item_count<unweighted_t<Value>>>{
        resolve<item_t<unweighted_t<Value>>>(request)};
  } else {
    static_assert(is_reducer<Request, Value>(),
                  "lossfold: a reducer needs the const members identity() and combine(a, b)");
    return user::copy(request);
  }
}

//! The type of a pass's source, for an argument that reaches the evaluator as a `T`: a pointer, `iterated`,
//! or a number.
template <class Argument, class T>
using source_t = stl::conditional_t<
    is_predictor<typename Argument::element>, const T*,
    stl::conditional_t<is_iterated<typename Argument::element>, typename Argument::element,
                       stl::conditional_t<Argument::is_array, const typename Argument::number*, T>>>;

//! `F` is the functor with its adaptors, and `Request` a reducer or a placeholder for one.
template <class F, class Request, class Signature, class = typename Signature::variables,
          class = make_indices<Signature::arity + Signature::scaled>>
struct call_types;

template <class F, class Request, class... Arguments, int... Variables, int... Is>
struct call_types<F, Request, signature<Arguments...>, indices<Variables...>, indices<Is...>> {
  using call = signature<Arguments...>;
  using number = compute_t<F, call>;
  using operands = operands_t<F, call>;
  using value = result_t<F, number, call::arity, operands>;
  using reducer = decltype(resolve<value>(stl::declval<Request>()));
  using answer = answer_t<reducer, value>;

  static LOSSFOLD_HD constexpr auto make_rule([[maybe_unused]] const reducer& chosen) {
    if constexpr (call::directions == 0) {
      return linear_rule{};
    } else {
      constexpr bool free_weights = call::last_variable >= call::arity - adaptor_operands<F>;
      return chain_rule_for<number, value, item_count<operand_key<number, operands>>, free_weights>(chosen);
    }
  }
  using rule = decltype(make_rule(stl::declval<reducer>()));
  static_assert(call::order <= rule::max_order,
                "lossfold: with_hessian needs a sum, or a mean whose weights are not differentiated");

 private:
  using sources = type_list<source_t<Arguments, arrives_as<Is, operands, number>>...>;

  template <class Result>
  using destinations =
      stl::conditional_t<call::order == 2,
                         type_list<Result, typename call::template argument<Variables>::gradient*...,
                                   typename call::template argument<Variables>::hessian*...>,
                         type_list<Result, typename call::template argument<Variables>::gradient*...>>;

  using evaluator = stl::conditional_t<
      call::directions == 0, value_evaluator<F, number, operands>,
      derivative_evaluator<F, number, operands, rule, call::scaled, call::order, Variables...>>;

 public:
  //! Writes the value and the derivatives. `Result` is the value's destination: a pointer, or `planes`.
  template <class Backend, class Result>
  using main_pass =
      pass<evaluator, typename extended<sources, const number*, rule::summary_size>::type,
           sink<Backend, reducer, typename evaluator::value_type, number, destinations<Result>>>;

  //! Runs first if the rule has a summary. The main pass then reads the summary as its last sources.
  template <class Backend, class Evaluator = summary_evaluator<F, number, operands, rule>>
  using summary_pass =
      pass<Evaluator, sources,
           sink<Backend, rule, typename Evaluator::value_type, number, type_list<planes<number>>>>;
};

}  // namespace lossfold::detail
