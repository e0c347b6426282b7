//! From a public call to its passes: checks the arguments, picks the step, and hands passes to the executor.
//!
//! `open_context(executor)` gives the executor's side of one call: `check_reachable(layout)`,
//! `allocate<T>(count)` for scratch that lasts as long as the context, `run<Flat>(pass, loop_nest)`,
//! `check_can_wait()` and `fetch(pointer)`.
#pragma once

#include <type_traits>

#include <lossfold/detail/core/chain_rule.hpp>
#include <lossfold/detail/core/evaluators.hpp>
#include <lossfold/detail/core/signature.hpp>
#include <lossfold/detail/plan/loop_nest.hpp>
#include <lossfold/detail/plan/schedule.hpp>

namespace lossfold::detail {

//! Stand-ins for a reducer, resolved once the functor's result and the shapes are known.
struct as_mean {};
struct unreduced {};

template <class Value, class Reducer>
auto resolve(const Reducer& reducer, [[maybe_unused]] index_t elements_per_output) {
  if constexpr (std::is_same_v<Reducer, as_mean> && is_weighted<Value>) {
    return weighted_mean{};
  } else if constexpr (std::is_same_v<Reducer, as_mean>) {
    return scaled_sum{{}, static_cast<double>(elements_per_output)};
  } else if constexpr (std::is_same_v<Reducer, unreduced>) {
    return scaled_sum{};
  } else {
    static_assert(is_reducer<Reducer, unweighted_t<Value>>,
                  "lossfold: a reducer needs the const members identity() and combine(a, b)");
    return reducer;
  }
}

//! In place of the output of a call that is wanted for its derivatives alone.
template <class T>
struct no_output {
  using element_type = T;
  T* data;
  dims shape;
};

template <class T>
layout layout_of(const no_output<T>& output, label name) {
  return {name, nullptr, 0, 1, output.shape, output.shape};
}

//! An output of `N` numbers for each element, in `N` row-major arrays of the context's scratch.
template <class T, int N>
struct planar_output {
  using element_type = values<T, N>;
  planes<T> data;
  dims shape;

  template <class Context>
  static planar_output allocate(Context& context, const dims& shape) {
    const index_t pitch = element_count(shape);
    return {{context.template allocate<T>(pitch * N), pitch}, shape};
  }

  [[nodiscard]] strided_view<const T> plane(int i) const {
    return view<const T>(data.data + i * data.pitch, shape);
  }
};

template <class T, int N>
layout layout_of(const planar_output<T, N>& output, label name) {
  return layout_of(output.plane(0), name);
}

template <class Signature, class Output, class... Arguments>
call_arrays describe_call(const Output& output, const Arguments&... arguments) {
  call_arrays call;
  call.arity = Signature::arity;
  call.inputs.reserve(sizeof...(Arguments));
  call.outputs.resize(1 + Signature::directions * Signature::order);
  call.outputs[0] = layout_of(output, {"the output"});
  int operand = 0;
  [[maybe_unused]] int channel = 0;
  const auto describe = [&](const auto& argument) {
    using type = std::decay_t<decltype(argument)>;
    const label name = is_gradient_scale<type> ? label{"the gradient scale"} : label{"operand", ++operand};
    call.inputs.push_back(layout_of(input_of(argument), name));
    if constexpr (derivative_order<type> > 0) {
      call.outputs[++channel] = layout_of(argument.gradient, {"the gradient of operand", operand});
    }
    if constexpr (derivative_order<type> == 2) {
      call.outputs[Signature::directions + channel] =
          layout_of(argument.hessian, {"the Hessian of operand", operand});
    }
  };
  (describe(arguments), ...);
  return call;
}

template <class Context>
void check_reachable(const Context& context, const call_arrays& call) {
  for (const auto* arrays : {&call.inputs, &call.outputs}) {
    for (const layout& array : *arrays) {
      if (array.has_elements()) context.check_reachable(array);
    }
  }
}

template <class T, class Input>
auto source_of(const Input& input) {
  if constexpr (is_view<Input>) {
    return static_cast<const typename Input::element_type*>(input.data);
  } else {
    return static_cast<T>(input);
  }
}

//! One checked call, ready to run. `Flat` says that no kernel but the flat one can be needed.
template <bool Flat, class Context>
struct call_runner {
  Context& context;
  call_arrays arrays;
  dims space;
  std::vector<scheduled_pass> passes;

  template <class Step, class Sources, class Reducer, class Destinations>
  LOSSFOLD_LOCAL void run(const Step& step, const Sources& sources, const Reducer& reducer,
                          const Destinations& destinations) const {
    using sink_type = sink<Reducer, typename Step::value_type, typename Step::compute_type, Destinations>;
    pass<Step, Sources, sink_type> work{step, sources, {reducer, destinations, {}}};
    for (const scheduled_pass& scheduled : passes) {
      std::copy(scheduled.roles.begin(), scheduled.roles.end(), work.sink.roles);
      if (std::count(scheduled.roles.begin(), scheduled.roles.end(), role::skip) == sink_type::channel_count)
        continue;
      context.template run<Flat>(work, make_loop_nest(arrays, space, scheduled));
    }
  }

  //! Runs a chain rule's first pass, and appends the planes of its summary to this call's inputs.
  template <class Step, class Sources, class Rule>
  LOSSFOLD_LOCAL auto summarize(const Step& step, const Sources& sources, const Rule& rule) {
    const auto summary = planar_output<typename Step::compute_type, Rule::summary_size>::allocate(
        context, arrays.outputs[0].shape);
    call_runner first{context, {{layout_of(summary, {})}, arrays.inputs, arrays.arity}, space, {}};
    first.passes = schedule(first.arrays, space);
    first.run(step, sources, rule, tuple_of(summary.data));
    for (int i = 0; i < Rule::summary_size; ++i) arrays.inputs.push_back(layout_of(summary.plane(i), {}));
    return summary.data;
  }
};

template <class Signature, class Runner, class Rule, class Reducer, class F, class Result, int... Is,
          class... Arguments, int... Variables, int... Planes>
LOSSFOLD_LOCAL void run_derivatives(Runner& runner, [[maybe_unused]] const Rule& rule, const Reducer& reducer,
                                    const F& f, Result* result,
                                    const indexed_tuple<indices<Is...>, Arguments...>& arguments,
                                    indices<Variables...> /*variables*/, indices<Planes...> /*planes*/) {
  using number = typename Signature::compute_type;
  static_assert(Signature::order <= Rule::max_order,
                "lossfold: with_hessian needs a sum, or a mean whose weights are not differentiated");

  [[maybe_unused]] planes<number> summary{};
  if constexpr (Rule::summary_size > 0) {
    summary = runner.summarize(summary_step<F, number, Signature::arity, Rule>{f},
                               tuple_of(source_of<number>(input_of(at<Is>(arguments)))...), rule);
  }
  derivative_step<F, number, Signature::arity, Rule, Signature::scaled, Signature::order, Variables...> step{
      f, 1};
  if constexpr (std::is_same_v<Reducer, scaled_sum>) step.scale = static_cast<number>(reducer.reciprocal);
  const auto sources = tuple_of(source_of<number>(input_of(at<Is>(arguments)))...,
                                static_cast<const number*>(summary.data + Planes * summary.pitch)...);
  if constexpr (Signature::order == 1) {
    runner.run(step, sources, reducer, tuple_of(result, at<Variables>(arguments).gradient.data...));
  } else {
    runner.run(step, sources, reducer,
               tuple_of(result, at<Variables>(arguments).gradient.data...,
                        at<Variables>(arguments).hessian.data...));
  }
}

//! Runs an elementwise functor into `output`. Nothing is written before every check has passed.
template <class Executor, class Output, class Reducer, class F, class... Arguments>
LOSSFOLD_LOCAL void run_call(const Executor& executor, const Output& output, const Reducer& requested,
                             const F& f, const Arguments&... arguments) {
  using call = signature<Arguments...>;
  using number = typename call::compute_type;
  using value = result_t<F, number, call::arity>;

  call_arrays arrays = describe_call<call>(output, arguments...);
  const dims space = check_call(arrays);
  const dims shape = arrays.outputs[0].shape;
  if (std::is_same_v<Reducer, unreduced> && reduced_axes(shape, space) != 0) {
    reject("the output has shape ", shape, ", but transform_into needs the operands' shape, ", space);
  }
  auto passes = schedule(arrays, space);
  auto context = open_context(executor);
  check_reachable(context, arrays);

  const auto reducer = resolve<value>(requested, reduced_count(shape, space));
  static_assert(can_hold<typename Output::element_type, answer_t<std::decay_t<decltype(reducer)>, value>>,
                "lossfold: the output's element type cannot hold the result; a number needs float, double, "
                "__half or __nv_bfloat16");
  constexpr bool flat = call::flat && is_flat_view<Output>;
  call_runner<flat, decltype(context)> runner{context, std::move(arrays), space, std::move(passes)};
  if constexpr (call::directions == 0) {
    runner.run(value_step<F, number, call::arity>{f}, tuple_of(source_of<number>(arguments)...), reducer,
               tuple_of(output.data));
  } else {
    constexpr bool free_weights = call::last_variable >= call::arity - adaptor_operands<F>;
    const auto rule = chain_rule_for<number, value, call::arity, free_weights>(reducer);
    run_derivatives<call>(runner, rule, reducer, f, output.data, tuple_of(arguments...),
                          typename call::variables{}, make_indices<decltype(rule)::summary_size>{});
  }
}

}  // namespace lossfold::detail
