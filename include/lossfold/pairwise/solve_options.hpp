//! What goes into a solve, beside its arrays, and what comes out.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <lossfold/config.hpp>

namespace lossfold {

//! Of several right-hand sides, it has the most iterations and the greatest residual.
struct solve_report {
  int iterations = 0;
  //! Of the solution as it was written, from a product of its own.
  double residual = 0;
  //! Whether that residual is within the tolerance.
  bool converged = false;
};

//! Residuals are relative, for each right-hand side: `|b - (K + λI) a| / |b|`.
struct solve_options {
  double tolerance = 1e-4;
  int max_iterations = 1000;
  //! Start from what the solution holds, not from zero, unless that is NaN or wrong in every digit.
  bool warm_start = false;
  //! Called after each iteration, counted from 1, with the recurrence's estimate of the residual: the
  //! greatest among the sides that took part.
  std::function<void(int iteration, double residual)> progress{};
  //! If not null, it gets a report for each right-hand side.
  std::vector<solve_report>* side_reports = nullptr;
};

//! For the calls that make their own preconditioner `P`. Their residuals are relative in the norm of `P⁻¹`.
struct estimate_options {
  double tolerance = 1e-2;
  int max_iterations = 1000;
  //! The columns of the preconditioner's factor.
  index_t rank = 400;
  //! Up to 16 right-hand sides share a product, and a likelihood takes one for its targets.
  int probes = 15;
  std::uint64_t seed = 0;
  //! As in `solve_options`.
  std::function<void(int iteration, double residual)> progress{};
};

struct estimate {
  double value = 0;
  //! From the probes' scatter and a bound on what stopping the solves left out.
  double standard_error = 0;
  solve_report solves;
};

}  // namespace lossfold
