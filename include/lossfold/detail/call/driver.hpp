//! The driver: checks a call, plans its passes and runs them. It knows no functor and no element type, so
//! kernels from templates and kernels from NVRTC run through the same code.
#pragma once

#include <vector>

#include <lossfold/detail/core/accumulation.hpp>
#include <lossfold/detail/plan/pass_data.hpp>
#include <lossfold/detail/plan/schedule.hpp>

namespace lossfold::detail {

//! What the shapes mean for the reduction.
enum class reduction : unsigned char {
  any,            //!< Nothing.
  mean_by_count,  //!< The reducer is a `scaled_sum` over the number of elements of each output.
  none,           //!< The output must have the operands' shape.
};

//! A call, as plain data. The functor, reducer and rule point to objects of the types that its code expects.
struct call_description {
  call_arrays arrays;
  reduction kind;
  const void* functor;
  const void* reducer;
  const void* rule;
};

//! The few numbers to which each output is reduced first, if its derivatives depend on the result.
struct summary_format {
  int numbers = 0;
  index_t number_bytes = 0;
};

//! The compiled passes of a call. `Code` is an executor's, and has `run(context, code, pass_data)`.
template <class Code>
struct call_code {
  const Code* main;
  const Code* summary = nullptr;
  summary_format format = {};
};

template <class Context>
void check_reachable(const Context& context, const call_arrays& call) {
  for (const auto* arrays : {&call.inputs, &call.outputs, &call.companions}) {
    for (const layout& array : *arrays) {
      if (array.has_elements()) context.check_reachable(array);
    }
  }
}

//! `count` row-major arrays in the context's scratch.
template <class Context>
layout allocate_planes(Context& context, const dims& shape, int count, index_t number_bytes) {
  const index_t pitch = element_count(shape);
  const void* data = context.template allocate<char>(pitch * count * number_bytes);
  return {{}, data, number_bytes, number_bytes, shape, row_major_strides(shape), pitch};
}

template <class Context, class Code>
LOSSFOLD_LOCAL void run_passes(Context& context, const Code& code, const void* functor, const void* reducer,
                               const call_arrays& arrays, const dims& space) {
  for (const scheduled_pass& pass : schedule(arrays, space))
    code.run(context, code, {functor, reducer, arrays, space, pass});
}

//! Has `reduce(arrays)` compute each output's summary, whose numbers then join the call's inputs.
template <class Context, class Reduce>
LOSSFOLD_LOCAL void add_summary(Context& context, call_arrays& call, summary_format format,
                                const Reduce& reduce) {
  const layout summary = allocate_planes(context, call.outputs[0].shape, format.numbers, format.number_bytes);
  reduce(call_arrays{{summary}, call.inputs, call.arity});
  for (int i = 0; i < format.numbers; ++i) call.inputs.push_back(summary.plane(i));
}

//! Nothing is written before every check has passed.
template <class Context, class Code>
LOSSFOLD_LOCAL void run_call(Context& context, call_description call, const call_code<Code>& code) {
  // Check.
  call_arrays& arrays = call.arrays;
  const dims space = check_call(arrays);
  const dims shape = arrays.outputs[0].shape;
  if (call.kind == reduction::none) check_unreduced(shape, space, "operands'");

  // Plan: one pass for each set of axes that an output is reduced over.
  const std::vector<scheduled_pass> passes = schedule(arrays, space);
  check_reachable(context, arrays);
  const scaled_sum mean(static_cast<double>(reduced_count(shape, space)));
  if (call.kind == reduction::mean_by_count) call.reducer = &mean;

  // Run.
  if (code.summary != nullptr) {
    add_summary(context, arrays, code.format, [&](const call_arrays& first) {
      run_passes(context, *code.summary, call.functor, call.rule, first, space);
    });
  }
  for (const scheduled_pass& pass : passes)
    code.main->run(context, *code.main, {call.functor, call.reducer, arrays, space, pass});
}

}  // namespace lossfold::detail
