//! Estimates a log-determinant by preconditioned stochastic Lanczos quadrature. `log det A` is `log det P`,
//! which is known, plus the trace of `log(P⁻¹A)`. Hutchinson's estimator gives that trace from random probes
//! with covariance `P`, and the solve with each probe supplies its Lanczos coefficients.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include <lossfold/detail/matrices/solvers/solve_plan.hpp>

namespace lossfold::detail {

struct quadrature {
  double value;   //!< An upper bound on the exact value.
  double excess;  //!< The most by which it can exceed the exact value.
};

//! `wᵀ log(M) w / wᵀw`, for a matrix `M` whose eigenvalues are at least 1. `steps` are those of a solve with
//! `M / unit` and the right-hand side `w`.
//!
//! `log(x)` is the integral of `1 / (1 + t) - 1 / (x + t)` over `t > 0`, and the same Krylov space solves
//! every shifted system `M + t`. The pivots of the shifted Lanczos matrix give `wᵀ(M + t)⁻¹w`, and a residual
//! that bounds its error. Over `log(t)`, the trapezoidal rule is exact to within rounding.
inline quadrature integrate_log(const std::vector<krylov_step>& steps, double unit) {
  constexpr double spacing = 0.5;
  constexpr int nodes = 120;  // On each side of t = 1.
  if (steps.empty()) return {scalar::nan<double>(), scalar::nan<double>()};
  quadrature sum{0, 0};
  for (int node = -nodes; node <= nodes; ++node) {
    const double t = std::exp(spacing * node);
    double form = 0;
    double square = 1;  // Of the relative residual, for this `t`.
    double unshifted = 1;
    double surplus = t;  // Of the next pivot, over what it is for `t = 0`.
    for (const krylov_step& step : steps) {
      const double plain = 1 / (step.length * unit);
      const double pivot = plain + surplus;
      const double fall = step.residual * step.residual / unshifted;
      form += square / pivot;
      square *= fall * (plain / pivot) * (plain / pivot);
      surplus = t + fall * plain * surplus / pivot;
      unshifted = step.residual * step.residual;
    }
    sum.value += spacing * t * (1 / (1 + t) - form);
    sum.excess += spacing * t * square / (1 + t);
  }
  return sum;
}

//! The mean of the samples. Its error also covers the amount by which each may exceed its exact value.
inline estimate mean_with_error(const std::vector<quadrature>& samples) {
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

//! One side of a panel is kept for the targets.
inline constexpr index_t panel_probes = tuning::matrices::panel_sides - 1;

//! Estimates the system's log-determinant. The first panel starts with `given` sides, 0 or 1, that the caller
//! has put in `factored.right`; such a side's squared residual must also be at most `tolerance² given_scale`.
//! After each panel's solve, it calls `visit(given sides in this panel, probes in this panel)`.
template <class Executor, class Visit>
LOSSFOLD_LOCAL estimate probe(const Executor& executor, factored_system<Executor>& factored,
                              const estimate_options& options, index_t given, double given_scale,
                              const Visit& visit) {
  const auto allowance = [&] {
    per_side norms{};
    for (int s = 0; s < tuning::matrices::panel_sides; ++s) norms[s] = factored.solver.side(s).squared_norm;
    if (given > 0) norms[0] = std::min(norms[0], given_scale);
    return norms * (options.tolerance * options.tolerance);
  };
  // With a good preconditioner the probes hardly scatter, so stopping at the tolerance would cause most of
  // the error. A few more iterations remove it.
  constexpr int least_iterations = 4;

  std::vector<quadrature> samples;
  for (index_t first = 0; first < options.probes; first += panel_probes, given = 0) {
    const auto probes = factored.right.some_columns(given, least(options.probes - first, panel_probes));
    assign(executor, probes, probe_item{factored.factor.columns, factored.system.shift, ~options.seed, first},
           1 + factored.factor.columns.columns);
    factored.solve(given + probes.columns, {residual_norm::preconditioned, allowance, least_iterations});
    for (index_t s = given; s < given + probes.columns; ++s) {
      const side_history& side = factored.solver.side(s);
      const quadrature mean = integrate_log(side.steps, factored.preconditioner.unit());
      samples.push_back({side.squared_norm * mean.value, side.squared_norm * mean.excess});
    }
    visit(given, probes.columns);
  }
  const estimate rest = mean_with_error(samples);
  return {factored.preconditioner.log_determinant() + rest.value,
          std::hypot(rest.standard_error, factored.rounding), factored.solver.report()};
}

}  // namespace lossfold::detail
