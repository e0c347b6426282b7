//! Routes a public call by the kind of its functor and by where its result goes.
#pragma once

#include <type_traits>

#include <lossfold/detail/call/call.hpp>

namespace lossfold::detail {

//! Base of the executors.
struct executor_base {};

//! Base of losses that are not elementwise. Their private `run` is like `run_call` without the functor.
struct composite_loss {
  template <class Loss, class... Arguments>
  LOSSFOLD_LOCAL static void start(const Loss& loss, const Arguments&... arguments) {
    loss.run(arguments...);
  }
};

//! In place of an output: wait for the result and return it.
struct returned {};

struct any_call {
  template <class F>
  void operator()(const F& /*f*/) const {}
};

//! Options that choose a functor at run time have a member `dispatch(call)`, which calls `call(functor)`.
template <class Options>
using own_dispatch = decltype(std::declval<const Options&>().dispatch(any_call{}));

template <class Reducer, class F, class Signature>
auto returned_value() {
  using number = typename Signature::compute_type;
  if constexpr (std::is_base_of_v<composite_loss, F>) {
    return number{};
  } else {
    using value = result_t<F, number, Signature::arity>;
    using answer = answer_t<decltype(resolve<value>(std::declval<Reducer>(), 0)), value>;
    return std::conditional_t<std::is_floating_point_v<item_t<answer>>, rebind_t<answer, number>, answer>{};
  }
}

template <class F, class Signature>
constexpr bool is_runnable() {
  if constexpr (std::is_base_of_v<composite_loss, F>) {
    return true;
  } else {
    return check_functor<F, Signature>();
  }
}

template <class Executor, class Output, class Reducer, class F, class... Arguments>
LOSSFOLD_LOCAL auto route(const Executor& executor, [[maybe_unused]] const Output& output,
                          const Reducer& reducer, const F& f, const Arguments&... arguments) {
  if constexpr (compiles<own_dispatch, F>) {
    return f.dispatch(
        [&](const auto& chosen) { return route(executor, output, reducer, chosen, arguments...); });
  } else if constexpr (!is_runnable<F, signature<Arguments...>>()) {
    return 0.0F;  // A static_assert has fired; this keeps it the only error.
  } else if constexpr (std::is_same_v<Output, returned>) {
    using result = decltype(returned_value<Reducer, F, signature<Arguments...>>());
    auto context = open_context(executor);
    context.check_can_wait();
    auto* slot = context.template allocate<result>(1);
    route(executor, view(slot, 1), reducer, f, arguments...);
    return context.fetch(slot);
  } else if constexpr (std::is_base_of_v<composite_loss, F>) {
    composite_loss::start(f, executor, output, reducer, arguments...);
  } else {
    run_call(executor, output, reducer, f, arguments...);
  }
}

template <class Executor, class Output, class Reducer, class F, class... Operands>
LOSSFOLD_LOCAL auto dispatch(const Executor& executor, const Output& output, const Reducer& reducer,
                             const F& f, Operands&... operands) {
  static_assert(std::is_base_of_v<executor_base, Executor>,
                "lossfold: the first argument must be a device_executor or a host_executor");
  static_assert(Executor::on_device || !(is_device_vector<Operands> || ...),
                "lossfold: a host_executor cannot read a thrust::device_vector; use a device_executor");
  return route(executor, output, reducer, f, as_argument(operands)...);
}

}  // namespace lossfold::detail
