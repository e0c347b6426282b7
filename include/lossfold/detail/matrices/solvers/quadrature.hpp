//! Lanczos quadrature of the matrix logarithm, from the steps of conjugate gradients.
#pragma once

#include <cmath>
#include <vector>

#include <lossfold/detail/matrices/solvers/panel_solver.hpp>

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

}  // namespace lossfold::detail
