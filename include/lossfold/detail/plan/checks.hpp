//! The type-erased arrays of a call, and the checks of their shapes and overlaps that the features share.
#pragma once

#include <cstddef>
#include <vector>

#include <lossfold/detail/core/port.hpp>
#include <lossfold/detail/plan/overlap.hpp>

namespace lossfold::detail {

//! A set of axes, one bit each.
using axis_set = unsigned;

//! The arrays of a call. The shape to which its operands broadcast is called its space.
struct call_arrays {
  std::vector<layout> outputs;  //!< The value, then derivatives, each named for its operand.
  std::vector<layout> inputs;   //!< The operands, then the gradient scale if there is one.
  std::size_t arity = 0;
  std::vector<layout> companions = {};  //!< The coefficients of `linear`, or the offsets of each `segments`.
};

//! Broadcasts `before`, the shape of the earlier operands, with one more `shape`, or else throws.
inline dims broadcast_shape(const dims& before, const dims& shape, const array_name& name) {
  dims space = shape.rank() > before.rank() ? shape : before;
  for (int axis = 0; axis < space.rank(); ++axis) {
    const index_t extent = aligned_extent(before, axis, space.rank());
    space[axis] = extent == 1 ? aligned_extent(shape, axis, space.rank()) : extent;
  }
  if (!broadcasts_to(shape, space)) {
    reject(name, " has shape ", shape, ", which does not broadcast with ", before,
           ", the shape of the operands before it");
  }
  return space;
}

//! The axes of `space` that are reduced to make an output of this shape.
LOSSFOLD_OUT_OF_LINE inline axis_set reduced_axes(const dims& shape, const dims& space) {
  axis_set axes = 0;
  for (int axis = 0; axis < space.rank(); ++axis) {
    if (aligned_extent(shape, axis, space.rank()) != space[axis]) axes |= 1U << axis;
  }
  return axes;
}

//! How many elements make one element of an output of this shape.
inline index_t reduced_count(const dims& shape, const dims& space) {
  const index_t outputs = element_count(shape);
  return outputs == 0 ? 0 : element_count(space) / outputs;
}

LOSSFOLD_OUT_OF_LINE inline role role_of(const layout& output, const dims& space) {
  if (!output.has_elements()) return role::skip;
  if (reduced_axes(output.shape, space) == 0) return role::store;
  return element_count(output.shape) == 1 ? role::total : role::per_output;
}

inline void refuse_overlap(const layout& output, const layout& other) {
  if (!overlap(output, other)) return;
  reject(output.name, ", of shape ", output.shape, ", overlaps ", other.name, ", of shape ", other.shape,
         "; only a transform, or a derivative of that operand, may overwrite one, element for element");
}

//! Throws if an output overlaps itself or another array. Only a transform, or an operand's own derivative,
//! may overwrite an input, element for element. `value` is the role of the first output.
inline void check_overlaps(const call_arrays& call, role value) {
  for (const layout& output : call.outputs) {
    if (overlaps_itself(output)) {
      reject(output.name, " overlaps itself: shape ", output.shape, ", strides ", output.strides);
    }
    for (const layout* other = call.outputs.data(); other != &output; ++other) refuse_overlap(output, *other);
    for (const auto* side : {&call.inputs, &call.companions}) {
      const bool is_transform =
          &output == call.outputs.data() && value == role::store && side == &call.inputs;
      for (const layout& input : *side) {
        const bool may_overwrite =
            is_transform || (output.name.operand != 0 && input.name.operand == output.name.operand);
        if (!may_overwrite || output.per_segment != input.per_segment || !coincide(output, input))
          refuse_overlap(output, input);
      }
    }
  }
}

//! Throws if a derivative has its operand's size, but a shape that would sum it over the wrong axes.
inline void check_derivative_shape(const call_arrays& call, const layout& output, const dims& space) {
  if (output.name.operand == 0 || !output.has_elements()) return;
  const dims& own = call.inputs[output.name.operand - 1].shape;
  if (element_count(own) == element_count(output.shape) &&
      reduced_axes(own, space) != reduced_axes(output.shape, space)) {
    reject(output.name, " has shape ", output.shape,
           ", which has its operand's size but lines up with other axes; give it the shape ", own);
  }
}

inline void check_layouts(const call_arrays& call) {
  for (const auto* side : {&call.inputs, &call.outputs, &call.companions}) {
    for (const layout& array : *side) check_layout(array);
  }
}

inline void refuse_per_row(const call_arrays& call) {
  for (const auto* side : {&call.inputs, &call.outputs}) {
    for (const layout& array : *side) {
      if (array.per_row) reject(array.name, " is per_row, but the functor is not lossfold::rows(f)");
      if (array.is_short) reject(array.name, " is short_rows, but the functor is not lossfold::rows(f)");
    }
  }
}

//! Throws unless every layout is valid and the operands broadcast. Returns the shape to which they do.
inline dims check_operands(const call_arrays& call) {
  check_layouts(call);
  dims space;
  for (std::size_t i = 0; i < call.arity; ++i)
    space = broadcast_shape(space, call.inputs[i].shape, call.inputs[i].name);
  element_count(space);
  return space;
}

inline void check_output_shape(const call_arrays& call, const layout& output, const dims& space) {
  if (!broadcasts_to(output.shape, space)) {
    reject(output.name, " has shape ", output.shape, ", but the operands have shape ", space,
           "; counted from the last axis, each of its extents must be theirs or 1");
  }
  check_derivative_shape(call, output, space);
}

inline void check_outputs(const call_arrays& call, const dims& space) {
  for (const layout& output : call.outputs) check_output_shape(call, output, space);
  check_overlaps(call, role_of(call.outputs[0], space));
}

//! Throws if the output of a `transform_into` would be reduced. The message says `whose` shape it needs.
inline void check_unreduced(const dims& output, const dims& space, const char* whose) {
  if (reduced_axes(output, space) == 0) return;
  reject("the output has shape ", output, ", but transform_into needs the ", whose, " shape, ", space);
}

}  // namespace lossfold::detail
