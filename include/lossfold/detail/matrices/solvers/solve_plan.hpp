//! Chooses how to solve with a covariance. It tries the cheapest method first, and after a failure moves on
//! to products in double, a preconditioner of higher rank, or the dense Cholesky factor.
#pragma once

#include <algorithm>
#include <cmath>

#include <lossfold/detail/matrices/solvers/covariance.hpp>
#include <lossfold/detail/matrices/solvers/panel_solver.hpp>

namespace lossfold::detail {

inline void check_options(const estimate_options& options) {
  checked("the tolerance", options.tolerance, options.tolerance >= 0 && options.tolerance < 1,
          "from 0 to below 1");
  if (options.max_iterations < 1)
    reject("max_iterations must be at least 1, but is ", options.max_iterations);
  if (options.probes < 2) reject("a standard error needs at least 2 probes, but there are ", options.probes);
  if (options.rank.value_or(0) < 0) reject("the rank is negative: ", options.rank.value_or(0));
  if (options.exact_points < 0) reject("exact_points is negative: ", options.exact_points);
}

struct solve_plan {
  bool is_exact = false;  //!< Whether to use the dense Cholesky factor, in place of iterations.
  index_t rank = 0;       //!< Of the preconditioner's factor.
  //! Whether the iterations take exact products in double, in place of the operator's own.
  bool in_double = false;
  //! For each solve of this attempt.
  int max_iterations = 0;
};

//! The plan to try first. It is exact for up to `reach` times `options.exact_points` points.
template <class Matrix>
solve_plan first_plan(const covariance<Matrix>& system, const estimate_options& options, index_t reach = 1) {
  const auto size = static_cast<double>(system.size());
  // The rounding errors of a row's entries add up as a random walk, and must stay well below the shift.
  const double product_error = system.native.rounding * system.trace / std::sqrt(size);
  return {ceil_div(system.size(), reach) <= options.exact_points,
          options.rank.value_or(tuning::process::first_rank(system.size(), system.is_hierarchical)),
          !system.is_hierarchical && system.least_shift < 64 * product_error};
}

//! Returns `attempt(plan)`. Whenever that throws `solve_error`, it strengthens `plan` and tries again, until
//! no stronger plan is left. The attempts share `options.max_iterations`.
template <class Matrix, class Attempt>
LOSSFOLD_LOCAL auto solve_by_plan(const covariance<Matrix>& system, const estimate_options& options,
                                  solve_plan& plan, const Attempt& attempt) {
  using namespace tuning::process;
  const bool may_be_exact = ceil_div(system.size(), exact_reach) <= options.exact_points;
  const bool is_rounded = system.native.rounding > std::numeric_limits<double>::epsilon();
  for (int spent = 0;;) {
    const index_t next_rank = least(rank_growth * plan.rank, most_rank(system.size()));
    const bool may_grow = !options.may_stop_short && !options.rank && (may_be_exact || next_rank > plan.rank);
    const int left = options.max_iterations - spent;
    plan.max_iterations = may_grow ? std::min(left, patience) : left;
    try {
      return attempt(plan);
    } catch (const solve_error& error) {
      solve_report report = error.report();
      spent = report.iterations += spent;
      const bool may_retry = !plan.is_exact && !options.may_stop_short && spent < options.max_iterations;
      const bool is_slow = may_retry && may_grow && report.cause == solve_failure::out_of_iterations;
      const bool is_coarse = may_retry && report.cause == solve_failure::out_of_precision;
      if ((is_slow || is_coarse) && may_be_exact) {
        plan.is_exact = true;
      } else if (is_coarse && is_rounded && !plan.in_double && !system.is_hierarchical) {
        plan.in_double = true;
      } else if (is_slow) {
        plan.rank = next_rank;
      } else {
        throw solve_error(report);
      }
    }
  }
}

//! A covariance `A` with its preconditioner `P`, a solver and the solver's arrays. `A - P` is positive
//! semidefinite, so a residual's `rᵀP⁻¹r` bounds the error of `bᵀA⁻¹b`.
template <class Executor>
class LOSSFOLD_LOCAL factored_system {
 public:
  //! Its arrays are in `context`'s scratch memory. If `refines`, the solver measures its residuals with exact
  //! products in double, which makes its restarts iterative refinement.
  template <class Context, class Matrix>
  factored_system(const Executor& executor, Context& context, const covariance<Matrix>& source,
                  const solve_plan& plan, const estimate_options& options, index_t sides, bool refines)
      : system(system_of(executor, source, plan, refines)),
        factor(factor_by_pivots(executor, context, source.matrix, plan.rank, 0, options.seed)),
        preconditioner(executor, context, factor.columns, system.shift, sides),
        solver(executor, context, system, &preconditioner, sides,
               {options.tolerance, plan.max_iterations, false, options.progress}),
        right(allocate_columns<double>(context, system.size, sides)),
        solution(allocate_columns<double>(context, system.size, sides)),
        rounding(std::min<double>(system.rounding, std::numeric_limits<float>::epsilon()) *
                 (static_cast<double>(system.size) + source.trace / source.least_shift)),
        may_stop_short_(options.may_stop_short) {}

  //! Solves with the first `sides` columns of `right`.
  void solve(index_t sides, const stopping_rule& rule) {
    solver.solve(solution.some_columns(0, sides), right.some_columns(0, sides).read_only(), rule);
    check_solved(solver.report(), may_stop_short_);
  }

  linear_system<double> system;
  pivoted_factor factor;
  low_rank_preconditioner<Executor, double> preconditioner;
  panel_solver<Executor, double> solver;
  matrix_ref<double> right;
  matrix_ref<double> solution;
  //! A bound on the error that rounded entries cause in the log-determinant. If their errors all have one
  //! sign, they act like a change of the shift.
  double rounding;

 private:
  template <class Matrix>
  static linear_system<double> system_of(const Executor& executor, const covariance<Matrix>& source,
                                         const solve_plan& plan, bool refines) {
    const auto exact = [&executor, &source](const matrix_ref<double>& product,
                                            const matrix_ref<const double>& operand) {
      run_product<true>(executor, product, source.matrix, operand);
    };
    if (plan.in_double) return {source.size(), exact, source.shift()};
    linear_system<double> native = source.native;
    if (refines) native.multiply_exactly = exact;
    return native;
  }

  bool may_stop_short_;
};

}  // namespace lossfold::detail
