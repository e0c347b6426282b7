//! The template front: compiles a public call's passes, and describes the call to the driver.
#pragma once

#include <memory>
#include <type_traits>

#include <lossfold/detail/call/describe.hpp>
#include <lossfold/detail/call/driver.hpp>
#include <lossfold/detail/call/executor.hpp>
#include <lossfold/detail/core/call_types.hpp>

namespace lossfold::detail {

//! In place of an output: wait for the result and return it.
struct returned {};

struct any_call {
  template <class F>
  void operator()(const F& /*f*/) const {}
};

//! Options that choose a functor at run time have a member `dispatch(call)`, which calls `call(functor)`.
template <class Options>
using own_dispatch = decltype(std::declval<const Options&>().dispatch(any_call{}));

//! Where the value goes: the caller's array, or scratch from which a `Result` is then fetched.
template <class Result, class Context, class Output>
auto place_result([[maybe_unused]] Context& context, [[maybe_unused]] const Output& output) {
  if constexpr (std::is_same_v<Output, returned>) {
    context.check_can_wait();
    return view(context.template allocate<Result>(1), 1);
  } else {
    return output;
  }
}

template <class Types, class Result, bool Flat, class Backend, class Context>
LOSSFOLD_LOCAL auto compile_passes(const Context& context) {
  const auto* main = code_for(context, pass_tag<typename Types::template main_pass<Backend, Result>, Flat>{});
  call_code<std::decay_t<decltype(*main)>> code{main, nullptr, Types::rule::summary_size,
                                                sizeof(typename Types::number)};
  if constexpr (Types::rule::summary_size > 0) {
    code.summary = code_for(context, pass_tag<typename Types::template summary_pass<Backend>, Flat>{});
  }
  return code;
}

//! Losses that are not elementwise specialise this with a `run` that is like `submit`.
template <class F>
struct composite_call : std::false_type {};

//! Every public call on a loss. `request` is a reducer, `as_mean` or `unreduced`.
template <class Executor, class Output, class Request, class F, class... Operands>
LOSSFOLD_LOCAL auto submit(const Executor& executor, const Output& output, const Request& request, const F& f,
                           Operands&&... operands) {
  static_assert(std::is_base_of_v<executor_base, Executor>,
                "lossfold: the first argument must be a device_executor or a host_executor");
  static_assert(Executor::on_device || !(is_device_vector<std::remove_reference_t<Operands>> || ...),
                "lossfold: a host_executor cannot read a thrust::device_vector; use a device_executor");
  using call = signature_of<decltype(as_argument(operands))...>;

  if constexpr (compiles<own_dispatch, innermost_t<F>>) {
    return innermost(f).dispatch([&](const auto& chosen) {
      return detail::submit(executor, output, request, with_innermost(f, chosen), operands...);
    });
  } else if constexpr (composite_call<F>::value) {
    return composite_call<F>::run(executor, output, request, f, as_argument(operands)...);
  } else if constexpr (!check_functor<F, call>()) {
    return 0.0F;  // A static_assert has fired; this keeps it the only error.
  } else {
    using types = call_types<F, Request, call>;
    using answer = typename types::answer;
    auto context = open_context(executor);
    const auto result =
        place_result<std::conditional_t<std::is_floating_point_v<item_t<answer>>,
                                        rebind_t<answer, typename types::number>, answer>>(context, output);
    using result_view = std::remove_const_t<decltype(result)>;
    static_assert(can_hold<typename result_view::element_type, answer>,
                  "lossfold: the output's element type cannot hold the result; a number needs float, double, "
                  "__half or __nv_bfloat16");

    constexpr bool flat =
        is_flat_view<result_view> && (argument_traits<decltype(as_argument(operands))>::flat && ...);
    constexpr reduction kind = std::is_same_v<Request, unreduced> ? reduction::none
                               : std::is_same_v<Request, as_mean> && !is_weighted<typename types::value>
                                   ? reduction::mean_by_count
                                   : reduction::any;
    const auto reducer = resolve<typename types::value>(request);
    const auto rule = types::make_rule(reducer);
    run_call(
        context,
        {describe_arrays(result, as_argument(operands)...), kind, std::addressof(f), std::addressof(reducer),
         &rule},
        compile_passes<types, destination_t<result_view>, flat, typename Executor::backend_type>(context));
    if constexpr (std::is_same_v<Output, returned>) return context.fetch(result.data);
  }
}

}  // namespace lossfold::detail
