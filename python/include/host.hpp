//! What a generated source needs to compile a call's CPU kernels into a shared library.
#pragma once

#include <lossfold/detail/front.hpp>
#include <lossfold/host_executor.hpp>

#include "any_element.hpp"
#include "functor_layout.hpp"
#include "watching.hpp"

namespace lossfold::python {

//! Only one of the three kinds of code is filled in.
template <class Code, class RowCode, class PredictorCode>
struct compiled_call {
  functor_layout functor;
  detail::call_code<detail::elementwise_call, const Code*> elements;
  detail::call_code<detail::row_call, detail::row_stage<RowCode, Code>> rows;
  detail::call_code<detail::linear_call, const PredictorCode*> predictor;
};

using host_call = compiled_call<detail::host_pass_code<detail::elementwise_pass_data>,
                                detail::host_pass_code<detail::row_pass_data>,
                                detail::host_pass_code<detail::linear_pass_data>>;

template <class F, class Request, class Signature, class Result>
host_call compile_for_host() {
  using types = typename types_of<F, Request, Signature, Result>::type;
  constexpr functor_layout functor = functor_layout::of<F>();
  const detail::host_context context(1);
  if constexpr (detail::is_row_loss<detail::innermost_t<F>>) {
    return {
        functor, {}, detail::compile_passes<detail::row_compiler<true>, types, Result*, void>(context), {}};
  } else if constexpr (Signature::predictors::size() > 0) {
    return {functor, {}, {}, detail::compile_passes<detail::linear_compiler, types, Result*, void>(context)};
  } else {
    return {functor,
            detail::compile_passes<detail::elementwise_compiler<detail::loops::shaped>, types, Result*, void>(
                context),
            {},
            {}};
  }
}

}  // namespace lossfold::python

//! What a library of kernels exports: its calls.
extern "C" __attribute__((visibility("default"))) const lossfold::python::host_call* lossfold_calls(
    const lossfold::python::block_converters* given);
