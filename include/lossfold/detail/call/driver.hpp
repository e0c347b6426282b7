//! The driver of every call on a loss: it checks the call, and runs its one or two stages.
//!
//! The main stage writes the value and the derivatives. Where the derivatives depend on the result, a summary
//! stage comes first: see core/reducer_derivatives.hpp. A stage is one or more passes (core/pass.hpp).
//!
//! The driver knows no functor and no element type, so kernels from nvcc and from NVRTC run through the same
//! code. Each feature supplies a checked call, in its folder's call.hpp, with these members:
//! - A constructor from a `call_description&`. It throws `std::invalid_argument` unless the arrays are valid.
//! - `mean_divisor(output_shape)`: how many elements make up each element of the output.
//! - `run(context, code, stage)`: splits a `stage_data` into passes, and runs each through `code`.
#pragma once

#include <lossfold/detail/core/accumulation.hpp>
#include <lossfold/detail/plan/pass_data.hpp>

namespace lossfold::detail {

//! What the driver must know of the reduction.
enum class reduction : unsigned char {
  any,            //!< Nothing: the reducer is used as given.
  mean_by_count,  //!< An unweighted mean. The driver makes its reducer, since only it knows the divisor.
  none,           //!< `transform_into`: the output must have the operands' shape.
};

//! A type-erased call. The functor, reducer and rule point to objects of the types that its code expects.
struct call_description {
  call_arrays arrays;
  reduction kind;
  const void* functor;
  const void* reducer;
  const void* rule;   //!< The chain rule, which is the summary stage's reducer.
  int row_axis = -1;  //!< Only a row loss reads it.
};

//! How many numbers the summary has for each element of the output, and their size.
struct summary_format {
  int numbers = 0;  //!< 0 if the call has no summary stage.
  index_t number_bytes = 0;
};

//! A call, compiled for one executor. `StageCode` is what `CheckedCall::run` takes.
template <class CheckedCall, class StageCode>
struct call_code {
  StageCode main = {};
  StageCode summary = {};
  summary_format format = {};
};

//! Throws unless the executor can address every array.
template <class Context>
void check_reachable(const Context& context, const call_arrays& call) {
  for (const auto* arrays : {&call.inputs, &call.outputs, &call.companions}) {
    for (const layout& array : *arrays) {
      if (array.has_memory()) context.check_reachable(array);
    }
  }
}

//! Allocates `count` row-major arrays of one shape, back to back, in the context's scratch.
template <class Context>
layout allocate_planes(Context& context, const dims& shape, int count, index_t number_bytes) {
  const index_t pitch = element_count(shape);
  const void* data = context.template allocate<char>(pitch * count * number_bytes);
  return {{}, data, number_bytes, number_bytes, shape, row_major_strides(shape), pitch};
}

template <class Context, class CheckedCall, class StageCode>
LOSSFOLD_LOCAL void run_call(Context& context, call_description call,
                             const call_code<CheckedCall, StageCode>& code) {
  call_arrays& arrays = call.arrays;

  // Check shapes, overlaps and pointers, before anything is written.
  const CheckedCall checked(call);
  check_reachable(context, arrays);

  // Give an unweighted mean its divisor.
  const dims& shape = arrays.outputs[0].shape;
  const scaled_sum mean(static_cast<double>(checked.mean_divisor(shape)));
  if (call.kind == reduction::mean_by_count) call.reducer = &mean;

  // Reduce each element of the output to its summary, which the main stage reads as more inputs.
  if (const auto [numbers, number_bytes] = code.format; numbers > 0) {
    const layout summary = allocate_planes(context, shape, numbers, number_bytes);
    checked.run(context, code.summary, {call.functor, call.rule, {{summary}, arrays.inputs, arrays.arity}});
    for (int i = 0; i < numbers; ++i) arrays.inputs.push_back(summary.plane(i));
  }

  // Write the value and the derivatives.
  checked.run(context, code.main, {call.functor, call.reducer, arrays});
}

}  // namespace lossfold::detail
