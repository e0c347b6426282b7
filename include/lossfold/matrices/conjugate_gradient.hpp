//! Solves `(K + λI) a = b` for a symmetric, positive semidefinite kernel matrix.
#pragma once

#include <optional>
#include <vector>

#include <lossfold/detail/matrices/solvers/panel_solver.hpp>
#include <lossfold/reduce.hpp>

namespace lossfold {
namespace detail {

//! There may be no `factor`.
template <class Executor, class T>
LOSSFOLD_LOCAL solve_report solve_system(const Executor& executor, const matrix_ref<T>& solution,
                                         const linear_system<T>& system, const matrix_ref<const T>& right,
                                         const matrix_ref<const T>* factor, const solve_options& options) {
  check_shift(executor, system.shift, "lambda", true);
  if (factor != nullptr) check_shift(executor, system.shift, "with a preconditioner, lambda", false);
  checked("the tolerance", options.tolerance, options.tolerance >= 0, "not negative");
  if (options.max_iterations < 0) reject("max_iterations is negative: ", options.max_iterations);
  if (options.side_reports != nullptr) options.side_reports->assign(right.columns, {0, 0, true});
  if (right.rows == 0 || right.columns == 0) return {0, 0, true};

  auto context = open_context(executor);
  const index_t sides = least(right.columns, tuning::pairwise::panel_sides);
  std::optional<low_rank_preconditioner<Executor, T>> preconditioner;
  if (factor != nullptr) preconditioner.emplace(executor, context, *factor, system.shift, sides);
  panel_solver<Executor, T> solver(executor, context, system, preconditioner ? &*preconditioner : nullptr,
                                   sides, options);
  for (index_t first = 0; first < right.columns; first += sides) {
    solver.solve(solution.some_columns(first, sides), right.some_columns(first, sides));
    for (index_t s = first; options.side_reports != nullptr && s < least(first + sides, right.columns); ++s)
      (*options.side_reports)[s] = solver.side(s - first).report;
  }
  check_solved(solver.report(), options.may_stop_short);
  return solver.report();
}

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

//! Solves `(matrix + diag(lambda)) solution = right`. `right` is `{rows}` or `{rows, sides}`, and `lambda` is
//! a number or `{rows}`. The vectors stay where the executor runs; the call waits for a few numbers in each
//! iteration, so it cannot be captured. A solve that fails throws a `solve_error`, and leaves the best
//! estimate that was found, whose residual is at most that of the start.
template <class Executor, class Solution, class Operator, class Lambda = double, class Right>
LOSSFOLD_LOCAL solve_report conjugate_gradient(const Executor& executor, Solution&& solution,
                                               const Operator& matrix, Lambda&& lambda, Right&& right,
                                               const solve_options& options = {}) {
  const detail::matrix_ref<const typename Operator::element_type>* const no_factor = nullptr;
  return detail::run_solver(executor, solution, matrix, lambda, right, no_factor, options);
}

//! The same, preconditioned by `factor * transpose(factor) + diag(lambda)`, as from `pivoted_cholesky_into`.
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
