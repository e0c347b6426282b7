//! The log-determinant of a shifted kernel matrix: exact, or by preconditioned stochastic Lanczos quadrature.
#pragma once

#include <lossfold/detail/matrices/solvers/probing.hpp>

namespace lossfold {

//! `log det(matrix + diag(lambda))`. The matrix is symmetric and positive semidefinite, and `lambda` is a
//! positive number or `{rows}` of them. Above `options.exact_points` the result is an estimate, and the same
//! seed gives the same bits. The call synchronizes the stream, and throws `solve_error` if a solve fails.
template <class Executor, class Operator, class Lambda, class T = typename Operator::element_type>
LOSSFOLD_LOCAL estimate log_determinant(const Executor& executor, const Operator& matrix, Lambda&& lambda,
                                        const estimate_options& options = {}) {
  using namespace detail;
  const diagonal_shift<T> shift = shift_of<T>(lambda, matrix.rows());
  const linear_system<T> own{matrix.rows(),
                             bind_operator<true>(executor, matrix, "log_determinant", absent_output<T>(),
                                                 layout_of(shift.items, {"lambda"})),
                             shift};
  check_options(options);
  if (own.size == 0) return {0, 0, solved_exactly};
  check_shift(executor, shift, "for a log-determinant, lambda", false);

  auto context = open_context(executor);
  const auto system = make_covariance(executor, context, matrix, own);
  check_definite(executor, system);
  solve_plan plan = first_plan(system, options);
  return solve_by_plan(system, options, plan, [&](const solve_plan& attempt) {
    auto scratch = open_context(executor);
    if (attempt.is_exact)
      return estimate{factor_exactly(executor, allocate_dense(scratch, own.size, own.size), system), 0,
                      solved_exactly};
    factored_system<Executor> factored(executor, scratch, system, attempt, options,
                                       least(options.probes, panel_probes), false);
    return probe(executor, factored, options, 0, 0, [](index_t /*given*/, index_t /*probes*/) {});
  });
}

}  // namespace lossfold
