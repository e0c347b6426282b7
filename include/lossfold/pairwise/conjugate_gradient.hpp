//! Solves `(K + λI) a = b` for a symmetric, positive semidefinite kernel matrix.
#pragma once

#include <cmath>
#include <functional>

#include <lossfold/detail/core/parameter.hpp>
#include <lossfold/pairwise/detail/preconditioner.hpp>
#include <lossfold/pairwise/products.hpp>

namespace lossfold {

//! Residuals are relative: `|b - (K + λI) a| / |b|`.
struct solve_options {
  double tolerance = 1e-4;
  int max_iterations = 1000;
  //! Start from what the solution holds, not from zero.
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

//! The solver's vectors, and its steps on one item of them. Only what the product touches is a `T`.
template <class T>
struct krylov_vectors {
  enum class step { start, resume, turn, complete_image, advance, round_estimate, measure };

  matrix_ref<T> solution;
  matrix_ref<const T> right;
  double lambda;
  double* estimate;
  double* residual;
  double* direction;
  double* image;  //!< `(K + λI) direction`.
  T* operand;
  T* product;  //!< `K operand`.

  step action;
  double factor;
  const double* preconditioned;

  LOSSFOLD_HD void operator()(index_t i) const {
    switch (action) {
      case step::start:
        estimate[i] = direction[i] = 0;
        residual[i] = right(i);
        break;
      case step::resume:
        estimate[i] = solution(i);
        break;
      case step::turn:
        // Rounded before use, so that the product is that of the direction taken.
        operand[i] = static_cast<T>(preconditioned[i] + (factor == 0 ? 0 : factor * direction[i]));
        direction[i] = operand[i];
        break;
      case step::complete_image:
        image[i] = product[i] + lambda * direction[i];
        break;
      case step::advance:
        estimate[i] += factor * direction[i];
        residual[i] -= factor * image[i];
        break;
      case step::round_estimate:
        operand[i] = solution(i) = static_cast<T>(estimate[i]);
        break;
      case step::measure:
        estimate[i] = operand[i];
        residual[i] = right(i) - (product[i] + lambda * estimate[i]);
        break;
    }
  }
};

template <class Executor, class Matrix, class T = typename Matrix::number>
class LOSSFOLD_LOCAL conjugate_gradient_solver {
  using step = typename krylov_vectors<T>::step;

 public:
  template <class Context>
  conjugate_gradient_solver(const Executor& executor, Context& context, const Matrix& matrix, double lambda,
                            const matrix_ref<T>& solution, const matrix_ref<const T>& right)
      : executor_(executor), matrix_(matrix), size_(matrix.rows()) {
    const auto wide = [&] { return context.template allocate<double>(size_); };
    const auto narrow = [&] { return context.template allocate<T>(size_); };
    vectors_ = {solution, right, lambda, wide(), wide(), wide(), wide(), narrow(), narrow(), {}, 0, nullptr};
  }

  template <class Preconditioner>
  solve_report solve(const Preconditioner& preconditioner, const solve_options& options) {
    run(step::start);
    right_norm_ = std::sqrt(dot(vectors_.residual, vectors_.residual));
    if (right_norm_ == 0) {
      run(step::round_estimate);
      return {0, 0, true};
    }
    solve_report report{0, 1, false};
    if (options.warm_start) {
      run(step::resume);
      report.residual = true_residual();
    }
    // Rounding lets the recurrence drift from the true residual. Start afresh for as long as that helps.
    bool helped = false;
    do {
      const double before = report.residual;
      iterate(preconditioner, options, report);
      report.residual = true_residual();
      report.converged = report.residual <= options.tolerance;
      helped = report.residual < 0.9 * before;
    } while (helped && !report.converged && report.iterations < options.max_iterations);
    return report;
  }

 private:
  template <class Preconditioner>
  void iterate(const Preconditioner& preconditioner, const solve_options& options, solve_report& report) {
    double previous = infinite<double>;
    while (report.residual > options.tolerance && report.iterations < options.max_iterations) {
      vectors_.preconditioned = preconditioner.apply(vectors_.residual);
      const double alignment = dot(vectors_.residual, vectors_.preconditioned);
      run(step::turn, alignment / previous);
      previous = alignment;
      multiply();
      run(step::complete_image);
      const double curvature = dot(vectors_.direction, vectors_.image);
      if (!(curvature > 0 && alignment > 0)) return;  // Not positive definite, at this precision.
      run(step::advance, alignment / curvature);
      report.residual = relative_residual();
      ++report.iterations;
      if (options.progress) options.progress(report.iterations, report.residual);
    }
  }

  //! Writes the solution, and replaces the recurrence's residual with that of what was written.
  double true_residual() {
    run(step::round_estimate);
    multiply();
    run(step::measure);
    return relative_residual();
  }

  [[nodiscard]] double relative_residual() const {
    return std::sqrt(dot(vectors_.residual, vectors_.residual)) / right_norm_;
  }

  void run(step action, double factor = 0) {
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
//! for a few numbers in each iteration, so it cannot be captured. Not converging is reported, not thrown.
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
