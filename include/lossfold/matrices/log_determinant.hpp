//! The log-determinant of a shifted kernel matrix: exact, or by preconditioned stochastic Lanczos quadrature.
#pragma once

#include <lossfold/detail/matrices/solvers/probing.hpp>

namespace lossfold {

//! Of `matrix + diag(lambda)`, for a symmetric, positive semidefinite matrix and a positive number or
//! `{rows}`. Beyond `options.exact_points` it is an estimate, and the same seed gives the same bits. It
//! waits, and throws a `solve_error` if a solve fails.
template <class Executor, class Operator, class Lambda, class T = typename Operator::element_type>
LOSSFOLD_LOCAL estimate log_determinant(const Executor& executor, const Operator& matrix, Lambda&& lambda,
                                        const estimate_options& options = {}) {
  using namespace detail;
  const layout no_output = layout_of(matrix_ref<T>{}, {output_name});
  const diagonal_shift<T> shift = shift_of<T>(lambda, matrix.rows());
  const linear_system<T> own{
      matrix.rows(),
      bind_operator<true>(executor, matrix, "log_determinant", no_output, layout_of(shift.items, {"lambda"})),
      shift};
  check_options(options);
  if (own.size == 0) return {0, 0, {0, 0, true}};
  check_shift(executor, shift, "for a log-determinant, lambda", false);

  auto context = open_context(executor);
  const auto system = make_covariance(executor, context, matrix, own);
  check_definite(executor, system);
  solve_plan plan = first_plan(system, options);
  return solve_by_plan(system, options, plan, [&](const solve_plan& attempt) {
    auto scratch = open_context(executor);
    if (attempt.is_exact)
      return estimate{
          factor_exactly(executor, allocate_dense(scratch, own.size, own.size), system), 0, {0, 0, true}};
    factored_system<Executor> factored(executor, scratch, system, attempt, options,
                                       least(options.probes, panel_probes), false);
    return probe(executor, factored, options, 0, 0, [](index_t /*given*/, index_t /*probes*/) {});
  });
}

}  // namespace lossfold
