//! What a call with `segments` gives the driver (call/driver.hpp) and the front (front.hpp).
#pragma once

#include <lossfold/adaptors.hpp>
#include <lossfold/detail/call/driver.hpp>
#include <lossfold/detail/call/submit.hpp>
#include <lossfold/detail/segments/pass_data.hpp>

namespace lossfold::detail {

//! The number of elements: the first length other than 1 among the arrays that are not per segment.
inline index_t count_elements(const call_arrays& call) {
  bool has_array = false;
  for (const auto* side : {&call.inputs, &call.outputs}) {
    for (const layout& array : *side) {
      if (array.per_segment || !array.is_array()) continue;
      if (const index_t length = length_of(array, "segments"); length != 1) return length;
      has_array = has_array || side == &call.inputs;
    }
  }
  if (!has_array) reject("a call with segments needs an array that has each element, to know their number");
  return 1;
}

//! Checks the shapes of the offsets and the per-segment arrays. The executor checks the offsets' values.
inline segment_offsets check_segments(const call_arrays& call) {
  refuse_per_row(call);
  check_layouts(call);
  const layout& offsets = call.companions[0];
  const index_t ends = length_of(offsets, "segments");
  if (ends == 0) reject(offsets.name, " is empty, but its size must be one more than the number of segments");
  if (ends > 1 && stride_of(offsets) != 1)
    reject(offsets.name, " has strides ", offsets.strides, ", but must be contiguous");
  for (const layout& other : call.companions) {
    if (!coincide(other, offsets)) reject("all segments of one call must have the same array of offsets");
  }
  for (const auto* side : {&call.inputs, &call.outputs}) {
    for (const layout& array : *side) {
      if (array.per_segment) check_length(array, ends - 1, "segments", "segments");
    }
  }
  return {offsets.data, ends, count_elements(call), offsets.element_size == 8, offsets.is_signed};
}

class segment_call {
 public:
  explicit segment_call(const call_description& call)
      : offsets_(check_segments(call.arrays)),
        shapes_(check_one_axis(call.arrays, offsets_.elements, call.kind == reduction::none, "segments")) {}

  [[nodiscard]] index_t mean_divisor(const dims& /*output*/) const { return shapes_.mean_divisor(); }

  template <class Context, class Code>
  LOSSFOLD_LOCAL void run(Context& context, const Code* code, const stage_data& stage) const {
    code->run(context, *code, {{stage, shapes_}, offsets_});
  }

 private:
  segment_offsets offsets_;
  one_axis_shapes shapes_;
};

template <bool OutputIsSegmented>
struct segment_compiler {
  using checked_call = segment_call;

  template <class Types, class Pass, class Context>
  static LOSSFOLD_LOCAL auto compile(const Context& context) {
    return code_for(context, segment_pass<Pass, typename Types::call, OutputIsSegmented>{});
  }
};

//! Submits the call again with the mask that a `segment_pass` needs, after the operands and before any
//! gradient scale. The mask also makes a mean divide by each segment's own length.
template <class Executor, class Output, class Request, class F, class Arguments, int... Is>
LOSSFOLD_LOCAL auto submit_with_segment_mask(const Executor& executor, const Output& output,
                                             const Request& request, const F& f, const Arguments& arguments,
                                             indices<Is...> /*operands*/) {
  constexpr int arity = sizeof...(Is);
  if constexpr (Arguments::size > arity) {
    return detail::submit<true>(executor, output, request, masked(f), at<Is>(arguments)..., 1.0,
                                at<arity>(arguments));
  } else {
    return detail::submit<true>(executor, output, request, masked(f), at<Is>(arguments)..., 1.0);
  }
}

}  // namespace lossfold::detail
