//! The options, reports and errors of the solvers.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <lossfold/config.hpp>

namespace lossfold {

//! Why a solve failed. If there are several causes, a report has the one that is last in this list.
enum class solve_failure : std::uint8_t {
  none,
  out_of_iterations,
  out_of_precision,
  not_finite,
  not_positive_definite
};

//! How a solve went. For several right-hand sides, it has the most iterations and the greatest residual.
struct solve_report {
  int iterations = 0;
  //! The relative residual of the solution that was written, measured by one more product.
  double residual = 0;
  //! Whether that residual is within the tolerance.
  bool converged = false;
  solve_failure cause = solve_failure::none;
};

//! What a solve throws when it fails. The message names the cause, and what to do about it.
class solve_error : public std::runtime_error {
 public:
  explicit solve_error(const solve_report& report) : std::runtime_error(explain(report)), report_(report) {}

  [[nodiscard]] const solve_report& report() const noexcept { return report_; }
  [[nodiscard]] solve_failure cause() const noexcept { return report_.cause; }

 private:
  static std::string explain(const solve_report& report) {
    std::ostringstream text;
    text << "lossfold: a solve failed";
    if (report.iterations > 0)
      text << " with a residual of " << report.residual << " after " << report.iterations << " iterations";
    text << ": " << advice(report.cause);
    return text.str();
  }

  static const char* advice(solve_failure cause) {
    switch (cause) {
      case solve_failure::not_positive_definite:
        return "the matrix is not positive definite. Use a kernel that is a covariance for points of this "
               "dimension; repeated points also need a positive noise or lambda.";
      case solve_failure::not_finite:
        return "a number is not finite. Look for NaN or infinity in the points, in the targets or the "
               "right-hand side, and in the kernel's values.";
      case solve_failure::out_of_precision:
        return "it ran out of precision. Raise the noise or lambda, or the tolerance; use double, or a finer "
               "hierarchical matrix; or set may_stop_short to take the best estimate.";
      default:
        return "it ran out of iterations. Raise max_iterations or the preconditioner's rank, or set "
               "may_stop_short to take the best estimate.";
    }
  }

  solve_report report_;
};

//! The options of `conjugate_gradient`. The tolerance bounds the relative residual of each right-hand side,
//! `|b - (K + λI) a| / |b|`.
struct solve_options {
  double tolerance = 1e-4;
  int max_iterations = 1000;
  //! Start from the solution's contents instead of zero, unless they are NaN or wrong in every digit.
  bool warm_start = false;
  //! Called after each iteration, counted from 1, with the recurrence's estimate of the residual: the
  //! greatest among the right-hand sides that were still iterating.
  std::function<void(int iteration, double residual)> progress{};
  //! If not null, it gets a report for each right-hand side.
  std::vector<solve_report>* side_reports = nullptr;
  //! Return a failed solve's report instead of throwing. A matrix that is not positive definite still throws.
  bool may_stop_short = false;
};

//! The options of Gaussian processes and `log_determinant`, which build their own preconditioner `P`.
struct estimate_options {
  //! For a likelihood, the bound on its solves' relative residuals, in the norm of `P⁻¹`. A predicted mean is
  //! within `10 tolerance` posterior standard deviations, and a variance within a relative `5 tolerance`.
  double tolerance = 1e-2;
  int max_iterations = 1000;
  //! The rank of the preconditioner's factor. If it is not given, it grows until the solves converge quickly.
  std::optional<index_t> rank{};
  //! The number of random probe vectors, at least 2. Up to 15 share each product.
  int probes = 15;
  std::uint64_t seed = 0;
  //! As in `solve_options`.
  std::function<void(int iteration, double residual)> progress{};
  //! As in `solve_options`. The call then makes no second attempt with a greater rank or in double.
  bool may_stop_short = false;
  //! Up to this many points, the matrix is stored and factorized in double, and the results are exact.
  //! Predictions do so up to three times as many, and any call up to five times if iterations are slow.
  index_t exact_points = 4096;
  //! Lets predictions treat a hierarchical matrix's products as exact. Otherwise they check their solves with
  //! the exact matrix, in quadratic time.
  bool trusts_hierarchy = false;
};

//! A number that may come from random probes.
struct estimate {
  double value = 0;
  //! Combines the probes' scatter with a bound on the solves' truncation error. Zero if the value is exact.
  double standard_error = 0;
  solve_report solves;
};

}  // namespace lossfold
