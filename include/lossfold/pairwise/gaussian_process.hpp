//! Regression with a Gaussian process: the marginal likelihood with its gradient, and predictions.
#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include <lossfold/math/constants.hpp>
#include <lossfold/pairwise/detail/probing.hpp>
#include <lossfold/pairwise/gradients.hpp>

namespace lossfold {
namespace detail {
struct process_access;
}

//! Targets with mean zero and covariance `variance * matrix + diag(noise + point_noise)`, for a kernel matrix
//! or a hierarchical one. It does not own its arrays, and is cheap to copy. Assign to its members to change
//! its parameters.
template <class Operator>
class gaussian_process {
  using T = typename Operator::element_type;

 public:
  Operator matrix;
  double variance;
  double noise;  //!< A variance too.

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

  //! With a known variance of its own for each target.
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
};

//! A log marginal likelihood, and its derivatives.
struct likelihood : estimate {
  double by_variance = 0;
  double by_noise = 0;
  //! By `kernel.parameters()`, and then by the lengthscales of `with_lengthscales`.
  std::vector<double> by_parameters;
};

namespace detail {

struct process_access {
  template <class Operator>
  static const auto& targets(const gaussian_process<Operator>& process) {
    return process.targets_;
  }

  //! The targets' covariance over the variance, once the call has passed its checks.
  template <bool MayBeWide, class Executor, class Operator, class... Layouts,
            class T = typename Operator::element_type>
  LOSSFOLD_LOCAL static linear_system<T> system(const Executor& executor,
                                                const gaussian_process<Operator>& process,
                                                const estimate_options& options, const layout& output,
                                                const Layouts&... inputs) {
    const index_t size = process.matrix.rows();
    const auto multiply =
        bind_operator<MayBeWide>(executor, process.matrix, "a Gaussian process", output,
                                 layout_of(process.targets_, {"the array of targets"}),
                                 layout_of(process.point_noise_, {"the points' noise"}), inputs...);
    if (size == 0) reject("a Gaussian process needs at least one point");
    expect_shape(process.targets_, "the array of targets", size, 1, "one for each row of the matrix");
    checked("the variance", process.variance, process.variance > 0, "positive");
    check_shift(executor, diagonal_shift<T>{process.noise, process.point_noise_}, "the noise", false);
    check_options(options);
    return {size, multiply, {process.noise, process.point_noise_, 1 / process.variance}};
  }
};

//! With `A` for the system, the likelihood's derivative by any `θ` of it is `leftᵀ (dA / dθ) right` summed
//! over all sides: `A⁻¹y` twice for the targets, and for the trace `A⁻¹z` and `P⁻¹z` of each probe. These
//! replace the panel's solution and right-hand sides.
template <class Executor, class T>
LOSSFOLD_LOCAL void prepare_gradient(const Executor& executor, const factored_system<Executor, T>& system,
                                     index_t given, index_t sides, double variance, int probes) {
  auto context = open_context(executor);
  const auto right = system.right.some_columns(given, sides - given);
  const auto wide = allocate_columns<double>(context, right.rows, right.columns);
  assign(executor, wide, scaled_item<T>{right, -0.5 / probes / system.preconditioner.unit()});
  assign(executor, right, system.preconditioner.apply(wide.read_only()));
  assign(executor, system.right.some_columns(0, given), scaled_item<T>{system.solution, 0.5 / variance});
}

//! Adds the derivatives of `leftᵀ K right` to `sums`. It waits.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL void add_parameter_gradient(const Executor& executor, std::vector<double>& sums,
                                           [[maybe_unused]] const Matrix& matrix,
                                           [[maybe_unused]] const matrix_ref<T>& left,
                                           [[maybe_unused]] const matrix_ref<T>& right) {
  auto context = open_context(executor);
  const auto gradient = allocate_columns<double>(context, static_cast<index_t>(sums.size()), 1);
  if constexpr (own_parameter_count<Matrix> > 0 || Matrix::points_type::is_scaled) {
    run_parameter_gradient(
        executor, gradient, matrix,
        bilinear_weights<T, tuning::pairwise::shared_sides<T>>{left.read_only(), right.read_only()});
  }
  std::vector<double> found(sums.size());
  context.fetch(gradient.data, gradient.rows, found.data());
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += found[i];
}

//! The variances may be left out, as an array of no columns.
template <bool HasVariances, class Executor, class Operator, class T>
LOSSFOLD_LOCAL solve_report run_prediction(const Executor& executor, const matrix_ref<T>& means,
                                           const matrix_ref<T>& variances,
                                           const gaussian_process<Operator>& process,
                                           const matrix_ref<const T>& points,
                                           const estimate_options& options) {
  expect_shape(points, "the set of new points", points.rows, process.matrix.dimension(),
               "the dimension of the process's points");
  expect_shape(means, "the array of means", points.rows, 1, "one for each new point");
  expect_shape(variances, "the array of variances", HasVariances ? points.rows : 0, HasVariances ? 1 : 0,
               "one for each new point");
  const layout outputs[] = {layout_of(means, {"the array of means"}),
                            layout_of(variances, {"the array of variances"})};
  const layout inputs = layout_of(points, {"the set of new points"});
  if (HasVariances)
    process_access::system<HasVariances>(executor, process, options, outputs[1], outputs[0], inputs);
  const linear_system<T> system =
      process_access::system<HasVariances>(executor, process, options, outputs[0], inputs);
  if (points.rows == 0) return {0, 0, true};

  auto context = open_context(executor);
  const auto bound = bind_checked(executor, process.matrix, outputs[0]);
  const index_t sides = HasVariances ? least(points.rows, tuning::pairwise::panel_sides) : 1;
  factored_system<Executor, T> factored(executor, context, system, bound, options, sides);
  assign(executor, factored.right.some_columns(0, 1), process_access::targets(process));
  factored.solve(1);
  multiply_at(executor, means, bound, points, factored.solution.some_columns(0, 1).read_only());

  if constexpr (HasVariances) {
    auto matrix = exact_part(bound);
    auto prior = matrix;
    prior.points.rows = prior.points.columns = points;
    matrix.points.rows = bound.points.columns;
    for (index_t first = 0; first < points.rows; first += sides) {
      matrix.points.columns = points.some_rows(first, sides);
      assign(executor, factored.right.some_columns(0, matrix.columns()), matrix, 1 + points.columns);
      factored.solve(matrix.columns());
      assign(executor, variances.some_rows(first, sides),
             posterior_variance<decltype(prior)>{prior, first, factored.solver.quadratic_forms(),
                                                 process.variance});
    }
  }
  return factored.solver.report();
}

}  // namespace detail

//! The logarithm of the targets' density, and its derivatives. Both are estimated with random probes, and the
//! same seed gives the same bits. It waits. Solves that do not converge are reported, not thrown.
template <class Executor, class Operator, class T = typename Operator::element_type>
LOSSFOLD_LOCAL likelihood log_marginal_likelihood(const Executor& executor,
                                                  const gaussian_process<Operator>& process,
                                                  const estimate_options& options = {}) {
  using namespace detail;
  const layout no_output = layout_of(matrix_ref<T>{}, {output_name});
  const linear_system<T> system = process_access::system<true>(executor, process, options, no_output);
  const auto varied = bind_checked<every_parameter>(executor, process.matrix, no_output);
  auto context = open_context(executor);
  factored_system<Executor, T> factored(executor, context, system,
                                        bind_checked(executor, process.matrix, no_output), options,
                                        least(index_t{options.probes} + 1, tuning::pairwise::panel_sides));
  assign(executor, factored.right.some_columns(0, 1), process_access::targets(process));

  likelihood fit;
  fit.by_parameters.resize(all_parameter_count(varied));
  double misfit = 0;     // yᵀA⁻¹y / variance
  double shortfall = 0;  // The most that it may lack.
  double by_shift = 0;   // By the logarithm of a factor on all of Λ.
  const estimate determinant = probe(executor, factored, options, 1, [&](index_t given, index_t sides) {
    if (given > 0) {
      const side_history& targets = factored.solver.side(0);
      misfit = factored.solver.quadratic_forms()[0] / process.variance;
      shortfall = targets.squared_norm * targets.report.residual * targets.report.residual / process.variance;
    }
    prepare_gradient(executor, factored, given, sides, process.variance, options.probes);
    const item_product<T> terms{factored.solution.some_columns(0, sides),
                                factored.right.some_columns(0, sides)};
    add_parameter_gradient(executor, fit.by_parameters, varied, terms.a, terms.b);
    for (const double sum : fold_columns(executor, system.size, sides, terms).items)
      fit.by_noise += sum / process.variance;
    for (const double sum :
         fold_columns(executor, system.size, sides, shifted_product<T>{terms, system.shift}).items)
      by_shift += sum;
  });

  const auto size = static_cast<double>(system.size);
  fit.value = -(misfit + shortfall / 2 + determinant.value + size * std::log(2 * pi * process.variance)) / 2;
  fit.standard_error = std::hypot(determinant.standard_error, shortfall / 2) / 2;
  fit.solves = determinant.solves;
  fit.by_variance = ((misfit - size) / 2 - by_shift) / process.variance;
  return fit;
}

//! The posterior's means at `points`, which is `{count, dimension}`, from one solve. It waits.
template <class Executor, class Means, class Operator, class Points,
          class T = typename Operator::element_type>
LOSSFOLD_LOCAL solve_report predict(const Executor& executor, Means&& means,
                                    const gaussian_process<Operator>& process, Points&& points,
                                    const estimate_options& options = {}) {
  return detail::run_prediction<false>(executor, detail::output_matrix<T>(means, "the array of means"),
                                       detail::matrix_ref<T>{}, process,
                                       detail::input_matrix<T>(points, "the set of new points"), options);
}

//! With the posterior's variances, which leave out the noise. They take a solve for each 16 points.
template <class Executor, class Means, class Variances, class Operator, class Points,
          class T = typename Operator::element_type>
LOSSFOLD_LOCAL solve_report predict(const Executor& executor, Means&& means, Variances&& variances,
                                    const gaussian_process<Operator>& process, Points&& points,
                                    const estimate_options& options = {}) {
  return detail::run_prediction<true>(executor, detail::output_matrix<T>(means, "the array of means"),
                                      detail::output_matrix<T>(variances, "the array of variances"), process,
                                      detail::input_matrix<T>(points, "the set of new points"), options);
}

}  // namespace lossfold
