//! Derives the types of a row loss's passes from the types of the call, like core/call_types.hpp.
#pragma once

#include <lossfold/detail/core/call_types.hpp>
#include <lossfold/detail/rows/evaluator.hpp>
#include <lossfold/detail/rows/pass.hpp>

namespace lossfold::detail {

//! A `signature`, with its operands sorted into rows, short rows and numbers. A `per_row` array counts as a
//! number, and a variable is an operand with a derivative.
template <class F, class Signature, class = make_indices<Signature::arity>>
struct row_signature;

template <class F, class Signature, int... Is>
struct row_signature<F, Signature, indices<Is...>> : Signature {
  template <int I>
  using operand = typename Signature::template argument<I>;
  using compute_type = compute_t<F, Signature>;

  static constexpr operand_mask rows = mask_of<positions_of<operand<Is>::is_row...>>;
  static constexpr operand_mask short_rows = mask_of<positions_of<operand<Is>::is_short...>>;
  template <int I>
  static constexpr bool is_number = !operand<I>::is_row && !operand<I>::is_short;

  using row_variables = positions_of<(operand<Is>::order > 0 && operand<Is>::is_row)...>;
  using short_variables = positions_of<(operand<Is>::order > 0 && operand<Is>::is_short)...>;
  using array_variables =
      positions_of<(operand<Is>::order > 0 && !is_number<Is>)...>;  //!< Both of the above.
  using number_variables = positions_of<(operand<Is>::order > 0 && is_number<Is>)...>;
  using operands = tuple<stl::conditional_t<stl::is_integral_v<typename operand<Is>::number> &&
                                                is_number<Is> && operand<Is>::order == 0,
                                            typename operand<Is>::number, compute_type>...>;
  //! The operands that `gather` can take as indices.
  using index_operands = positions_of<(operand<Is>::is_short && is_index<typename operand<Is>::number>)...>;

  static constexpr int own = Signature::arity - adaptor_operands<F>;  //!< The loss's own operands.
  static constexpr bool has_free_weights = Signature::last_variable >= own;

  static_assert(own > 0 && rows != 0,
                "lossfold: a row loss needs at least one array that is not per_row or short_rows");
  static_assert(own <= 0 ||
                    (rows | short_rows) >> (own > 0 ? own - int{adaptors_of<F>::reads_target} : 0) == 0,
                "lossfold: adaptors drop or weight whole rows, so a weight, a mask, or a target that one "
                "inspects must be lossfold::per_row(array)");
  static_assert(Signature::order < 2, "lossfold: a row loss has no Hessian; use with_grad");
};

//! Whether the row loss `F` can be called as `Signature` needs. If not, a static_assert says what to change.
template <class F, class Signature, class Call = row_signature<F, Signature>>
LOSSFOLD_HD constexpr bool check_row_functor() {
  using run = row_run<F, Call, row_job::value, false>;
  return run::template check<
      typename run::template context<no_access<typename Call::compute_type, Call::arity>>>();
}

//! The same for any functor, of rows or of elements.
template <class F, class Signature>
LOSSFOLD_HD constexpr bool is_sound() {
  if constexpr (is_row_loss<innermost_t<F>>) {
    return check_row_functor<F, Signature>();
  } else {
    return check_functor<F, Signature>();
  }
}

//! The elementwise pass that reduces what a pass over rows left in scratch. Sums stay in double.
template <class Backend, class Reducer, class Value, class Result>
struct scratch_pass {
  using layout = value_planes<Reducer, Value>;
  static constexpr int planes = layout::count;
  using number = stl::conditional_t<layout::is_sum || stl::is_base_of_v<weighted_summation, Reducer>, double,
                                    item_t<unweighted_t<Value>>>;
  using evaluator = value_evaluator<from_scratch<rebind_t<unweighted_t<Value>, number>>, number,
                                    typename extended<type_list<>, number, planes>::type::as_tuple>;
  using type = pass<evaluator, typename extended<type_list<>, const double*, planes>::type,
                    sink<Backend, Reducer, typename evaluator::value_type, number, type_list<Result>>>;
};

template <class Sink>
using value_scratch =
    scratch_pass<typename Sink::backend_type, typename Sink::reducer_type, decltype(Sink::element::value),
                 typename Sink::destination_types::template item<0>>;

template <class Sink, class Gradient>
using gradient_scratch = scratch_pass<typename Sink::backend_type, scaled_sum, double, Gradient*>;

template <class F, class Request, class Signature, class Call = row_signature<F, Signature>,
          class = typename Call::row_variables, class = typename Call::number_variables,
          class = make_indices<Signature::arity + Signature::scaled>>
struct row_call_types;

//! The counterpart of `call_types`. `Rows` and `Numbers` are the operands of each kind that have derivatives.
template <class F, class Request, class Signature, class Call, int... Rows, int... Numbers, int... Is>
struct row_call_types<F, Request, Signature, Call, indices<Rows...>, indices<Numbers...>, indices<Is...>> {
  using call = Call;
  using number = typename Call::compute_type;
  static constexpr bool divides =
      stl::is_same_v<Request, as_mean> || stl::is_base_of_v<weighted_summation, Request>;
  using value = row_result_t<F, Call, divides>;
  using reducer = decltype(resolve<value>(stl::declval<Request>()));
  using answer = answer_t<reducer, value>;

  //! Whether the weights are differentiated. A loss's `mean_weight` may depend on any operand but the first.
  static constexpr bool has_free_weights =
      Call::has_free_weights ||
      (Call::last_variable > 0 &&
       row_run<F, Call, row_job::value, divides>::template has_mean_weight<typename row_run<
           F, Call, row_job::value, divides>::template context<no_access<number, Call::arity>>>);

  static constexpr auto make_rule([[maybe_unused]] const reducer& chosen) {
    if constexpr (Call::directions == 0) {
      return linear_rule{};
    } else {
      static_assert(!stl::is_same_v<Request, lossfold::reducer::min> &&
                        !stl::is_same_v<Request, lossfold::reducer::max>,
                    "lossfold: a row loss has no gradient under reducer::min or reducer::max");
      return chain_rule_for<number, value, 1, has_free_weights>(chosen);
    }
  }
  using rule = decltype(make_rule(stl::declval<reducer>()));

 private:
  template <int I>
  using argument = typename Signature::template argument<I>;
  template <int... Variables>
  static type_list<typename argument<Variables>::gradient...> gradients_of(
      indices<Variables...> /*in order*/);
  template <int... Variables>
  static type_list<typename argument<Variables>::gradient*...> pointers_to(
      indices<Variables...> /*in order*/);
  using sources = type_list<source_t<argument<Is>, arrives_as<Is, typename Call::operands, number>>...>;
  using evaluator = stl::conditional_t<Call::directions == 0,
                                       row_evaluator<F, Call, row_job::value, divides, observes_result>,
                                       row_evaluator<F, Call, row_job::derivatives, divides, rule>>;
  static constexpr row_job summary_job =
      stl::is_same_v<rule, fixed_weights_rule<is_scaled<value>>> ? row_job::weight : row_job::value;

 public:
  using gradients = decltype(gradients_of(typename Signature::variables{}));

  template <class Backend, class Result>
  using main_pass = row_pass<
      evaluator, typename extended<sources, const number*, rule::summary_size>::type,
      sink<Backend, reducer, value, number, type_list<Result, typename argument<Numbers>::gradient*...>>,
      type_list<typename argument<Rows>::gradient*...>,
      decltype(pointers_to(typename Call::short_variables{}))>;

  template <class Backend, class Evaluator = row_evaluator<F, Call, summary_job, divides, rule>>
  using summary_pass =
      row_pass<Evaluator, sources,
               sink<Backend, rule, typename Evaluator::value_type, number, type_list<planes<number>>>,
               type_list<>>;
};

//! `row_call_types` if `F` is a row loss, and otherwise `call_types`.
template <class F, class Request, class Call, bool = is_row_loss<innermost_t<F>>>
struct types_of {
  using type = call_types<F, Request, Call>;
};
template <class F, class Request, class Call>
struct types_of<F, Request, Call, true> {
  using type = row_call_types<F, Request, Call>;
};

}  // namespace lossfold::detail
