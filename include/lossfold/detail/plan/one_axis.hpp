//! The checks and pass data of calls whose elements lie along a single axis, as with `linear` and `segments`.
//! Such a call writes all its outputs in one pass.
#pragma once

#include <vector>

#include <lossfold/detail/plan/pass_data.hpp>

namespace lossfold::detail {

//! The extent of the last axis. Throws, naming `feature`, unless the other axes have extent 1.
inline index_t length_of(const layout& array, const char* feature) {
  const int last = array.shape.rank() - 1;
  for (int axis = 0; axis < last; ++axis) {
    if (array.shape[axis] != 1)
      reject(array.name, " has shape ", array.shape, ", but ", feature, " needs one axis");
  }
  return last < 0 ? 1 : array.shape[last];
}

inline void check_length(const layout& array, index_t length, const char* feature, const char* what) {
  if (length_of(array, feature) != length)
    reject(array.name, " has shape ", array.shape, ", but the number of ", what, " is ", length);
}

//! The stride along the last axis, or 0 if its extent is 1.
inline index_t stride_of(const layout& array) { return aligned_stride(array, 0, 1); }

struct one_axis_shapes {
  index_t size;             //!< The number of elements.
  std::vector<role> roles;  //!< One for each output.

  [[nodiscard]] index_t mean_divisor() const { return roles[0] == role::total ? size : 1; }
};

//! Throws unless every array has `size` elements or one. Per-segment arrays are exempt, and so are operand
//! number `exempt`, counted from 1, and its derivatives.
inline one_axis_shapes check_one_axis(const call_arrays& call, index_t size, bool is_transform,
                                      const char* feature, int exempt = -1) {
  const auto is_whole = [&](const layout& array) {
    if (length_of(array, feature) != 1) check_length(array, size, feature, "elements");
    return length_of(array, feature) == size;
  };
  for (const layout& input : call.inputs) {
    if (!input.per_segment && input.name.operand != exempt) is_whole(input);
  }
  one_axis_shapes shapes{size, {}};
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

struct one_axis_pass_data : pass_data {
  std::vector<index_t> strides;        //!< One for each port.
  std::vector<index_t> element_sizes;  //!< One for each port, in bytes.

  one_axis_pass_data(const stage_data& stage, const one_axis_shapes& shapes) : pass_data(stage) {
    for (const auto* side : {&stage.arrays.outputs, &stage.arrays.inputs}) {
      for (const layout& array : *side) {
        const bool is_written = side == &stage.arrays.outputs && array.has_elements();
        const role part = is_written ? shapes.roles[ports.size()] : role::skip;
        ports.push_back(port_of(array, part, element_count(array.shape) == 1));
        strides.push_back(stride_of(array));
        element_sizes.push_back(array.element_size);
      }
    }
  }
};

}  // namespace lossfold::detail
