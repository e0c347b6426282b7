//! Solves `(K + λI) a = b` by conjugate gradients, for a symmetric, positive semidefinite kernel matrix `K`.
#pragma once

#include <lossfold/detail/matrices/solvers/panel_solver.hpp>

namespace lossfold {
namespace detail {

template <class Executor, class Solution, class Operator, class Lambda, class Right,
          class T = typename Operator::element_type>
LOSSFOLD_LOCAL solve_report run_solver(const Executor& executor, Solution& solution, const Operator& matrix,
                                       Lambda& lambda, Right& right, const matrix_ref<const T>* factor,
                                       const solve_options& options) {
  const auto a = output_matrix<T>(solution, "the solution");
  const auto b = input_matrix<T>(right, right_name);
  const diagonal_shift<T> shift = shift_of<T>(lambda, matrix.rows());
  linear_system<T> system{matrix.rows(),
                          bind_operator<may_be_wide<Right>>(
                              executor, matrix, "conjugate_gradient", layout_of(a, {"the solution"}),
                              layout_of(b, {right_name}), layout_of(shift.items, {"lambda"}),
                              layout_of(factor != nullptr ? *factor : matrix_ref<const T>{}, {"the factor"})),
                          shift};
  expect_shape(b, right_name, matrix.rows(), b.columns, "a row for each row of the matrix");
  expect_shape(a, "the solution", matrix.rows(), b.columns, "the matrix's columns by the right-hand sides");
  allow_for_error<may_be_wide<Right>>(executor, system,
                                      bind_checked(executor, matrix, layout_of(a, {"the solution"})));
  return solve_system(executor, a, system, b, factor, options);
}

}  // namespace detail

//! Solves `(matrix + diag(lambda)) solution = right`. `right` and `solution` are `{rows}` or `{rows, sides}`,
//! and `lambda` is a number or `{rows}`, and not negative.
//!
//! The vectors stay where the executor runs, but each iteration synchronizes the stream to read a few
//! numbers, so the call cannot be captured in a graph. If the solve fails it throws `solve_error`, and
//! `solution` holds the best estimate that was found, whose residual is at most that of the starting point.
template <class Executor, class Solution, class Operator, class Lambda = double, class Right>
LOSSFOLD_LOCAL solve_report conjugate_gradient(const Executor& executor, Solution&& solution,
                                               const Operator& matrix, Lambda&& lambda, Right&& right,
                                               const solve_options& options = {}) {
  const detail::matrix_ref<const typename Operator::element_type>* const no_factor = nullptr;
  return detail::run_solver(executor, solution, matrix, lambda, right, no_factor, options);
}

//! The same with the preconditioner `factor * transpose(factor) + diag(lambda)`, for a factor such as that of
//! `pivoted_cholesky_into`. `lambda` must be positive.
template <class Executor, class Solution, class Operator, class Lambda = double, class Right, class Factor>
LOSSFOLD_LOCAL solve_report conjugate_gradient(const Executor& executor, Solution&& solution,
                                               const Operator& matrix, Lambda&& lambda, Right&& right,
                                               const solve_options& options, Factor&& factor) {
  const auto columns = detail::input_matrix<typename Operator::element_type>(factor, "the factor");
  detail::expect_shape(columns, "the factor", matrix.rows(), columns.columns,
                       "a row for each row of the matrix");
  return detail::run_solver(executor, solution, matrix, lambda, right, &columns, options);
}

}  // namespace lossfold
