//! The arrays of a call on a kernel matrix, and their checks.
#pragma once

#include <initializer_list>
#include <type_traits>

#include <lossfold/detail/call/driver.hpp>
#include <lossfold/detail/call/executor.hpp>
#include <lossfold/detail/call/operand.hpp>
#include <lossfold/detail/matrices/matrix_ref.hpp>

namespace lossfold::detail {

template <class T>
layout layout_of(const matrix_ref<T>& array, label name) {
  return layout_of(view(array.data, {array.rows, array.columns}, {array.row_stride, array.column_stride}),
                   name);
}

//! A checked view of rank 1 or 2. A vector becomes one column.
template <class View>
matrix_ref<typename View::element_type> as_matrix(const View& array, const char* name) {
  const layout described = layout_of(array, {name});
  check_layout(described);
  const dims& shape = described.shape;
  if (shape.rank() == 1) return {array.data, shape[0], 1, described.strides[0], 0};
  if (shape.rank() != 2) reject(name, " must be a vector or a matrix, but has shape ", shape);
  return {array.data, shape[0], shape[1], described.strides[0], described.strides[1]};
}

//! The element type of an array that the user passes.
template <class Array>
using element_of = std::remove_const_t<typename decltype(as_input(std::declval<Array&>()))::element_type>;

//! Whether an argument is a temporary that owns its items.
template <class Array>
inline constexpr bool dangles = !std::is_reference_v<Array> && !std::is_trivially_destructible_v<Array>;

//! Its return type is deduced, so that its error comes before those of its caller.
template <class T, class Array>
constexpr auto require_elements() {
  static_assert(std::is_same_v<element_of<Array>, T>,
                "lossfold: this array must have the element type of the kernel matrix's points");
}

template <class T, class Array>
matrix_ref<const T> input_matrix(Array& array, const char* name) {
  require_elements<T, Array>();
  return as_matrix(as_input(array), name).read_only();
}

template <class T, class Array>
matrix_ref<T> output_matrix(Array& array, const char* name) {
  require_elements<T, Array>();
  return as_matrix(as_output(array), name);
}

//! `reason` says where the expected shape comes from.
template <class T>
void expect_shape(const matrix_ref<T>& array, const char* name, index_t rows, index_t columns,
                  const char* reason) {
  if (array.rows == rows && array.columns == columns) return;
  reject(name, " is ", array.rows, " x ", array.columns, ", but must be ", rows, " x ", columns, ": ",
         reason);
}

//! Throws unless `executor` can reach every array, and the output overlaps neither itself nor an input.
template <class Executor>
LOSSFOLD_LOCAL void check_memory(const Executor& executor, const layout& output,
                                 std::initializer_list<layout> inputs) {
  static_assert(std::is_base_of_v<executor_base, Executor>,
                "lossfold: the first argument must be a device_executor or a host_executor");
  if (overlaps_itself(output)) {
    reject(output.name, " overlaps itself: shape ", output.shape, ", strides ", output.strides);
  }
  for (const layout& input : inputs) {
    if (overlap(output, input))
      reject(output.name, " overlaps ", input.name, "; give it an array of its own");
  }
  check_reachable(open_context(executor), call_arrays{{output}, inputs});
}

}  // namespace lossfold::detail
