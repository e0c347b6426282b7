//! The drivers of calls with `linear` or `segments`. Their elements lie along one axis, so all outputs come
//! from one pass.
#pragma once

#include <lossfold/detail/call/driver.hpp>
#include <lossfold/detail/plan/line_pass_data.hpp>

namespace lossfold::detail {

template <class Context, class Code, class Extra>
LOSSFOLD_LOCAL void run_line(Context& context, call_description& call, const call_code<Code>& code,
                             const line_shapes& shapes, const Extra& extra) {
  check_reachable(context, call.arrays);
  const scaled_sum mean(shapes.roles[0] == role::total ? static_cast<double>(shapes.size) : 1);
  if (call.kind == reduction::mean_by_count) call.reducer = &mean;

  if (code.summary != nullptr) {
    add_summary(context, call.arrays, code.format, [&](const call_arrays& first) {
      code.summary->run(context, *code.summary, {call.functor, call.rule, first, shapes, extra});
    });
  }
  code.main->run(context, *code.main, {call.functor, call.reducer, call.arrays, shapes, extra});
}

//! Nothing is written before every check has passed.
template <class Context, class Code>
LOSSFOLD_LOCAL void run_predictor_call(Context& context, call_description call, const call_code<Code>& code) {
  refuse_per_row(call.arrays);
  check_layouts(call.arrays);
  const int position = call.arrays.companions[0].name.operand - 1;
  const predictor_arrays arrays = check_predictor(call.arrays, position);
  run_line(context, call, code,
           check_line(call.arrays, arrays.rows, call.kind == reduction::none, "linear", position + 1),
           arrays);
}

//! Nothing is written before every check has passed.
template <class Context, class Code>
LOSSFOLD_LOCAL void run_segment_call(Context& context, call_description call, const call_code<Code>& code) {
  refuse_per_row(call.arrays);
  check_layouts(call.arrays);
  const segment_offsets offsets = check_segments(call.arrays);
  run_line(context, call, code,
           check_line(call.arrays, offsets.elements, call.kind == reduction::none, "segments"), offsets);
}

}  // namespace lossfold::detail
