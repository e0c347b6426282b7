//! Reductions along the rows of a kernel matrix: products, their derivatives, and any reducer.
//!
//! They have the guarantees of the other `_into` calls. Outputs and right-hand sides may have any strides.
#pragma once

#include <lossfold/detail/matrices/sweeps/gradient_tasks.hpp>
#include <lossfold/detail/matrices/sweeps/host.hpp>
#include <lossfold/matrices/matrix.hpp>

namespace lossfold {
namespace detail {

inline constexpr const char* right_name = "the right-hand side";
inline constexpr const char* output_name = "the output";

template <class Operator, class Array, class T = typename Operator::element_type>
matrix_ref<const T> right_hand_side(const Operator& matrix, Array& array) {
  const auto right = input_matrix<T>(array, right_name);
  expect_shape(right, right_name, matrix.columns(), right.columns, "a row for each column of the matrix");
  return right;
}

template <class Kernel, class T, class Array>
matrix_ref<const T> column_operand(const kernel_matrix<Kernel, T>& matrix, Array& array) {
  const auto items = input_matrix<T>(array, "the operand");
  expect_shape(items, "the operand", matrix.columns(), 1, "one item for each column of the matrix");
  return items;
}

//! Whether an argument may have several sides. A flat array has one, and compiles no kernel for more.
template <class Array>
inline constexpr bool may_be_wide = !is_flat_view<decltype(as_input(std::declval<Array&>()))>;

template <bool MayBeWide, class Executor, class Matrix, class T>
LOSSFOLD_LOCAL void run_product(const Executor& executor, const matrix_ref<T>& output, const Matrix& matrix,
                                const matrix_ref<const T>& right) {
  if (output.rows == 0 || output.columns == 0) return;
  if constexpr (MayBeWide) {
    constexpr int width = tuning::pairwise::shared_sides<T>;
    if (right.columns > tuning::pairwise::separate_sides)
      return sweep_rows(
          executor, product_task<Matrix, width>{{matrix, {}, ceil_div(right.columns, width)}, right, output});
  }
  sweep_rows(executor, product_task<Matrix, 1>{{matrix, {}, right.columns}, right, output});
}

//! The product with other points as the rows.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL void multiply_at(const Executor& executor, const matrix_ref<T>& output, Matrix matrix,
                                const matrix_ref<const T>& points, const matrix_ref<const T>& right) {
  matrix.points.rows = points;
  run_product<false>(executor, output, matrix, right);
}

//! `output` is for the first group of weights, and `pitch` leads to the next.
template <class Executor, class Matrix, class Weights, class T>
LOSSFOLD_LOCAL void run_point_gradient(const Executor& executor, const matrix_ref<T>& output, index_t pitch,
                                       const Matrix& matrix, const Weights& weights) {
  constexpr int width = tuning::pairwise::shared_axes<T>;
  const index_t groups = weights.groups() * ceil_div(output.columns, width);
  if (output.rows == 0 || groups == 0) return;
  sweep_rows(executor,
             point_gradient_task<Matrix, Weights, width>{{{matrix, {}, groups}, weights}, output, pitch});
}

struct entry_alone {
  template <class T>
  LOSSFOLD_HD T operator()(T entry, T /*operand*/) const {
    return entry;
  }
};

template <class Executor, class Output, class Reducer, class Kernel, class T, class F>
LOSSFOLD_LOCAL void run_reduction(const Executor& executor, const Output& output, const Reducer& reducer,
                                  const kernel_matrix<Kernel, T>& matrix, const F& f,
                                  const matrix_ref<const T>& operand) {
  using element = typename Output::element_type;
  static_assert(accepts<F, T>(indices<0, 1>{}),
                "lossfold: the functor needs a const call operator that takes an entry and an operand");
  static_assert(is_reducer<Reducer, reduced_t<Reducer, F, T>>(),
                "lossfold: a reducer needs the const members identity() and combine(a, b)");
  static_assert(std::is_base_of_v<index_reducer, Reducer>
                    ? std::is_same_v<element, index_t>
                    : can_hold<element, answer_t<Reducer, reduced_t<Reducer, F, T>>>,
                "lossfold: the output's element type cannot hold the result; a number needs a floating-point "
                "type, and an index lossfold::index_t");

  const auto results = as_matrix(output, output_name);
  expect_shape(results, output_name, matrix.rows(), 1, "one result for each row of the matrix");
  auto bound =
      bind_checked(executor, matrix, layout_of(results, {output_name}), layout_of(operand, {"the operand"}));
  if (matrix.rows() == 0) return;
  sweep_rows(executor,
             reduction_task<decltype(bound), Reducer, F, element>{{bound, reducer, 1}, f, operand, results});
}

}  // namespace detail

//! `output = matrix * right`: `{rows}` from `{columns}`, or `{rows, sides}` from `{columns, sides}`.
template <class Executor, class Output, class Operator, class Right,
          class T = typename Operator::element_type>
LOSSFOLD_LOCAL void multiply_into(const Executor& executor, Output&& output, const Operator& matrix,
                                  Right&& right) {
  using namespace detail;
  const auto sides = right_hand_side(matrix, right);
  const auto product = output_matrix<T>(output, output_name);
  expect_shape(product, output_name, matrix.rows(), sides.columns,
               "the matrix's rows by the right-hand sides");
  const auto bound =
      bind_checked(executor, matrix, layout_of(product, {output_name}), layout_of(sides, {right_name}));
  run_product<may_be_wide<Right>>(executor, product, bound, sides);
}

//! The derivatives of `matrix * right` with respect to the row points, with the column points held fixed.
//! Row `i` of the product depends on point `i` alone, so `output` is `{rows, dimension}`, or `{rows, sides,
//! dimension}`. Under a kernel of the squared distance, points that coincide contribute zero.
template <class Executor, class Output, class Kernel, class T, class Right>
LOSSFOLD_LOCAL void row_gradient_into(const Executor& executor, Output&& output,
                                      const kernel_matrix<Kernel, T>& matrix, Right&& right) {
  using namespace detail;
  require_elements<T, Output>();
  const auto sides = right_hand_side(matrix, right);
  const auto gradients = as_output(output);
  const layout array = layout_of(gradients, {output_name});
  check_layout(array);
  const dims shape{matrix.rows(), sides.columns, matrix.dimension()};
  const dims& strides = array.strides;
  matrix_ref<T> plane{};
  if (array.shape == shape) {
    plane = {gradients.data, shape[0], shape[2], strides[0], strides[2]};
  } else if (sides.columns == 1 && array.shape.rank() < 3) {
    plane = as_matrix(gradients, output_name);
    expect_shape(plane, output_name, shape[0], shape[2], "the shape of the row points");
  } else {
    reject(output_name, " has shape ", array.shape, ", but must have ", shape,
           ": rows, right-hand sides and the points' dimension");
  }
  auto bound = bind_checked(executor, matrix, array, layout_of(sides, {right_name}));
  run_point_gradient(executor, plane, sides.columns == 1 ? 0 : strides[1], bound, side_weights<T>{sides});
}

//! `output[i]` is row `i` folded by `reducer`, which may also be `reducer::argmin` or `reducer::argmax`.
template <class Executor, class Output, class Reducer, class Kernel, class T>
LOSSFOLD_LOCAL void reduce_rows_into(const Executor& executor, Output&& output, const Reducer& reducer,
                                     const kernel_matrix<Kernel, T>& matrix) {
  detail::run_reduction(executor, detail::as_output(output), reducer, matrix, detail::entry_alone{},
                        detail::matrix_ref<const T>{});
}

//! `output[i]` is `f(matrix[i][j], operand[j])` over all `j`, folded by `reducer`.
template <class Executor, class Output, class Reducer, class Kernel, class T, class F, class Operand>
LOSSFOLD_LOCAL void reduce_rows_into(const Executor& executor, Output&& output, const Reducer& reducer,
                                     const kernel_matrix<Kernel, T>& matrix, const F& f, Operand&& operand) {
  detail::run_reduction(executor, detail::as_output(output), reducer, matrix, f,
                        detail::column_operand(matrix, operand));
}

}  // namespace lossfold
