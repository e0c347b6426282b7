//! Checks the shapes of a call on a row loss.
#pragma once

#include <cstddef>

#include <lossfold/detail/plan/all_pairs.hpp>
#include <lossfold/detail/plan/checks.hpp>

namespace lossfold::detail {

struct row_shapes {
  dims space;  //!< The shape to which the operands broadcast.
  int axis;    //!< The axis along which the rows lie, from 0.
  dims rows;   //!< `space`, with extent 1 along the axis.
};

//! Whether the output is the gradient by a row operand, with a number for each element and not for each row.
inline bool is_row_gradient(const call_arrays& call, const layout& output) {
  if (output.name.operand == 0) return false;
  const layout& operand = call.inputs[output.name.operand - 1];
  return operand.is_array() && !operand.per_row;
}

//! Gives a `per_row` array the axis that it lacks, with extent 1.
inline void restore_axis(layout& array, int axis, const dims& space) {
  check_layout(array);
  const int rank = space.rank();
  dims shape = space;
  dims strides = space;
  for (int i = 0; i < rank; ++i) {
    const int own = i < axis ? i : i - 1;
    shape[i] = i == axis ? 1 : aligned_extent(array.shape, own, rank - 1);
    strides[i] = i == axis ? 0 : aligned_stride(array, own, rank - 1);
  }
  for (int i = 0; i <= array.shape.rank() - rank; ++i) {
    if (array.shape[i] == 1) continue;
    reject(array.name, " is per_row and has shape ", array.shape, ", but needs the operands' shape, ", space,
           ", without axis ", axis);
  }
  array.shape = shape;
  array.strides = strides;
}

//! Applies `refuse_all_pairs` twice: to the row operands, which broadcast to `space`, and to the `per_row`
//! operands together with the rows' shape.
inline void refuse_all_pairs_of_rows(const call_arrays& call, const dims& space, int axis) {
  const auto shape_if = [&](std::size_t i, bool per_row) {
    const layout& input = call.inputs[i];
    // `restore_axis` has a better message for a per_row array with too many axes.
    const bool has_too_many = input.per_row && input.shape.rank() >= space.rank();
    return input.per_row == per_row && !has_too_many ? input.shape : dims{};
  };
  refuse_all_pairs(call.arity, [&](std::size_t i) { return shape_if(i, false); });
  const dims rows = without_axis(space, axis);
  refuse_all_pairs(
      call.arity + 1, [&](std::size_t i) { return i == call.arity ? rows : shape_if(i, true); }, true);
}

//! Throws unless the arrays are valid. It gives each `per_row` array its missing axis, so that afterwards all
//! the arrays broadcast by the usual rule.
inline row_shapes check_row_call(call_arrays& call, int axis) {
  dims space;
  for (std::size_t i = 0; i < call.arity; ++i) {
    check_layout(call.inputs[i]);
    if (!call.inputs[i].per_row) space = broadcast_shape(space, call.inputs[i].shape, call.inputs[i].name);
  }
  if (axis < -space.rank() || axis >= space.rank())
    reject("the rows' axis is ", axis, ", but the operands have shape ", space);
  if (axis < 0) axis += space.rank();
  refuse_all_pairs_of_rows(call, space, axis);

  for (layout& input : call.inputs) {
    if (input.per_row) restore_axis(input, axis, space);
  }
  for (layout& output : call.outputs) {
    const bool inherits = output.name.operand != 0 && call.inputs[output.name.operand - 1].per_row;
    if (output.per_row || inherits) restore_axis(output, axis, space);
  }

  space = check_operands(call);
  dims rows = space;
  rows[axis] = 1;
  const auto check_per_row = [&](const layout& array) {
    if (broadcasts_to(array.shape, rows)) return;
    reject(array.name, " has shape ", array.shape, ", but the rows have shape ", rows,
           "; each of its extents must be theirs or 1, or it must be per_row and lack their axis");
  };
  for (const layout& output : call.outputs) {
    if (!is_row_gradient(call, output)) check_per_row(output);
  }
  if (call.inputs.size() > call.arity) check_per_row(call.inputs.back());
  check_outputs(call, space);
  return {space, axis, rows};
}

}  // namespace lossfold::detail
