//! Turns the array arguments of a call on a kernel matrix into `matrix_ref`s, and checks them.
#pragma once

#include <initializer_list>
#include <type_traits>

#include <lossfold/detail/call/driver.hpp>
#include <lossfold/detail/call/executor.hpp>
#include <lossfold/detail/call/operand.hpp>
#include <lossfold/detail/matrices/matrix_ref.hpp>

namespace lossfold::detail {

inline constexpr const char* right_name = "the right-hand side";
inline constexpr const char* output_name = "the output";

template <class T>
layout layout_of(const matrix_ref<T>& array, array_name name) {
  return layout_of(view(array.data, {array.rows, array.columns}, {array.row_stride, array.column_stride}),
                   name);
}

//! For the checks of a call that writes no array.
template <class T>
layout absent_output() {
  return layout_of(matrix_ref<T>{}, {output_name});
}

//! A checked view of rank 1 or 2. A vector becomes one column.
template <class View>
matrix_ref<typename View::element_type> as_matrix(const View& array, const char* name) {
  static_assert(!is_iterator_view<View>,
                "lossfold: a kernel matrix's arrays must be in memory, not iterators");
  static_assert(!accumulates<typename View::element_type>,
                "lossfold: a kernel matrix's calls cannot accumulate");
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

//! Whether an argument is a temporary that owns its elements, so that a view of it would dangle.
template <class Array>
inline constexpr bool dangles = !std::is_reference_v<Array> && !std::is_trivially_destructible_v<Array>;

//! The deduced return type makes the compiler report this error before any that follow from it in the caller.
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

template <class Operator, class Array, class T = typename Operator::element_type>
matrix_ref<const T> right_hand_side(const Operator& matrix, Array& array) {
  const auto right = input_matrix<T>(array, right_name);
  expect_shape(right, right_name, matrix.columns(), right.columns, "a row for each column of the matrix");
  return right;
}

template <class Operator, class Array, class T = typename Operator::element_type>
matrix_ref<const T> column_operand(const Operator& matrix, Array& array) {
  const auto items = input_matrix<T>(array, "the operand");
  expect_shape(items, "the operand", matrix.columns(), 1, "one item for each column of the matrix");
  return items;
}

//! Whether an argument can hold several right-hand sides. A flat array cannot, which saves compile time.
template <class Array>
inline constexpr bool may_be_wide = !is_flat_view<decltype(as_input(std::declval<Array&>()))>;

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
