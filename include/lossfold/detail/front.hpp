//! The template front: compiles a public call's passes, and describes the call to the driver.
#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include <lossfold/adaptors.hpp>
#include <lossfold/detail/call/describe.hpp>
#include <lossfold/detail/call/driver.hpp>
#include <lossfold/detail/call/executor.hpp>
#include <lossfold/detail/call/line_driver.hpp>
#include <lossfold/detail/call/result.hpp>
#include <lossfold/detail/core/call_types.hpp>
#include <lossfold/detail/parameters/call.hpp>
#include <lossfold/detail/rows/call_types.hpp>
#include <lossfold/detail/rows/driver.hpp>

namespace lossfold::detail {

struct any_call {
  template <class F>
  void operator()(const F& /*f*/) const {}
};

//! Options that choose a functor at run time have a member `dispatch(call)`, which calls `call(functor)`.
template <class Options>
using own_dispatch = decltype(std::declval<const Options&>().dispatch(any_call{}));

template <class Context>
using any_code = decltype(code_for(std::declval<const Context&>(), pass_tag<void, loops::flat>{}));

template <class Types>
inline constexpr summary_format summary_of{Types::rule::summary_size, sizeof(typename Types::number)};

template <loops Loops>
struct elementwise {
  template <class Pass>
  using tag = pass_tag<Pass, Loops>;
};

template <class Signature>
struct with_predictor {
  template <class Pass>
  using tag = predictor_pass_of<Pass, Signature>;
};

template <class Signature, bool OutputIsSegmented>
struct with_segments {
  template <class Pass>
  using tag = segment_pass<Pass, Signature, OutputIsSegmented>;
};

//! `Kind` is one of the three above.
template <class Types, class Result, class Kind, class Backend, class Context>
LOSSFOLD_LOCAL auto compile_passes(const Context& context) {
  const auto* main =
      code_for(context, typename Kind::template tag<typename Types::template main_pass<Backend, Result>>{});
  call_code<std::decay_t<decltype(*main)>> code{main, nullptr, summary_of<Types>};
  if constexpr (Types::rule::summary_size > 0) {
    code.summary =
        code_for(context, typename Kind::template tag<typename Types::template summary_pass<Backend>>{});
  }
  return code;
}

//! A value that is `Reduced` over some axes only needs its scratch reduced; so may any gradient.
template <class Pass, bool Reduced, class Context, class... Gradients>
LOSSFOLD_LOCAL auto compile_row_stage(const Context& context, type_list<Gradients...> /*in order*/) {
  using sink_type = typename Pass::sink_type;
  using of_value = value_scratch<sink_type>;
  using value_tag = pass_tag<typename of_value::type, loops::scratch>;
  const auto* rows = code_for(context, row_pass_tag<Pass>{});
  row_stage<std::decay_t<decltype(*rows)>, std::decay_t<decltype(*code_for(context, value_tag{}))>> stage{
      rows,
      {nullptr,
       code_for(context,
                pass_tag<typename gradient_scratch<sink_type, Gradients>::type, loops::scratch>{})...},
      of_value::planes};
  if constexpr (Reduced) stage.reducers[0] = code_for(context, value_tag{});
  return stage;
}

template <class Types, class Result, bool Reduced, class Backend, class Context>
LOSSFOLD_LOCAL auto compile_row_passes(const Context& context) {
  using main_pass = typename Types::template main_pass<Backend, Result>;
  auto main = compile_row_stage<main_pass, Reduced>(context, typename Types::gradients{});
  decltype(main) summary;
  if constexpr (Types::rule::summary_size > 0) {
    summary =
        compile_row_stage<typename Types::template summary_pass<Backend>, Reduced>(context, type_list<>{});
  }
  return row_call_code{std::move(main), std::move(summary), summary_of<Types>};
}

//! Submits a call with segments again, with the mask of a `segment_pass` after its operands `Is`.
template <class Executor, class Output, class Request, class F, class Arguments, int... Is>
LOSSFOLD_LOCAL auto submit_covered(const Executor& executor, const Output& output, const Request& request,
                                   const F& f, const Arguments& arguments, indices<Is...> /*operands*/) {
  constexpr int arity = sizeof...(Is);
  if constexpr (Arguments::size > arity) {
    return detail::submit<true>(executor, output, request, masked(f), at<Is>(arguments)..., 1.0,
                                at<arity>(arguments));
  } else {
    return detail::submit<true>(executor, output, request, masked(f), at<Is>(arguments)..., 1.0);
  }
}

template <class F, class Call>
constexpr bool is_sound() {
  if constexpr (is_row_loss<innermost_t<F>>) {
    return check_row_functor<F, Call>();
  } else {
    return check_functor<F, Call>();
  }
}

//! Every public call on a loss. `request` is a reducer, `as_mean` or `unreduced`.
template <bool Covered, class Executor, class Output, class Request, class F, class... Operands>
LOSSFOLD_LOCAL auto submit(const Executor& executor, const Output& output, const Request& request, const F& f,
                           Operands&&... operands) {
  static_assert(std::is_base_of_v<executor_base, Executor>,
                "lossfold: the first argument must be a device_executor or a host_executor");
  static_assert(Executor::on_device || !(is_device_vector<std::remove_reference_t<Operands>> || ...),
                "lossfold: a host_executor cannot read a thrust::device_vector; use a device_executor");
  static_assert(!Executor::on_device || std::is_class_v<innermost_t<F>>,
                "lossfold: a GPU cannot call a function by the host's pointer to it; call it from a struct "
                "whose operator() is marked LOSSFOLD_HD");
  using call = signature_of<decltype(as_argument(operands))...>;
  using vectors = positions_of<is_parameters<input_t<decltype(as_argument(operands))>>...>;
  constexpr bool of_rows = is_row_loss<innermost_t<F>>;
  constexpr bool has_predictor = call::predictors::size() > 0;
  constexpr bool segmented = (is_segments<Output> || ... || has_segments<decltype(as_argument(operands))>);
  static_assert(!of_rows || (vectors::size() == 0 && !has_predictor && !segmented),
                "lossfold: parameters, linear and segments need an elementwise loss, not a row loss");
  static_assert(vectors::size() <= 1 && call::predictors::size() + segmented <= 1,
                "lossfold: a call takes one parameters, and either one linear or segments");
  // A fit's sums go into a solver, which magnifies their rounding. So one that is asked for doubles computes
  // in them.
  constexpr bool is_fit = vectors::size() > 0 || has_predictor || segmented;
  constexpr bool widens = is_fit && std::is_void_v<typename adaptors_of<F>::compute_type> &&
                          !call::has_doubles &&
                          (holds_doubles<Output> || ... || holds_doubles<decltype(as_argument(operands))>);

  if constexpr (widens) {
    return detail::submit(executor, output, request, compute<double>(f), operands...);
  } else if constexpr (compiles<own_dispatch, innermost_t<F>>) {
    return innermost(f).dispatch([&](const auto& chosen) {
      return detail::submit(executor, output, request, with_innermost(f, chosen), operands...);
    });
  } else if constexpr (vectors::size() > 0) {
    return submit_with_parameters<greatest(vectors{})>(
        executor, output, request, f, tuple_of(as_argument(operands)...), make_indices<call::arity>{});
  } else if constexpr (segmented && !Covered) {
    return submit_covered(executor, output, request, f, tuple_of(as_argument(operands)...),
                          make_indices<call::arity>{});
  } else if constexpr (!is_sound<F, call>()) {
    return 0.0F;  // A static_assert has fired; this keeps it the only error.
  } else {
    using types = typename types_of<F, Request, call>::type;
    auto context = open_context(executor);
    static_assert(compiles<any_code, decltype(context)>,
                  "lossfold: for a device_executor, include <lossfold/lossfold.cuh> and compile with nvcc");
    const auto result = place_result<typename types::answer, typename types::number>(context, output);
    using result_view = std::remove_const_t<decltype(result)>;

    constexpr reduction kind = std::is_same_v<Request, unreduced> ? reduction::none
                               : std::is_same_v<Request, as_mean> && !is_weighted<typename types::value>
                                   ? reduction::mean_by_count
                                   : reduction::any;
    const auto reducer = resolve<typename types::value>(request);
    const auto rule = types::make_rule(reducer);
    call_description described{describe_arrays(result, as_argument(operands)...), kind, std::addressof(f),
                               std::addressof(reducer), &rule};

    using destination = typename result_view::element_type*;
    using backend = typename Executor::backend_type;
    if constexpr (of_rows) {
      constexpr bool reduced = !std::is_same_v<Output, returned> && kind != reduction::none;
      run_row_call(context, std::move(described), innermost(f).axis,
                   compile_row_passes<types, destination, reduced, backend>(context));
    } else if constexpr (has_predictor) {
      run_predictor_call(context, std::move(described),
                         compile_passes<types, destination, with_predictor<call>, backend>(context));
    } else if constexpr (segmented) {
      run_segment_call(
          context, std::move(described),
          compile_passes<types, destination, with_segments<call, is_segments<Output>>, backend>(context));
    } else {
      constexpr bool flat =
          is_flat_view<result_view> && (argument_traits<decltype(as_argument(operands))>::flat && ...);
      run_call(context, std::move(described),
               compile_passes<types, destination, elementwise<flat ? loops::flat : loops::shaped>, backend>(
                   context));
    }
    if constexpr (std::is_same_v<Output, returned>) return context.fetch(result.data);
  }
}

}  // namespace lossfold::detail
