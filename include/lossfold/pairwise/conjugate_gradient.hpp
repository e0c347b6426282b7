//! Solves `(K + λI) a = b` for a symmetric, positive semidefinite kernel matrix.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>

#include <lossfold/detail/core/parameter.hpp>
#include <lossfold/pairwise/detail/preconditioner.hpp>
#include <lossfold/pairwise/products.hpp>

namespace lossfold {

//! Residuals are relative: `|b - (K + λI) a| / |b|`.
struct solve_options {
  double tolerance = 1e-4;
  int max_iterations = 1000;
  //! Start from what the solution holds, not from zero, unless that is NaN or wrong in every digit.
  bool warm_start = false;
  //! Called after each iteration, counted from 1, with the recurrence's estimate of the residual.
  std::function<void(int iteration, double residual)> progress;
};

struct solve_report {
  int iterations = 0;
  //! Of the solution as it was written, from a product of its own.
  double residual = 0;
  //! Whether that residual is within the tolerance.
  bool converged = false;
};

namespace detail {

struct item_magnitude {
  LOSSFOLD_HD double operator()(double x) const { return lossfold::abs(x); }
};

//! The solver's vectors, and its updates of one item of them. They are in units of `scale`, a power of two
//! near the largest item of `right`, so that their squares stay in range. Only what the product touches is a
//! `T`.
template <class T>
struct krylov_vectors {
  enum class update { fill, start, turn, complete_image, advance, save, restore, round_estimate, measure };

  matrix_ref<T> solution;
  matrix_ref<const T> right;
  double lambda;
  double* estimate;
  double* residual;
  double* direction;
  double* image;  //!< `(K + λI) direction`.
  T* operand;
  T* product;  //!< `K operand`.

  double scale = 1;
  update action{};
  double factor = 0;
  const double* preconditioned = nullptr;
  matrix_ref<T> copy{};  //!< An estimate as it would be written.

  LOSSFOLD_HD void operator()(index_t i) const {
    switch (action) {
      case update::fill:
        solution(i) = static_cast<T>(factor);
        break;
      case update::start:
        estimate[i] = direction[i] = 0;
        residual[i] = right(i) / scale;
        break;
      case update::turn:
        // Rounded before use, so that the product is that of the direction taken.
        operand[i] = static_cast<T>(preconditioned[i] + (factor == 0 ? 0 : factor * direction[i]));
        direction[i] = operand[i];
        break;
      case update::complete_image:
        image[i] = product[i] + lambda * direction[i];
        break;
      case update::advance:
        estimate[i] += factor * direction[i];
        residual[i] -= factor * image[i];
        break;
      case update::save:
        copy(i) = static_cast<T>(estimate[i] * scale);
        break;
      case update::restore:
        estimate[i] = copy(i) / scale;
        break;
      case update::round_estimate:
        solution(i) = static_cast<T>(estimate[i] * scale);
        estimate[i] = solution(i) / scale;
        operand[i] = static_cast<T>(estimate[i]);
        break;
      case update::measure:
        residual[i] = right(i) / scale - (product[i] + lambda * estimate[i]);
        break;
    }
  }
};

template <class Executor, class Matrix, class T = typename Matrix::number>
class LOSSFOLD_LOCAL conjugate_gradient_solver {
  using update = typename krylov_vectors<T>::update;

  //! The estimate with the least residual among those offered.
  struct checkpoint {
    matrix_ref<T> copy{};
    double residual = std::numeric_limits<double>::max();
  };

 public:
  template <class Context>
  conjugate_gradient_solver(const Executor& executor, Context& context, const Matrix& matrix, double lambda,
                            const matrix_ref<T>& solution, const matrix_ref<const T>& right)
      : executor_(executor), matrix_(matrix), size_(matrix.rows()) {
    const auto wide = [&] { return context.template allocate<double>(size_); };
    const auto narrow = [&] { return context.template allocate<T>(size_); };
    vectors_ = {solution, right, lambda, wide(), wide(), wide(), wide(), narrow(), narrow()};
    best_.copy = {narrow(), size_, 1, 1, 0};
    for (checkpoint& candidate : candidates_) candidate.copy = {narrow(), size_, 1, 1, 0};
  }

  template <class Preconditioner>
  solve_report solve(const Preconditioner& preconditioner, const solve_options& options) {
    const double largest = largest_of_right();
    if (!is_finite(largest)) {
      run(update::fill, scalar::nan<double>());
      return {0, scalar::nan<double>(), false};
    }
    if (largest == 0) {
      run(update::fill, 0);
      return {0, 0, true};
    }
    vectors_.scale = std::ldexp(1.0, std::ilogb(largest));
    solve_report report{0, start(options.warm_start), false};
    offer(best_, report.residual);

    // Rounding lets the recurrence drift from the true residual. Start afresh for as long as that helps.
    bool helped = false;
    do {
      const double before = report.residual;
      iterate(preconditioner, options, report);
      report.residual = true_residual();
      offer(best_, report.residual);
      helped = is_less(report.residual, 0.9 * before);
    } while (helped && !reaches(report, options) && report.iterations < options.max_iterations);

    if (!reaches(report, options)) report.residual = fall_back();
    report.converged = reaches(report, options);
    return report;
  }

 private:
  static bool reaches(const solve_report& report, const solve_options& options) {
    return !lossfold::isnan(report.residual) && report.residual <= options.tolerance;
  }

  [[nodiscard]] double largest_of_right() const {
    for_each_item(executor_, size_, 1, widen_column<T>{vectors_.right, 0, vectors_.residual});
    return lossfold::reduce(executor_, reducer::max{}, item_magnitude{}, view(vectors_.residual, size_));
  }

  //! Returns the residual of the first estimate.
  double start(bool warm) {
    run(update::start);
    right_norm_ = std::sqrt(dot(vectors_.residual, vectors_.residual));
    if (!warm) return 1;
    restore(vectors_.solution);
    const double residual = true_residual();
    if (is_less(residual, 1.0 / std::numeric_limits<T>::epsilon())) return residual;
    run(update::start);
    return 1;
  }

  template <class Preconditioner>
  void iterate(const Preconditioner& preconditioner, const solve_options& options, solve_report& report) {
    double previous = 0;
    while (is_less(options.tolerance, report.residual) && report.iterations < options.max_iterations) {
      vectors_.preconditioned = preconditioner.apply(vectors_.residual);
      const double alignment = dot(vectors_.residual, vectors_.preconditioned);
      run(update::turn, previous == 0 ? 0 : alignment / previous);
      previous = alignment;
      multiply();
      run(update::complete_image);
      const double curvature = dot(vectors_.direction, vectors_.image);
      if (!(is_less(0.0, curvature) && is_less(0.0, alignment)))
        return;  // Not positive definite, as rounded.
      run(update::advance, alignment / curvature);
      report.residual = relative_residual();
      ++report.iterations;
      offer(candidate_for(report.iterations), report.residual);
      if (options.progress) options.progress(report.iterations, report.residual);
    }
  }

  //! The recurrence misjudges late iterates most, so each fourfold span of iterations keeps its own best.
  checkpoint& candidate_for(int iteration) {
    std::size_t span = 0;
    for (; iteration >= 4 && span + 1 < candidates_.size(); iteration /= 4) ++span;
    return candidates_[span];
  }

  //! Writes the best estimate of a solve that failed, and returns its residual.
  double fall_back() {
    for (const checkpoint& candidate : candidates_) {
      if (candidate.residual >= best_.residual) continue;
      restore(candidate.copy);
      offer(best_, true_residual());
    }
    restore(best_.copy);
    return true_residual();
  }

  void offer(checkpoint& holder, double residual) {
    if (!is_less(residual, holder.residual)) return;
    holder.residual = residual;
    vectors_.copy = holder.copy;
    run(update::save);
  }

  void restore(const matrix_ref<T>& copy) {
    vectors_.copy = copy;
    run(update::restore);
  }

  //! Writes the solution, and replaces the recurrence's residual with that of what was written.
  double true_residual() {
    run(update::round_estimate);
    multiply();
    run(update::measure);
    return relative_residual();
  }

  [[nodiscard]] double relative_residual() const {
    return std::sqrt(dot(vectors_.residual, vectors_.residual)) / right_norm_;
  }

  void run(update action, double factor = 0) {
    vectors_.action = action;
    vectors_.factor = factor;
    for_each_item(executor_, size_, 1, vectors_);
  }

  void multiply() const {
    run_product<1>(executor_, matrix_ref<T>{vectors_.product, size_, 1, 1, 0}, matrix_,
                   matrix_ref<const T>{vectors_.operand, size_, 1, 1, 0});
  }

  double dot(const double* a, const double* b) const {
    return lossfold::sum(executor_, times{}, view(a, size_), view(b, size_));
  }

  const Executor& executor_;
  Matrix matrix_;
  index_t size_;
  double right_norm_ = 0;
  krylov_vectors<T> vectors_{};
  checkpoint best_;                       //!< By true residuals.
  std::array<checkpoint, 5> candidates_;  //!< By the recurrence's.
};

template <bool Preconditioned, class Executor, class Solution, class Kernel, class T, class Right>
LOSSFOLD_LOCAL solve_report run_solver(const Executor& executor, Solution& solution,
                                       const kernel_matrix<Kernel, T>& matrix, double lambda, Right& right,
                                       const matrix_ref<const T>& factor, const solve_options& options) {
  expect_square(matrix, "conjugate_gradient");
  checked("lambda", lambda, lambda >= 0, "not negative");
  checked("the tolerance", options.tolerance, options.tolerance >= 0, "not negative");
  if (options.max_iterations < 0) reject("max_iterations is negative: ", options.max_iterations);
  const auto a = output_matrix<T>(solution, "the solution");
  const auto b = input_matrix<T>(right, right_name);
  expect_shape(a, "the solution", matrix.rows(), 1, "one item for each column of the matrix");
  expect_shape(b, right_name, matrix.rows(), 1, "one item for each row of the matrix");
  auto bound = bind_checked(executor, matrix, layout_of(a, {"the solution"}), layout_of(b, {right_name}),
                            layout_of(factor, {"the factor"}));
  auto context = open_context(executor);
  context.check_can_wait();
  if (matrix.rows() == 0) return {0, 0, true};

  conjugate_gradient_solver<Executor, decltype(bound)> solver(executor, context, bound, lambda, a, b);
  if constexpr (Preconditioned) {
    return solver.solve(low_rank_preconditioner<Executor, T>(executor, context, factor, lambda), options);
  } else {
    return solver.solve(no_preconditioner{}, options);
  }
}

}  // namespace detail

//! Solves `(matrix + lambda I) solution = right`. The vectors stay where the executor runs; the call waits
//! for a few numbers in each iteration, so it cannot be captured. Not converging is reported, not thrown,
//! and leaves the best estimate that was found, whose residual is at most that of the start.
template <class Executor, class Solution, class Kernel, class T, class Right>
LOSSFOLD_LOCAL solve_report conjugate_gradient(const Executor& executor, Solution&& solution,
                                               const kernel_matrix<Kernel, T>& matrix, double lambda,
                                               Right&& right, const solve_options& options = {}) {
  return detail::run_solver<false>(executor, solution, matrix, lambda, right, {}, options);
}

//! The same, preconditioned by `factor * transpose(factor) + lambda I`, as from `pivoted_cholesky_into`.
template <class Executor, class Solution, class Kernel, class T, class Right, class Factor>
LOSSFOLD_LOCAL solve_report conjugate_gradient(const Executor& executor, Solution&& solution,
                                               const kernel_matrix<Kernel, T>& matrix, double lambda,
                                               Right&& right, const solve_options& options, Factor&& factor) {
  const auto columns = detail::input_matrix<T>(factor, "the factor");
  detail::expect_shape(columns, "the factor", matrix.rows(), columns.columns,
                       "a row for each row of the matrix");
  detail::checked("with a preconditioner, lambda", lambda, lambda > 0, "positive");
  return detail::run_solver<true>(executor, solution, matrix, lambda, right, columns, options);
}

}  // namespace lossfold
