//! Computes the parts of a log marginal likelihood and its gradient, exactly or from random probes.
//!
//! Let `A = K + Λ`, `w = A⁻¹y`, and `v` be the process's variance. The derivative of the likelihood is
//! `sum(B ∘ dA)`, with the weights `B = (w wᵀ / v - A⁻¹) / 2`. The exact method forms `B`. The other replaces
//! `A⁻¹` by the mean of `(A⁻¹z)(P⁻¹z)ᵀ` over probes `z`.
#pragma once

#include <algorithm>
#include <cmath>
#include <valarray>
#include <vector>

#include <lossfold/detail/matrices/solvers/probing.hpp>

namespace lossfold::detail {

//! The derivatives of a weighted sum of `A`'s entries. The first is by a number added to the diagonal, the
//! second by the logarithm of a factor on `Λ`, and the rest by the kernel function's parameters.
using slopes = std::valarray<double>;
inline constexpr std::size_t diagonal_slopes = 2;

struct likelihood_parts {
  estimate log_determinant;
  double misfit = 0;     //!< `yᵀw / v`.
  double shortfall = 0;  //!< The most by which the misfit can be too small.
  double by_mean = 0;
  double by_mean_error = 0;
  slopes gradient;
  slopes errors;
};

//! Computes `slopes` for several kinds of weights. `Exact` is the covariance's matrix in double, and `Native`
//! the user's operator; both are bound to `every_parameter`. Each call synchronizes the stream.
template <class Executor, class Exact, class Native>
class LOSSFOLD_LOCAL slope_finder {
 public:
  slope_finder(const Executor& executor, const Exact& exact, const Native& native,
               const diagonal_shift<double>& shift, bool is_hierarchical)
      : executor_(executor),
        exact_(exact),
        native_(native),
        shift_(shift),
        is_hierarchical_(is_hierarchical) {}

  [[nodiscard]] slopes zeros() const { return slopes(diagonal_slopes + all_parameter_count(exact_)); }

  //! The slopes of the kernel matrix between these points, summed with `weights`.
  template <class Weights>
  [[nodiscard]] slopes of_entries(const matrix_ref<const double>& rows,
                                  const matrix_ref<const double>& columns, const Weights& weights) const {
    return columns.rows == 0 ? zeros() : sweep(with_points(exact_, rows, columns), weights);
  }

  //! The slopes of `leftᵀ K right` between these points, summed over the sides.
  [[nodiscard]] slopes of_form(const matrix_ref<const double>& rows, const matrix_ref<const double>& columns,
                               const matrix_ref<double>& left, const matrix_ref<double>& right) const {
    return of_entries(rows, columns, bilinear_weights<double, width>{left.read_only(), right.read_only()});
  }

  //! The same between all the points, in double or else with the native operator.
  [[nodiscard]] slopes of_whole_form(const matrix_ref<double>& left, const matrix_ref<double>& right,
                                     bool in_double) const {
    if (in_double) return sweep_triangle(exact_, left, right);
    if (!is_hierarchical_) return sweep_triangle(exact_part(native_), left, right);
    using T = typename Native::number;
    auto context = open_context(executor_);
    return sweep(native_, bilinear_weights<T, width>{converted<T>(executor_, context, left).read_only(),
                                                     converted<T>(executor_, context, right).read_only()});
  }

  //! The slopes of `leftᵀ Λ right`. If `right` is empty, `left` is the diagonal of the weights.
  [[nodiscard]] slopes of_shift(const matrix_ref<double>& left, const matrix_ref<double>& right = {}) const {
    const per_side sums = fold_columns(executor_, left.rows, diagonal_slopes,
                                       diagonal_slope{left.read_only(), right.read_only(), shift_});
    slopes found = zeros();
    std::copy_n(sums.items, diagonal_slopes, std::begin(found));
    return found;
  }

 private:
  static constexpr int width = 2 * (1 + tuning::process::group_probes);

  //! Sweeps only the lower triangle of the symmetric matrix, in strips of rows that end at the diagonal. Each
  //! entry is weighted for its mirror image too, by joining the sides in both orders.
  template <class Matrix, class T = typename Matrix::number>
  [[nodiscard]] slopes sweep_triangle(const Matrix& matrix, const matrix_ref<double>& left,
                                      const matrix_ref<double>& right) const {
    auto context = open_context(executor_);
    const auto joined = [&](const matrix_ref<double>& first, const matrix_ref<double>& second) {
      const auto both = allocate_columns<T>(context, first.rows, 2 * first.columns);
      assign(executor_, both.some_columns(0, first.columns), items_of(first));
      assign(executor_, both.some_columns(first.columns, first.columns), items_of(second));
      return both;
    };
    const matrix_ref<T> of_rows = joined(left, right);
    const matrix_ref<T> of_columns = joined(right, left);
    const index_t strip = tuning::process::strip_rows(left.rows);
    slopes sum = zeros();
    for (index_t first = (left.rows - 1) / strip * strip; first >= 0; first -= strip) {
      // A strip's block on the diagonal is swept whole, so its weights are halved. The strips go upwards, and
      // no later one reads them.
      const auto last_block = of_columns.some_rows(first, strip);
      assign(executor_, last_block, items_of(last_block, 0.5));
      sum += sweep(
          with_points(matrix, matrix.points.rows.some_rows(first, strip),
                      matrix.points.rows.some_rows(0, first + strip)),
          bilinear_weights<T, width>{of_rows.some_rows(first, strip).read_only(), of_columns.read_only()});
    }
    return sum;
  }

  template <class Matrix, class Weights>
  [[nodiscard]] slopes sweep([[maybe_unused]] const Matrix& matrix,
                             [[maybe_unused]] const Weights& weights) const {
    slopes found = zeros();
    if constexpr (own_parameter_count<Exact> > 0 || Exact::points_type::is_scaled) {
      auto context = open_context(executor_);
      const auto sums = allocate_columns<double>(context, all_parameter_count(exact_), 1);
      run_parameter_gradient(executor_, sums, matrix, weights);
      context.fetch(sums.data, static_cast<index_t>(found.size()) - diagonal_slopes,
                    std::begin(found) + diagonal_slopes);
    }
    return found;
  }

  const Executor& executor_;
  Exact exact_;
  Native native_;
  diagonal_shift<double> shift_;
  bool is_hierarchical_;
};

template <class Executor>
LOSSFOLD_LOCAL double dot_product(const Executor& executor, const matrix_ref<const double>& a,
                                  const matrix_ref<const double>& b) {
  return fold_columns(executor, a.rows, 1, item_product<const double>{a, b})[0];
}

template <class Executor, class Matrix, class Finder>
LOSSFOLD_LOCAL likelihood_parts exact_likelihood(const Executor& executor, const covariance<Matrix>& system,
                                                 const Finder& find, const matrix_ref<const double>& targets,
                                                 double variance) {
  const index_t size = system.size();
  auto context = open_context(executor);
  likelihood_parts parts;
  const auto lower = allocate_dense(context, size, size);
  parts.log_determinant = {factor_exactly(executor, lower, system), 0, solved_exactly};
  const auto w = converted<double>(executor, context, targets);
  solve_exactly(executor, w, lower);
  parts.misfit = dot_product(executor, targets, w.read_only()) / variance;
  parts.by_mean = fold_items(executor, w) / variance;

  // To save memory, `A⁻¹` overwrites the factor, and then `B` overwrites the factor's inverse.
  const auto weights = allocate_dense(context, size, size);
  invert_factor(executor, weights, lower);
  multiply_dense(executor, dense_product{lower, weights.read_only(), weights.read_only(), 1, true, true, 0});
  assign(executor, weights, likelihood_weight{lower, w.read_only(), 1 / variance});

  // Strips of columns skip most zeros above the diagonal. On a GPU the extra launches would cost more.
  const index_t strip = Executor::on_device ? size : tuning::process::strip_rows(size);
  parts.gradient = find.of_shift(diagonal_of(weights));
  for (index_t first = 0; first < size; first += strip) {
    parts.gradient +=
        find.of_entries(system.points().some_rows(first, size), system.points().some_rows(first, strip),
                        stored_weights{trailing_part(weights, first).read_only()});
  }
  parts.errors = find.zeros();
  return parts;
}

//! The derivatives of the preconditioner `P` with its pivots held fixed, as a control variate.
//!
//! The probes estimate `trace(A⁻¹ dA)`. They also estimate `trace(P⁻¹ dP)`, which is known exactly, so their
//! error in that estimate is subtracted. The remaining variance falls to zero as `P` approaches `A`.
//!
//! Let `C` be the pivots' columns of `K`, `M` the pivots' rows of `C`, and `U = C M⁻¹`. Then `P = U Cᵀ + Λ`
//! and `dP = dC Uᵀ + U dCᵀ - U dM Uᵀ + dΛ`. With `L` for the pivots' rows of the factor `F`, `U = F L⁻¹`.
template <class Executor, class Finder>
class LOSSFOLD_LOCAL preconditioner_slopes {
 public:
  template <class Context>
  preconditioner_slopes(const Executor& executor, Context& context, const factored_system<Executor>& factored,
                        const Finder& find, const matrix_ref<const double>& points)
      : executor_(executor),
        factored_(factored),
        find_(find),
        points_(points),
        rank_(factored.factor.columns.columns),
        lower_(at_pivots(context, factored.factor.columns)),
        pivot_points_(at_pivots(context, points).read_only()) {}

  //! `trace(P⁻¹ dP)`.
  [[nodiscard]] slopes trace() const {
    auto context = open_context(executor_);
    const auto& preconditioner = factored_.preconditioner;
    const matrix_ref<const double>& factor = factored_.factor.columns;
    const auto inverse = allocate_dense(context, rank_, rank_);
    multiply_dense(executor_, dense_product{inverse, preconditioner.inverse_root(),
                                            preconditioner.inverse_root(), 1, true, false, 0});

    const auto inner = allocate_dense(context, rank_, rank_);  // Uᵀ P⁻¹ U
    multiply_dense(executor_, dense_product{inner, preconditioner.gram(), inverse.read_only(), 1, true});
    solve_transposed(executor_, inner, lower_);
    solve_transposed(executor_, inner.transposed(), lower_);
    slopes sum = -find_.of_entries(pivot_points_, pivot_points_, stored_weights{inner.read_only()});

    const index_t part_rows = least(factor.rows, tuning::process::part_items / (rank_ + 1));
    const auto room = allocate_dense(context, part_rows, rank_);
    const auto diagonal = allocate_columns<double>(context, factor.rows, 1);
    for (index_t first = 0; first < factor.rows; first += part_rows) {
      const auto solved = room.some_rows(0, factor.rows - first);  // P⁻¹ U
      multiply_dense(executor_,
                     dense_product{solved, factor.some_rows(first, part_rows), inverse.read_only(), 1, true});
      for_each_item(executor_, solved.rows, 1 + rank_,
                    finish_solved_factor{solved, factor, preconditioner.weights(), first, diagonal});
      solve_transposed(executor_, solved, lower_);
      sum += 2.0 * find_.of_entries(points_.some_rows(first, part_rows), pivot_points_,
                                    stored_weights{solved.read_only()});
    }
    return sum + find_.of_shift(diagonal);
  }

  //! `vᵀ dP v` summed over the sides, given `Uᵀv`.
  [[nodiscard]] slopes form(const matrix_ref<double>& v, const matrix_ref<double>& projected) const {
    return 2.0 * find_.of_form(points_, pivot_points_, v, projected) -
           find_.of_form(pivot_points_, pivot_points_, projected, projected) + find_.of_shift(v, v);
  }

  //! Turns each side's `Fᵀv` into `Uᵀv`.
  void interpolate(const matrix_ref<double>& projected) const {
    solve_transposed(executor_, projected.transposed(), lower_);
  }

 private:
  template <class Context>
  matrix_ref<double> at_pivots(Context& context, const matrix_ref<const double>& items) const {
    const auto rows = allocate_dense(context, rank_, items.columns);
    assign(executor_, rows, chosen_item{items, factored_.factor.pivots});
    return rows;
  }

  const Executor& executor_;
  const factored_system<Executor>& factored_;
  const Finder& find_;
  matrix_ref<const double> points_;
  index_t rank_;
  matrix_ref<double> lower_;
  matrix_ref<const double> pivot_points_;
};

//! An estimate from a group of probes.
struct slope_sample {
  slopes value;
  double probes;
};

//! Sets the gradient to the samples' mean, and its standard errors. Few samples often underrate the variance,
//! so it divides by `n - 3` and not `n - 1`: the true errors over these then have a mean square of 1.
inline void summarize(likelihood_parts& parts, const std::vector<slope_sample>& samples, double probes) {
  parts.gradient = parts.errors = slopes(samples.front().value.size());
  for (const slope_sample& sample : samples) parts.gradient += sample.value * (sample.probes / probes);
  for (const slope_sample& sample : samples) {
    const slopes miss = sample.value - parts.gradient;
    parts.errors += miss * miss * (sample.probes / probes);
  }
  parts.errors = std::sqrt(parts.errors / std::max(static_cast<double>(samples.size()) - 3, 1.0));
}

template <class Executor, class Matrix, class Finder>
LOSSFOLD_LOCAL likelihood_parts probed_likelihood(const Executor& executor, const covariance<Matrix>& system,
                                                  const Finder& find, const matrix_ref<const double>& targets,
                                                  double variance, const solve_plan& plan,
                                                  const estimate_options& options) {
  using namespace tuning::process;
  const index_t size = system.size();
  auto context = open_context(executor);
  factored_system<Executor> factored(executor, context, system, plan, options,
                                     1 + least(options.probes, panel_probes), false);
  const auto& preconditioner = factored.preconditioner;
  const preconditioner_slopes<Executor, Finder> control(executor, context, factored, find, system.points());
  // A group's sides: `w` and each probe's `A⁻¹z` on the left, `w` and its `P⁻¹z` on the right.
  const auto left = allocate_columns<double>(context, size, 1 + group_probes);
  const auto right = allocate_columns<double>(context, size, 1 + group_probes);

  likelihood_parts parts;
  const auto take_targets = [&] {
    const side_history& side = factored.solver.side(0);
    const auto w = factored.solution.some_columns(0, 1);
    parts.misfit = factored.solver.quadratic_forms()[0] / variance;
    parts.shortfall = side.squared_norm * side.report.residual * side.report.residual / variance;
    parts.by_mean = fold_items(executor, w) / variance;
    // By Cauchy-Schwarz, the residual changes `1ᵀw` by at most its norm times that of a vector of ones.
    const auto ones = right.some_columns(0, 1);
    assign(executor, ones, items_of(targets, 0, 1));
    const double ones_norm =
        fold_items(executor, preconditioner.apply(ones.read_only())) / preconditioner.unit();
    parts.by_mean_error = std::sqrt(lossfold::abs(ones_norm) * parts.shortfall / variance);
    for (const auto& sides : {left, right})
      assign(executor, sides.some_columns(0, 1), items_of(w, 1 / std::sqrt(2 * variance)));
  };

  std::vector<slope_sample> samples;
  const index_t group = std::clamp(options.probes / least_groups, 1, group_probes);
  const auto take_panel = [&](index_t given, index_t probes) {
    if (given > 0) take_targets();
    const auto v = factored.right.some_columns(given, probes);
    assign(executor, v, items_of(preconditioner.apply(v.read_only()), 1 / preconditioner.unit()));
    const auto projected = preconditioner.coefficients().some_columns(0, probes);
    control.interpolate(projected);
    for (index_t first = 0; first < probes; first += group) {
      const index_t count = least(group, probes - first);
      const double weight = 0.5 / static_cast<double>(count);
      assign(executor, left.some_columns(1, count),
             items_of(factored.solution.some_columns(given + first, count)));
      assign(executor, right.some_columns(1, count), items_of(v.some_columns(first, count), -weight));
      const auto a = left.some_columns(0, 1 + count);
      const auto b = right.some_columns(0, 1 + count);
      slopes sum = find.of_whole_form(a, b, plan.in_double) + find.of_shift(a, b);
      sum += weight * control.form(v.some_columns(first, count), projected.some_columns(first, count));
      samples.push_back({sum, static_cast<double>(count)});
    }
  };

  assign(executor, factored.right.some_columns(0, 1), items_of(targets));
  // Targets that are far from the mean have a large norm, which would make a relative tolerance too loose. So
  // their residual is also bounded relative to the variance.
  parts.log_determinant =
      probe(executor, factored, options, 1, static_cast<double>(size) * variance, take_panel);
  summarize(parts, samples, options.probes);
  parts.gradient -= 0.5 * control.trace();

  // Rounding error is the same for all probes, so their scatter does not show it. Its part in each derivative
  // is in proportion to the entries' mean derivative.
  const auto some = system.points().some_rows(0, 256);
  const auto uniform_weights = left.some_columns(0, 1).some_rows(0, some.rows);
  assign(executor, uniform_weights, items_of(targets, 0, 1 / static_cast<double>(some.rows)));
  slopes rounding = find.of_form(some, some, uniform_weights, uniform_weights);
  if (system.trace > 0) rounding *= static_cast<double>(size) / system.trace;
  rounding[0] = 1 / system.least_shift;
  rounding[1] = 1;
  rounding *= factored.rounding;
  parts.errors = std::sqrt(parts.errors * parts.errors + rounding * rounding);
  return parts;
}

}  // namespace lossfold::detail
