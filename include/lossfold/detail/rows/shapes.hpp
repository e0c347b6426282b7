//! Checks the shapes of a call on a row loss.
#pragma once

#include <cstddef>

#include <lossfold/detail/plan/all_pairs.hpp>
#include <lossfold/detail/plan/checks.hpp>
#include <lossfold/detail/rows/nest.hpp>

namespace lossfold::detail {

struct row_shapes {
  dims space;            //!< The shape to which the operands broadcast.
  int axis;              //!< The axis along which the rows lie, from 0.
  dims rows;             //!< `space`, with extent 1 along the axis.
  int short_length = 0;  //!< Of the rows that are marked `short_rows`, if there are any.

  //! `space`, with the extent of the short rows along the axis.
  [[nodiscard]] dims short_space() const {
    dims shape = rows;
    shape[axis] = short_length;
    return shape;
  }
};

//! Whether the array is an operand with whole rows: neither `per_row` nor `short_rows`.
inline bool has_whole_rows(const layout& input) {
  return input.name.operand != 0 && input.is_array() && !input.per_row && !input.is_short;
}

//! Whether the output is the gradient by a row operand, with a number for each element and not for each row.
inline bool is_row_gradient(const call_arrays& call, const layout& output) {
  return output.name.operand != 0 && has_whole_rows(call.inputs[output.name.operand - 1]);
}

inline bool is_short_gradient(const call_arrays& call, const layout& output) {
  return output.name.operand != 0 && call.inputs[output.name.operand - 1].is_short;
}

//! The shape of `input`. If its rows are short, they are given `length`. `axis` is one of `rank` axes.
inline dims with_short_length(const layout& input, int axis, int rank, index_t length) {
  dims shape = input.shape;
  const int own_axis = axis - (rank - shape.rank());
  if (input.is_short && own_axis >= 0) shape[own_axis] = length;
  return shape;
}

//! Returns the length to which the short rows broadcast, or 0 if there are none.
inline int check_short_length(const call_arrays& call, int axis, int rank) {
  dims space;
  bool has_any = false;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.inputs[i].is_short) continue;
    if (i >= call.arity) reject(call.inputs[i].name, " cannot be short_rows");
    space = broadcast_shape(space, call.inputs[i].shape, call.inputs[i].name);
    has_any = true;
  }
  for (const layout& output : call.outputs) {
    if (output.is_short && !is_short_gradient(call, output)) reject(output.name, " cannot be short_rows");
  }
  const index_t length = has_any ? aligned_extent(space, axis, rank) : 0;
  if (length > most_short_length) {
    reject("the short rows, such as the indices of a gather, have ", length, " elements; the limit is ",
           most_short_length);
  }
  return static_cast<int>(length);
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
    return input.per_row == per_row && !has_too_many
               ? with_short_length(input, axis, space.rank(), space[axis])
               : dims{};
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
    const layout& input = call.inputs[i];
    check_layout(input);
    if (has_whole_rows(input)) space = broadcast_shape(space, input.shape, input.name);
  }
  if (axis < -space.rank() || axis >= space.rank())
    reject("the rows' axis is ", axis, ", but the operands have shape ", space);
  if (axis < 0) axis += space.rank();
  const int short_length = check_short_length(call, axis, space.rank());
  for (const layout& input : call.inputs) {
    if (!input.is_short) continue;
    if (input.shape.rank() > space.rank())
      reject(input.name, " has short rows and shape ", input.shape, ", which has more axes than ", space);
    space = broadcast_shape(space, with_short_length(input, axis, space.rank(), 1),
                            {"without its short rows' length, operand", input.name.operand});
  }
  refuse_all_pairs_of_rows(call, space, axis);

  for (layout& input : call.inputs) {
    if (input.per_row) restore_axis(input, axis, space);
  }
  for (layout& output : call.outputs) {
    const bool inherits = output.name.operand != 0 && call.inputs[output.name.operand - 1].per_row;
    if (output.per_row || inherits) restore_axis(output, axis, space);
  }

  check_layouts(call);
  for (std::size_t i = 0; i < call.arity; ++i) {
    if (call.inputs[i].per_row) space = broadcast_shape(space, call.inputs[i].shape, call.inputs[i].name);
  }
  element_count(space);
  dims rows = space;
  rows[axis] = 1;
  const row_shapes shapes{space, axis, rows, short_length};
  const auto check_per_row = [&](const layout& array) {
    if (broadcasts_to(array.shape, rows)) return;
    reject(array.name, " has shape ", array.shape, ", but the rows have shape ", rows,
           "; each of its extents must be theirs or 1, or it must be per_row and lack their axis");
  };
  for (const layout& output : call.outputs) {
    const bool is_short = is_short_gradient(call, output);
    if (!is_short && !is_row_gradient(call, output)) check_per_row(output);
    check_output_shape(call, output, is_short ? shapes.short_space() : space);
  }
  if (call.inputs.size() > call.arity) check_per_row(call.inputs.back());
  check_overlaps(call, role_of(call.outputs[0], space));
  return shapes;
}

}  // namespace lossfold::detail
