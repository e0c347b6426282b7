//! The front: the templates between a public call and the driver (call/driver.hpp). It rejects the misuse
//! that types reveal, picks the call's feature, compiles its passes, and erases the types of its arguments.
#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include <lossfold/detail/call/executor.hpp>
#include <lossfold/detail/call/iterators.hpp>
#include <lossfold/detail/linear/call.hpp>
#include <lossfold/detail/parameters/call.hpp>
#include <lossfold/detail/rows/call.hpp>
#include <lossfold/detail/segments/call.hpp>

namespace lossfold::detail {

//! Accepts any functor. It serves only to detect `dispatch`.
struct any_call {
  template <class F>
  void operator()(const F& /*f*/) const {}
};

//! A loss that chooses its functor at run time has a member `dispatch(call)`, which calls `call(functor)`.
template <class Options>
using own_dispatch = decltype(std::declval<const Options&>().dispatch(any_call{}));

//! Well-formed if the executor's `code_for` is declared. For a GPU that takes a .cuh header.
template <class Context>
using any_code = decltype(code_for(std::declval<const Context&>(), pass_tag<void, loops::flat>{}));

//! Compiles a call's stages for the context's executor. `Types` is a `call_types` or a `row_call_types`, and
//! `Result` points to the value's output. Each feature's call.hpp has a `Compiler`, with:
//! - `checked_call`: the feature's checked call (call/driver.hpp).
//! - `compile<Types, Pass>(context)`: the code of the stage that runs `Pass`.
template <class Compiler, class Types, class Result, class Backend, class Context>
LOSSFOLD_LOCAL auto compile_passes(const Context& context) {
  auto main = Compiler::template compile<Types, typename Types::template main_pass<Backend, Result>>(context);
  call_code<typename Compiler::checked_call, decltype(main)> code{
      std::move(main), {}, {Types::rule::summary_size, sizeof(typename Types::number)}};
  if constexpr (Types::rule::summary_size > 0)
    code.summary = Compiler::template compile<Types, typename Types::template summary_pass<Backend>>(context);
  return code;
}

//! Implements every public call on a loss. `output` is a view or `returned`, and `request` is a reducer,
//! `as_mean` or `unreduced`. `HasSegmentMask` is true once a call with `segments` has been given its mask.
template <bool HasSegmentMask, class Executor, class Output, class Request, class F, class... Operands>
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
  constexpr bool has_heads = (is_head<decltype(as_argument(operands))> || ...);
  constexpr bool is_fit = vectors::size() > 0 || has_predictor || segmented;
  static_assert(!of_rows || !is_fit,
                "lossfold: parameters, linear and segments need an elementwise loss, not a row loss; for a "
                "matrix of weights, write linear(products, hidden, weight)");
  static_assert(!has_heads || !is_fit,
                "lossfold: a call with a head takes no parameters, no segments, and no linear of a vector");
  static_assert(vectors::size() <= 1 && call::predictors::size() + segmented <= 1,
                "lossfold: a call takes one parameters, and either one linear or segments");
  // A solver magnifies the rounding errors of a fit's sums. So a fit that writes doubles computes in them.
  constexpr bool widens = is_fit && std::is_void_v<typename adaptors_of<F>::compute_type> &&
                          !call::has_doubles &&
                          (holds_doubles<Output> || ... || holds_doubles<decltype(as_argument(operands))>);

  constexpr bool has_iterators = (has_iterator<decltype(as_argument(operands))> || ...);

  // The first six cases rewrite the call, and submit it again.
  if constexpr (widens) {
    return detail::submit(executor, output, request, compute<double>(f), operands...);
  } else if constexpr (compiles<own_dispatch, innermost_t<F>>) {
    return innermost(f).dispatch([&](const auto& chosen) {
      return detail::submit(executor, output, request, with_innermost(f, chosen), operands...);
    });
  } else if constexpr (vectors::size() > 0) {
    return submit_with_parameters<greatest(vectors{})>(
        executor, output, request, f, tuple_of(as_argument(operands)...), make_indices<call::arity>{});
  } else if constexpr (segmented && !HasSegmentMask) {
    return submit_with_segment_mask(executor, output, request, f, tuple_of(as_argument(operands)...),
                                    make_indices<call::arity>{});
  } else if constexpr (has_iterators && (of_rows || has_heads)) {
    return submit_with_copies(executor, output, request, f, as_argument(operands)...);
  } else if constexpr (has_iterators && !holds_iterators<F>) {
    return detail::submit<HasSegmentMask>(executor, output, request,
                                          with_iterators(f, as_argument(operands)...), operands...);
  } else if constexpr (!is_sound<F, call>()) {
    return 0.0F;  // A static_assert has fired; this keeps it the only error.
  } else if constexpr (has_heads) {
    // heads.hpp declares this, so only programs with heads parse their driver.
    return submit_with_heads(executor, output, request, f, as_argument(operands)...);
  } else {
    // Open the executor's context, and find room for a result that is returned.
    using types = typename types_of<F, Request, call>::type;
    auto context = open_context(executor);
    static_assert(compiles<any_code, decltype(context)>,
                  "lossfold: for a device_executor, include <lossfold/lossfold.cuh> and compile with nvcc");
    const auto result = place_result<typename types::answer, typename types::number>(context, output);
    using result_view = std::remove_const_t<decltype(result)>;

    // Erase the types of the arguments.
    constexpr reduction kind = std::is_same_v<Request, unreduced> ? reduction::none
                               : std::is_same_v<Request, as_mean> && !is_weighted<typename types::value>
                                   ? reduction::mean_by_count
                                   : reduction::any;
    const auto reducer = resolve<typename types::value>(request);
    const auto rule = types::make_rule(reducer);
    call_description described{describe_arrays(result, as_argument(operands)...), kind, std::addressof(f),
                               std::addressof(reducer), &rule};
    if constexpr (of_rows) described.row_axis = innermost(f).axis;

    // Compile the passes for the feature that the call uses, and run them.
    constexpr bool flat =
        is_flat_view<result_view> && (argument_traits<decltype(as_argument(operands))>::flat && ...);
    using compiler = std::conditional_t<
        of_rows, row_compiler<!std::is_same_v<Output, returned> && kind != reduction::none>,
        std::conditional_t<has_predictor, linear_compiler,
                           std::conditional_t<segmented, segment_compiler<is_segments<Output>>,
                                              elementwise_compiler<flat ? loops::flat : loops::shaped>>>>;
    using destination = typename result_view::element_type*;
    run_call(context, std::move(described),
             compile_passes<compiler, types, destination, typename Executor::backend_type>(context));
    if constexpr (std::is_same_v<Output, returned>) return context.fetch(result.data);
  }
}

}  // namespace lossfold::detail
