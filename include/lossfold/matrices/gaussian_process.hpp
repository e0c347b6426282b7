//! Gaussian process regression: the marginal likelihood with its gradient, and predictions.
#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include <lossfold/detail/matrices/solvers/likelihood.hpp>
#include <lossfold/detail/matrices/solvers/posterior.hpp>

namespace lossfold {
namespace detail {
struct process_access;
}

//! A model of targets with a constant `mean` and the covariance
//! `variance * matrix + diag(noise + point_noise)`. `Operator` is a kernel matrix or a hierarchical one. The
//! process does not own its arrays, and is cheap to copy. Assign to its members to change its parameters.
template <class Operator>
class gaussian_process {
  using T = typename Operator::element_type;

 public:
  Operator matrix;
  double variance;
  double noise;  //!< The variance of the noise, not its standard deviation.
  double mean = 0;

  template <class Targets>
  gaussian_process(Operator covariances, Targets&& targets, double signal_variance, double noise_variance)
      : matrix(std::move(covariances)),
        variance(signal_variance),
        noise(noise_variance),
        targets_(detail::input_matrix<T>(targets, "the array of targets")) {
    static_assert(
        !detail::dangles<Targets>,
        "lossfold: a Gaussian process does not own its arrays, so they cannot be a temporary vector");
  }

  //! `point_noise` adds a known variance of its own to each target.
  template <class Targets, class PointNoise>
  gaussian_process(Operator covariances, Targets&& targets, double signal_variance, double noise_variance,
                   PointNoise&& point_noise)
      : gaussian_process(std::move(covariances), std::forward<Targets>(targets), signal_variance,
                         noise_variance) {
    static_assert(
        !detail::dangles<PointNoise>,
        "lossfold: a Gaussian process does not own its arrays, so they cannot be a temporary vector");
    point_noise_ = detail::input_matrix<T>(point_noise, "the points' noise");
    detail::expect_shape(point_noise_, "the points' noise", targets_.rows, 1, "one item for each target");
  }

 private:
  friend detail::process_access;

  detail::matrix_ref<const T> targets_;
  detail::matrix_ref<const T> point_noise_{};
  mutable detail::posterior_cache posterior_;
};

//! A number for each of a process's parameters.
struct likelihood_gradient {
  double by_variance = 0;
  double by_noise = 0;
  //! By `kernel.parameters()`, and then by the lengthscales of `with_lengthscales`.
  std::vector<double> by_parameters;
  double by_mean = 0;
};

//! A log marginal likelihood, and its derivatives.
struct likelihood : estimate, likelihood_gradient {
  //! The derivatives' standard errors, which are zero if they are exact.
  likelihood_gradient gradient_errors;
};

namespace detail {

struct process_access {
  template <class Operator>
  static posterior_cache& cache(const gaussian_process<Operator>& process) {
    return process.posterior_;
  }

  //! Checks the call's arguments, and returns the targets' covariance divided by the process's variance.
  template <class Executor, class Operator, class... Layouts, class T = typename Operator::element_type>
  LOSSFOLD_LOCAL static linear_system<T> system(const Executor& executor,
                                                const gaussian_process<Operator>& process,
                                                const estimate_options& options, const layout& output,
                                                const Layouts&... inputs) {
    const index_t size = process.matrix.rows();
    const auto multiply =
        bind_operator<true>(executor, process.matrix, "a Gaussian process", output,
                            layout_of(process.targets_, {"the array of targets"}),
                            layout_of(process.point_noise_, {"the points' noise"}), inputs...);
    if (size == 0) reject("a Gaussian process needs at least one point");
    expect_shape(process.targets_, "the array of targets", size, 1, "one for each row of the matrix");
    checked("the variance", process.variance, process.variance > 0, "positive");
    if (!is_finite(process.mean)) reject("the mean must be finite, but is ", process.mean);
    check_shift(executor, diagonal_shift<T>{process.noise, process.point_noise_}, "the noise", false);
    check_options(options);
    return {size, multiply, {process.noise, process.point_noise_, 1 / process.variance}};
  }

  //! The targets minus the mean, in `context`'s scratch memory.
  template <class Executor, class Context, class Operator>
  LOSSFOLD_LOCAL static matrix_ref<const double> centred_targets(const Executor& executor, Context& context,
                                                                 const gaussian_process<Operator>& process) {
    const auto targets = converted<double>(executor, context, process.targets_, 1, -process.mean);
    if (!is_finite(fold_items(executor, targets))) fail(solve_failure::not_finite);
    return targets.read_only();
  }
};

//! Scales the parts, which are of the covariance over the variance, back to the process itself.
inline likelihood assemble(const likelihood_parts& parts, double size, double variance) {
  const auto by_parameters = [](const slopes& all) {
    return std::vector<double>(std::begin(all) + diagonal_slopes, std::end(all));
  };
  const estimate& determinant = parts.log_determinant;
  const double misfit = parts.misfit + parts.shortfall / 2;
  return {{-(misfit + determinant.value + size * std::log(2 * pi * variance)) / 2,
           std::hypot(determinant.standard_error, parts.shortfall / 2) / 2, determinant.solves},
          {((misfit - size) / 2 - parts.gradient[1]) / variance, parts.gradient[0] / variance,
           by_parameters(parts.gradient), parts.by_mean},
          {std::hypot(parts.errors[1], parts.shortfall / 4) / variance, parts.errors[0] / variance,
           by_parameters(parts.errors), parts.by_mean_error}};
}

//! `variances` is empty if they are not wanted. Nothing is written unless every solve succeeds.
template <class Executor, class Operator, class T>
LOSSFOLD_LOCAL solve_report run_prediction(const Executor& executor, const matrix_ref<T>& means,
                                           const matrix_ref<T>& variances,
                                           const gaussian_process<Operator>& process,
                                           const matrix_ref<const T>& points,
                                           const estimate_options& options) {
  expect_shape(points, "the set of new points", points.rows, process.matrix.dimension(),
               "the dimension of the process's points");
  expect_shape(means, "the array of means", points.rows, 1, "one for each new point");
  const layout outputs[] = {layout_of(means, {"the array of means"}),
                            layout_of(variances, {"the array of variances"})};
  const layout inputs = layout_of(points, {"the set of new points"});
  if (variances.rows > 0) process_access::system(executor, process, options, outputs[1], outputs[0], inputs);
  const linear_system<T> own = process_access::system(executor, process, options, outputs[0], inputs);
  solve_report report = solved_exactly;
  if (points.rows == 0) return report;

  auto context = open_context(executor);
  const auto system = make_covariance(executor, context, process.matrix, own);
  const auto targets = process_access::centred_targets(executor, context, process);
  const auto new_points = widened_points(executor, context, points);
  const auto found_means = allocate_columns<double>(context, means.rows, 1);
  const auto found_variances = allocate_columns<double>(context, variances.rows, 1);
  const auto kept = find_posterior(
      executor, found_variances, report, process_access::cache(process),
      key_of(executor, system, exact_matrix(process.matrix).kernel, targets, process.variance, options),
      system, targets, process.variance, new_points, options);

  if (is_refined(system, options)) {
    multiply_at(executor, found_means, system.matrix, new_points, kept->weights().read_only());
  } else {
    const auto bound = bind_checked(executor, process.matrix, outputs[0]);
    multiply_rounded<T>(executor, found_means, kept->weights().read_only(),
                        [&](const matrix_ref<T>& product, const matrix_ref<const T>& weights) {
                          multiply_at(executor, product, bound, points, weights);
                        });
  }
  if (!is_finite(fold_items(executor, found_means))) fail(solve_failure::not_finite);
  assign(executor, means, items_of(found_means, 1, process.mean));
  assign(executor, variances, scaled_variance{found_variances.data, process.variance});
  static_cast<void>(context.fetch(found_means.data));  // Synchronizes the stream.
  return report;
}

}  // namespace detail

//! The logarithm of the targets' density, and its derivatives. Above `options.exact_points` they are
//! estimated with random probes, and the same seed gives the same bits. The call synchronizes the stream, and
//! throws `solve_error` if a solve fails.
template <class Executor, class Operator, class T = typename Operator::element_type>
LOSSFOLD_LOCAL likelihood log_marginal_likelihood(const Executor& executor,
                                                  const gaussian_process<Operator>& process,
                                                  const estimate_options& options = {}) {
  using namespace detail;
  const linear_system<T> own = process_access::system(executor, process, options, absent_output<T>());
  auto context = open_context(executor);
  const auto system = make_covariance(executor, context, process.matrix, own);
  const auto targets = process_access::centred_targets(executor, context, process);
  check_definite(executor, system);

  const slope_finder find(executor,
                          bind_in_double<every_parameter>(exact_matrix(process.matrix), system.matrix.points),
                          bind_checked<every_parameter>(executor, process.matrix, absent_output<T>()),
                          system.shift(), system.is_hierarchical);
  solve_plan plan = first_plan(system, options);
  const likelihood_parts parts = solve_by_plan(system, options, plan, [&](const solve_plan& attempt) {
    return attempt.is_exact
               ? exact_likelihood(executor, system, find, targets, process.variance)
               : probed_likelihood(executor, system, find, targets, process.variance, attempt, options);
  });
  return assemble(parts, static_cast<double>(system.size()), process.variance);
}

//! Writes the posterior means at `points`, of shape `{count, dimension}`. The process caches the solve, and
//! reuses it while its parameters and the contents of its arrays stay the same. The call synchronizes the
//! stream. If a solve fails it throws `solve_error`, and writes nothing.
template <class Executor, class Means, class Operator, class Points,
          class T = typename Operator::element_type>
LOSSFOLD_LOCAL solve_report predict(const Executor& executor, Means&& means,
                                    const gaussian_process<Operator>& process, Points&& points,
                                    const estimate_options& options = {}) {
  return detail::run_prediction(executor, detail::output_matrix<T>(means, "the array of means"),
                                detail::matrix_ref<T>{}, process,
                                detail::input_matrix<T>(points, "the set of new points"), options);
}

//! Also writes the posterior variances, which do not include the noise. Without an exact factorization, they
//! take one more solve for each 16 points.
template <class Executor, class Means, class Variances, class Operator, class Points,
          class T = typename Operator::element_type>
LOSSFOLD_LOCAL solve_report predict(const Executor& executor, Means&& means, Variances&& variances,
                                    const gaussian_process<Operator>& process, Points&& points,
                                    const estimate_options& options = {}) {
  const auto new_points = detail::input_matrix<T>(points, "the set of new points");
  const auto output = detail::output_matrix<T>(variances, "the array of variances");
  detail::expect_shape(output, "the array of variances", new_points.rows, 1, "one for each new point");
  return detail::run_prediction(executor, detail::output_matrix<T>(means, "the array of means"), output,
                                process, new_points, options);
}

}  // namespace lossfold
