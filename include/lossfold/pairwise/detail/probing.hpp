//! Preconditioned solves with random probes, and the log-determinant that they give.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include <lossfold/pairwise/cholesky.hpp>
#include <lossfold/pairwise/detail/probe_steps.hpp>
#include <lossfold/pairwise/detail/quadrature.hpp>

namespace lossfold::detail {

//! A system with a preconditioner of its own, whose residuals are measured as `rᵀP⁻¹r`. As `P` is below the
//! system, that bounds the error of `bᵀ(K + Λ)⁻¹b`.
template <class Executor, class T>
class LOSSFOLD_LOCAL factored_system {
 public:
  //! `matrix` has the entries of the system's `K`, and is not empty. Its arrays are `context`'s scratch.
  template <class Context, class Matrix>
  factored_system(const Executor& executor, Context& context, const linear_system<T>& system,
                  const Matrix& matrix, const estimate_options& options, index_t sides)
      : factor(factorize(executor, context, matrix, options)),
        shift(system.shift),
        preconditioner(executor, context, factor, system.shift, sides),
        solver(executor, context, system, &preconditioner, sides,
               {options.tolerance, options.max_iterations, false, options.progress},
               residual_norm::preconditioned),
        right(allocate_columns<T>(context, system.size, sides)),
        solution(allocate_columns<T>(context, system.size, sides)) {}

  //! Solves with the first `sides` columns of `right`.
  void solve(index_t sides) {
    solver.solve(solution.some_columns(0, sides), right.some_columns(0, sides).read_only());
  }

  matrix_ref<const T> factor;
  diagonal_shift<T> shift;
  low_rank_preconditioner<Executor, T> preconditioner;
  panel_solver<Executor, T> solver;
  matrix_ref<T> right;
  matrix_ref<T> solution;

 private:
  template <class Context, class Matrix>
  static matrix_ref<const T> factorize(const Executor& executor, Context& context, const Matrix& matrix,
                                       const estimate_options& options) {
    const auto columns = allocate_columns<T>(context, matrix.rows(), least(options.rank, matrix.rows()));
    run_cholesky(executor, columns, exact_part(matrix), options.seed);
    return columns.read_only();
  }
};

inline void check_options(const estimate_options& options) {
  checked("the tolerance", options.tolerance, options.tolerance >= 0 && options.tolerance < 1,
          "from 0 to below 1");
  if (options.max_iterations < 1)
    reject("max_iterations must be at least 1, but is ", options.max_iterations);
  if (options.probes < 2) reject("a standard error needs at least 2 probes, but there are ", options.probes);
  if (options.rank < 0) reject("the rank is negative: ", options.rank);
}

//! The mean of the samples, with an error that also covers what each may exceed its exact value by.
inline estimate mean_of(const std::vector<quadrature>& samples) {
  const auto count = static_cast<double>(samples.size());
  double mean = 0;
  double excess = 0;
  double variance = 0;
  for (const quadrature& sample : samples) {
    mean += sample.value / count;
    excess += sample.excess / count;
  }
  for (const quadrature& sample : samples)
    variance += (sample.value - mean) * (sample.value - mean) / (count - 1);
  return {mean - excess / 2, std::sqrt(variance / count + excess * excess / 4), {}};
}

//! The log-determinant of the system. The first panel starts with `given` sides that the caller has put in
//! `right`. After each panel's solve, it calls `visit(sides that were given, all sides)`.
template <class Executor, class T, class Visit>
LOSSFOLD_LOCAL estimate probe(const Executor& executor, factored_system<Executor, T>& system,
                              const estimate_options& options, index_t given, const Visit& visit) {
  std::vector<quadrature> samples;
  for (index_t first = 0; first < options.probes; first = static_cast<index_t>(samples.size()), given = 0) {
    const auto probes = system.right.some_columns(given, options.probes - first);
    assign(executor, probes, probe_item<T>{system.factor, system.shift, ~options.seed, first},
           1 + system.factor.columns);
    system.solve(given + probes.columns);
    for (index_t s = given; s < given + probes.columns; ++s) {
      const side_history& side = system.solver.side(s);
      const quadrature mean = integrate_log(side.steps, system.preconditioner.unit());
      samples.push_back({side.squared_norm * mean.value, side.squared_norm * mean.excess});
    }
    visit(given, given + probes.columns);
  }
  const estimate rest = mean_of(samples);
  const double rounding = static_cast<double>(system.right.rows) * std::numeric_limits<T>::epsilon();
  return {system.preconditioner.log_determinant() + rest.value, std::hypot(rest.standard_error, rounding),
          system.solver.report()};
}

}  // namespace lossfold::detail
