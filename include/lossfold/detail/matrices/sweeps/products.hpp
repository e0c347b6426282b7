//! Builds the row tasks of products and gradients from checked arguments, and sweeps them on any executor.
#pragma once

#include <algorithm>

#include <lossfold/detail/matrices/columns.hpp>
#include <lossfold/detail/matrices/sweeps/gradient_tasks.hpp>
#include <lossfold/detail/matrices/sweeps/host.hpp>

namespace lossfold::detail {

//! `output = matrix * right`. Unless `MayBeWide`, each right-hand side is swept separately.
template <bool MayBeWide, class Executor, class Matrix, class T>
LOSSFOLD_LOCAL void run_product(const Executor& executor, const matrix_ref<T>& output, const Matrix& matrix,
                                const matrix_ref<const T>& right) {
  if (output.rows == 0 || output.columns == 0) return;
  if constexpr (MayBeWide) {
    constexpr int width = tuning::matrices::shared_sides<T>;
    if (right.columns > tuning::matrices::separate_sides)
      return sweep_rows(
          executor, product_task<Matrix, width>{{matrix, {}, ceil_div(right.columns, width)}, right, output});
  }
  sweep_rows(executor, product_task<Matrix, 1>{{matrix, {}, right.columns}, right, output});
}

//! The same product with `points` in place of the matrix's row points.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL void multiply_at(const Executor& executor, const matrix_ref<T>& output, Matrix matrix,
                                const matrix_ref<const T>& points, const matrix_ref<const T>& right) {
  matrix.points.rows = points;
  run_product<false>(executor, output, matrix, right);
}

//! `output` is for the first group of weights, and `pitch` is the stride to that of the next.
template <class Executor, class Matrix, class Weights, class T>
LOSSFOLD_LOCAL void run_point_gradient(const Executor& executor, const matrix_ref<T>& output, index_t pitch,
                                       const Matrix& matrix, const Weights& weights) {
  constexpr int width = tuning::matrices::shared_axes<T>;
  const index_t groups = weights.groups() * ceil_div(output.columns, width);
  if (output.rows == 0 || groups == 0) return;
  sweep_rows(executor,
             point_gradient_task<Matrix, Weights, width>{{{matrix, {}, groups}, weights}, output, pitch});
}

//! The number of the kernel function's own parameters, plus that of its lengthscales.
template <class Matrix>
index_t all_parameter_count(const Matrix& matrix) {
  return own_parameter_count<Matrix> + (Matrix::points_type::is_scaled ? matrix.points.dimension() : 0);
}

//! Sums the rows of a `parameter_gradient_task`, which `sweep(task)` must all write. `matrix` is bound to
//! `every_parameter`, and has at least one parameter.
template <class Executor, class Output, class Matrix, class Weights, class Sweep>
LOSSFOLD_LOCAL void sum_parameter_slopes(const Executor& executor, const matrix_ref<Output>& output,
                                         const Matrix& matrix, const Weights& weights, const Sweep& sweep) {
  constexpr bool is_scaled = Matrix::points_type::is_scaled;
  constexpr int width = is_scaled ? tuning::matrices::shared_axes<typename Matrix::number> : 1;
  auto context = open_context(executor);
  const auto by_row = allocate_columns<double>(context, matrix.rows() * weights.groups(), output.rows);
  const index_t groups =
      weights.groups() * std::max<index_t>(1, is_scaled ? ceil_div(matrix.points.dimension(), width) : 1);
  if (by_row.rows > 0)
    sweep(parameter_gradient_task<Matrix, Weights, width>{{{matrix, {}, groups}, weights}, by_row});
  fold_columns_into<reducer::sum>(executor, output, by_row.rows, by_row);
}

template <class Executor, class Output, class Matrix, class Weights>
LOSSFOLD_LOCAL void run_parameter_gradient(const Executor& executor, const matrix_ref<Output>& output,
                                           const Matrix& matrix, const Weights& weights) {
  sum_parameter_slopes(executor, output, matrix, weights,
                       [&](const auto& task) { sweep_rows(executor, task); });
}

}  // namespace lossfold::detail
