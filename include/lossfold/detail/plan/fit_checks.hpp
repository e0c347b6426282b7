//! Checks the calls that have `parameters`, `linear` or `segments`. Plain host code that knows no types.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include <lossfold/detail/core/fit_passes.hpp>
#include <lossfold/detail/plan/pass_data.hpp>

namespace lossfold::detail {

//! Beyond this a block's share of the Hessian no longer fits its registers and cache.
inline constexpr index_t most_hessian_coefficients = 128;
inline constexpr index_t most_coefficients = index_t{1} << 30;

//! Throws unless only the last axis of `array` has more than one index. `needer` says who asks.
inline index_t length_of(const layout& array, const char* needer) {
  const int last = array.shape.rank() - 1;
  for (int axis = 0; axis < last; ++axis) {
    if (array.shape[axis] != 1)
      reject(array.name, " has shape ", array.shape, ", but ", needer, " needs one axis");
  }
  return last < 0 ? 1 : array.shape[last];
}

inline void check_length(const layout& array, index_t length, const char* needer, const char* what) {
  if (length_of(array, needer) != length)
    reject(array.name, " has shape ", array.shape, ", but the number of ", what, " is ", length);
}

//! Along that axis; 0 if it has one element.
inline index_t stride_of(const layout& array) { return aligned_stride(array, 0, 1); }

//! Where the derivatives by operand `position` go. A Hessian with one axis is row-major.
inline coefficient_outputs check_coefficient_outputs(const call_arrays& call, int position, index_t count,
                                                     const char* needer) {
  coefficient_outputs found{count, {}, {}, 0, {}};
  bool is_hessian = false;
  for (const layout& output : call.outputs) {
    if (output.name.operand != position + 1) continue;
    if (!std::exchange(is_hessian, true)) {
      check_length(output, count, needer, "coefficients");
      found.gradient = port_of(output, role::total, false);
      found.gradient_stride = stride_of(output);
      continue;
    }
    if (count > most_hessian_coefficients) {
      reject("with_full_hessian takes at most ", most_hessian_coefficients, " coefficients, not ", count,
             "; use with_grad, and a method that needs only the gradient");
    }
    const bool is_flat = output.shape == dims{count * count};
    if (!is_flat && output.shape != dims{count, count})
      reject(output.name, " has shape ", output.shape, ", but needs ", dims{count, count});
    found.hessian = port_of(output, role::total, false);
    found.hessian_strides[0] = is_flat ? count * output.strides[0] : output.strides[0];
    found.hessian_strides[1] = output.strides[is_flat ? 0 : 1];
  }
  return found;
}

//! Of a call whose operand `position` is `count` parameters. The call on the other operands checks the rest.
inline coefficient_outputs check_parameter_call(const call_arrays& call, int position, int count) {
  check_layouts(call);
  const layout& parameters = call.inputs[position];
  check_length(parameters, count, "parameters", "parameters");
  if (call.outputs.size() == 1 || call.outputs[1].name.operand != position + 1) {
    for (const layout& output : call.outputs) refuse_overlap(output, parameters);
    return {};
  }
  for (const layout* one :
       {call.outputs.data(), call.inputs.size() > call.arity ? &call.inputs.back() : nullptr}) {
    if (one != nullptr && (element_count(one->shape) != 1 || one->per_segment))
      reject(one->name, " has shape ", one->shape, ", but derivatives by parameters need one number there");
  }
  check_overlaps(call, role::total);
  return check_coefficient_outputs(call, position, count, "parameters");
}

//! The elements of a call along one axis, and the role of each output.
struct line_shapes {
  index_t size;
  std::vector<role> roles;
};

//! Every array that is not per segment has `size` elements or one, but for operand `exempt`, counted from 1,
//! and its derivatives.
inline line_shapes check_line(const call_arrays& call, index_t size, bool is_transform, const char* needer,
                              int exempt = -1) {
  const auto is_whole = [&](const layout& array) {
    if (length_of(array, needer) != 1) check_length(array, size, needer, "elements");
    return length_of(array, needer) == size;
  };
  for (const layout& input : call.inputs) {
    if (!input.per_segment && input.name.operand != exempt) is_whole(input);
  }
  line_shapes shapes{size, {}};
  for (const layout& output : call.outputs) {
    role part = role::skip;
    if (output.per_segment) {
      part = role::per_output;
    } else if (output.name.operand != exempt) {
      part = is_whole(output) ? role::store : role::total;
    }
    shapes.roles.push_back(part);
  }
  const layout& value = call.outputs[0];
  if (is_transform && shapes.roles[0] != role::store)
    reject("transform_into needs an output with each of the ", size, " elements, but it has shape ",
           value.shape);
  if (const layout& scale = call.inputs.back(); call.inputs.size() > call.arity) {
    if (scale.per_segment ? !value.per_segment
                          : (element_count(scale.shape) != 1 && shapes.roles[0] != role::store))
      reject(scale.name, " must be one number, or else be laid out as the output is");
  }
  check_overlaps(call, shapes.roles[0]);
  return shapes;
}

//! Of a call whose operand `position` is `linear`.
inline predictor_arrays check_predictor(const call_arrays& call, int position) {
  const layout& matrix = call.inputs[position];
  const layout& coefficients = call.companions[0];
  if (matrix.shape.rank() != 2)
    reject(matrix.name, " has shape ", matrix.shape,
           ", but linear needs a matrix with a row for each element");
  const index_t columns = matrix.shape[1];
  if (columns > most_coefficients)
    reject("linear takes at most ", most_coefficients, " columns, not ", columns);
  check_length(coefficients, columns, "linear", "columns");
  return {port_of(matrix, role::skip, false),
          port_of(coefficients, role::skip, false),
          matrix.shape[0],
          columns,
          aligned_stride(matrix, 0, 2),
          aligned_stride(matrix, 1, 2),
          stride_of(coefficients),
          check_coefficient_outputs(call, position, columns, "linear")};
}

//! The length of the first array that has several elements or none, and is not per segment.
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

//! Of a call with `segments`. What the offsets hold is the executor's to check.
inline segment_offsets check_segments(const call_arrays& call) {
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

}  // namespace lossfold::detail
