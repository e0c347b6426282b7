//! Rewrites a call with `parameters` as a plain call, on a functor that holds their address.
#pragma once

#include <type_traits>

#include <lossfold/detail/call/describe.hpp>
#include <lossfold/detail/call/driver.hpp>
#include <lossfold/detail/call/submit.hpp>
#include <lossfold/detail/core/call_types.hpp>
#include <lossfold/detail/parameters/bound_functor.hpp>
#include <lossfold/detail/plan/coefficients.hpp>

namespace lossfold::detail {

inline constexpr int most_hessian_parameters = 16;

//! Checks the `count` parameters at `position`, and their derivatives. The rewritten call checks the rest.
inline coefficient_outputs check_parameter_call(const call_arrays& call, int position, int count) {
  check_layouts(call);
  const layout& parameters = call.inputs[position];
  check_length(parameters, count, "parameters", "parameters");
  if (call.outputs.size() == 1 || call.outputs[1].name.operand != position + 1) {
    for (const layout& output : call.outputs) refuse_overlap(output, parameters);
    return {};
  }
  for (const layout* one :
       {call.outputs.data(), call.inputs.size() > call.arity ? &call.inputs.back() : nullptr}) {
    if (one != nullptr && (element_count(one->shape) != 1 || one->per_segment))
      reject(one->name, " has shape ", one->shape, ", but derivatives by parameters need one number there");
  }
  check_overlaps(call, role::total);
  return check_coefficient_outputs(call, position, count, "parameters");
}

//! Replaces `parameters` by a view of its first element. So the other operands keep their positions, and the
//! parameters' type still affects the compute type.
template <class Argument>
auto without_parameters(const Argument& argument) {
  if constexpr (is_parameters<input_t<Argument>>) {
    return view(input_of(argument).whole.data, 1);
  } else {
    return argument;
  }
}

//! Submits a call whose argument `Position` is `parameters`. `Is` leaves out the gradient scale.
template <int Position, class Executor, class Output, class Request, class F, int... All, class... Arguments,
          int... Is>
LOSSFOLD_LOCAL auto submit_with_parameters(const Executor& executor, const Output& output,
                                           [[maybe_unused]] const Request& request, const F& f,
                                           const indexed_tuple<indices<All...>, Arguments...>& arguments,
                                           indices<Is...> /*operands*/) {
  using call = signature_of<Arguments...>;
  using argument = typename call::template argument<Position>;
  const auto& vector = input_of(at<Position>(arguments));
  constexpr int count = std::decay_t<decltype(vector)>::count;
  using bound = with_parameters<innermost_t<F>, typename argument::element, count, Position, argument::order>;
  const auto loss =
      with_innermost(f, bound{innermost(f), vector.whole.data, stride_of(layout_of(vector, {}))});

  if constexpr (argument::order == 0) {
    if constexpr (std::is_same_v<Output, returned>) {
      check_parameter_call(describe_arrays(no_output<float>{}, at<All>(arguments)...), Position, count);
    } else {
      check_parameter_call(describe_arrays(output, at<All>(arguments)...), Position, count);
    }
    return detail::submit(executor, output, request, loss, without_parameters(at<All>(arguments))...);
  } else {
    constexpr bool is_partial = std::is_same_v<Request, reducer::partial>;
    static_assert(is_linear<Request> || std::is_same_v<Request, as_mean>,
                  "lossfold: derivatives by parameters need a sum or a mean");
    static_assert(
        call::directions == 1,
        "lossfold: a call with derivatives by parameters has no others; make that operand a parameter, or "
        "ask in a second call");
    static_assert(argument::order < 2 || count <= most_hessian_parameters,
                  "lossfold: with_full_hessian takes at most 16 parameters; use with_grad");
    auto context = open_context(executor);
    const auto result =
        place_result<std::conditional_t<is_partial, partial, double>, compute_t<F, call>>(context, output);
    const call_arrays arrays = describe_arrays(result, at<All>(arguments)...);
    const coefficient_outputs derivatives = check_parameter_call(arrays, Position, count);
    check_reachable(context, arrays);

    // Sum the loss, its derivatives and the weight into scratch. The sum and the mean share this kernel.
    auto* const sums = context.template allocate<weighted_summation::state<values<double, bound::terms>>>(1);
    detail::submit(executor, view(sums, 1), weighted_summation{}, loss,
                   without_parameters(at<Is>(arguments))...);

    // Scale each sum, divide it for a mean, and write it to its output.
    using result_type = typename std::remove_const_t<decltype(result)>::element_type;
    using scale =
        std::conditional_t<call::scaled,
                           source_t<typename call::template argument<sizeof...(All) - 1>, double>, double>;
    static_assert(!is_iterated<scale>,
                  "lossfold: with parameters, grad_scale takes a number or an array, not an iterator");
    const parameter_writer<argument, count, bound::terms, result_type, scale> writer{
        sums, std::is_same_v<Request, as_mean>,
        static_cast<result_type*>(const_cast<void*>(arrays.outputs[0].data)), derivatives,
        port_of(call::scaled ? arrays.inputs.back() : layout_of(1.0, {}), role::skip, true)};
    for_each_item(executor, bound::terms, 1, writer);
    if constexpr (std::is_same_v<Output, returned>) return context.fetch(result.data);
  }
}

}  // namespace lossfold::detail
