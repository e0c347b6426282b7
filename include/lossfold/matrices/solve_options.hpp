//! What goes into a solve, beside its arrays, and what comes out.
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

//! Why a solve failed. Of several causes, a report has the last in this list.
enum class solve_failure : std::uint8_t {
  none,
  out_of_iterations,
  out_of_precision,
  not_finite,
  not_positive_definite
};

//! Of several right-hand sides, it has the most iterations and the greatest residual.
struct solve_report {
  int iterations = 0;
  //! Of the solution as it was written, from a product of its own.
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
  //! Return the report of a solve that fails. A matrix that is not positive definite throws even so.
  bool may_stop_short = false;
};

//! For the calls that make their own preconditioner `P`.
struct estimate_options {
  //! Of a likelihood's residuals, relative, in the norm of `P⁻¹`. A predicted mean is within `10 tolerance`
  //! of the posterior's deviation, and a variance within `5 tolerance` of itself.
  double tolerance = 1e-2;
  int max_iterations = 1000;
  //! The columns of the preconditioner's factor. If it is not given, it grows until the solves are quick.
  std::optional<index_t> rank{};
  //! Up to 15 probes share a product.
  int probes = 15;
  std::uint64_t seed = 0;
  //! As in `solve_options`.
  std::function<void(int iteration, double residual)> progress{};
  //! As in `solve_options`. The call then makes no second attempt with a greater rank or in double.
  bool may_stop_short = false;
  //! Up to this many points, the matrix is stored and factorised in double, and the results are exact. That
  //! is also done in predictions from three times as many, and for five times where iterations are slow.
  index_t exact_points = 4096;
  //! Has predictions take a hierarchical matrix's products as exact. Otherwise they check their solves with
  //! the exact matrix, in quadratic time.
  bool trusts_hierarchy = false;
};

struct estimate {
  double value = 0;
  //! From the probes' scatter and a bound on what stopping the solves left out. Zero if the value is exact.
  double standard_error = 0;
  solve_report solves;
};

namespace detail {

//! Throws for a failure that the caller did not ask to be given.
inline void check_solved(const solve_report& report, bool may_stop_short) {
  if (!report.converged && (!may_stop_short || report.cause == solve_failure::not_positive_definite))
    throw solve_error(report);
}

//! For a failure that is found without iterating.
[[noreturn]] inline void fail(solve_failure cause) { throw solve_error({0, 0, false, cause}); }

}  // namespace detail
}  // namespace lossfold
