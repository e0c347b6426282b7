//! The posterior of a Gaussian process: the solve with the targets, which is cached, and the predictive
//! variances. `A` is the covariance `K + Λ`, and every variance here is in units of the process's own.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <lossfold/detail/matrices/solvers/solve_plan.hpp>

namespace lossfold::detail {

//! Everything that a posterior depends on. Fingerprints reveal changes to arrays that the process borrows.
struct posterior_key {
  std::vector<double> numbers;
  std::string kernel_bytes;

  bool operator==(const posterior_key& other) const {
    return numbers == other.numbers && kernel_bytes == other.kernel_bytes;
  }
};

//! What is cached between predictions. The arrays are where the executor runs.
struct posterior {
  posterior_key key;
  solve_plan plan;
  solve_report report;
  lasting_array<double> solution;  //!< `A⁻¹y`.
  lasting_array<double> factor;    //!< The Cholesky factor of `A`, if the plan is exact.

  [[nodiscard]] matrix_ref<double> weights() const { return solution.column(); }
  [[nodiscard]] matrix_ref<double> lower() const {
    return {factor.data(), solution.size, solution.size, 1, dense_pitch(solution.size)};
  }
};

//! Holds a process's last posterior. It is thread-safe, and a copy starts with the same posterior.
class posterior_cache {
 public:
  posterior_cache() = default;
  posterior_cache(const posterior_cache& other) : kept_(other.load()) {}
  posterior_cache& operator=(const posterior_cache& other) {
    if (this != &other) store(other.load());
    return *this;
  }
  ~posterior_cache() = default;

  [[nodiscard]] std::shared_ptr<const posterior> load() const {
    const std::scoped_lock lock(mutex_);
    return kept_;
  }

  void store(std::shared_ptr<const posterior> fresh) {
    const std::scoped_lock lock(mutex_);
    kept_.swap(fresh);
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const posterior> kept_;
};

template <class Executor, class Matrix, class Kernel>
LOSSFOLD_LOCAL posterior_key key_of(const Executor& executor, const covariance<Matrix>& system,
                                    [[maybe_unused]] const Kernel& kernel,
                                    const matrix_ref<const double>& targets, double variance,
                                    const estimate_options& options) {
  auto context = open_context(executor);
  double place = -1;
  if constexpr (Executor::on_device) place = context.device().id;
  // A kernel function may read memory that its own bytes do not show, so some entries are fingerprinted too.
  const auto sample = allocate_columns<double>(context, system.size(), 4);
  fill(executor, sample, system.matrix, fill_entries<Matrix>::part::sample);
  posterior_key key{{place, variance, system.shift().offset, system.native.rounding, options.tolerance,
                     static_cast<double>(options.exact_points), options.trusts_hierarchy ? 1.0 : 0.0},
                    {}};
  for (const auto& items : {system.points(), system.matrix.points.lengthscales, system.shift().items, targets,
                            sample.read_only()})
    key.numbers.push_back(fingerprint(executor, items));
  if constexpr (!std::is_empty_v<Kernel>)
    key.kernel_bytes.assign(reinterpret_cast<const char*>(&kernel), sizeof(Kernel));
  return key;
}

//! Whether the solves of predictions are measured by exact products.
template <class Matrix>
bool is_refined(const covariance<Matrix>& system, const estimate_options& options) {
  return !(system.is_hierarchical && options.trusts_hierarchy);
}

//! Solves `A w = y`.
//!
//! A residual `r` changes the mean at a new point by `uᵀr`, where `u = A⁻¹k`. The posterior variance there is
//! at least `uᵀΛu`. So the mean's error is at most `√(rᵀΛ⁻¹r)` standard deviations, wherever the point is.
template <class Executor, class Matrix>
LOSSFOLD_LOCAL posterior solve_posterior(const Executor& executor, const covariance<Matrix>& system,
                                         const matrix_ref<const double>& targets, double variance,
                                         const solve_plan& plan, const estimate_options& options) {
  const index_t size = system.size();
  posterior found{{}, plan, solved_exactly, {executor, size}, {}};
  if (plan.is_exact) {
    found.factor = {executor, element_count({dense_pitch(size), size})};
    factor_exactly(executor, found.lower(), system);
    assign(executor, found.weights(), items_of(targets));
    solve_exactly(executor, found.weights(), found.lower());
    return found;
  }
  auto context = open_context(executor);
  factored_system<Executor> factored(executor, context, system, plan, options, 1,
                                     is_refined(system, options));
  assign(executor, factored.right, items_of(targets));
  const double deviations = 10 * options.tolerance;
  factored.solve(1,
                 {residual_norm::over_shift, [&] { return per_side{{deviations * deviations * variance}}; }});
  assign(executor, found.weights(), items_of(factored.solution));
  found.report = factored.solver.report();
  return found;
}

//! Turns the prior `variances` at `points` into the posterior ones, with the Cholesky factor `lower`.
template <class Executor, class Matrix>
LOSSFOLD_LOCAL void explain_exactly(const Executor& executor, const matrix_ref<double>& variances,
                                    const covariance<Matrix>& system, const matrix_ref<double>& lower,
                                    const matrix_ref<const double>& points) {
  auto context = open_context(executor);
  const index_t part_rows = std::clamp<index_t>(tuning::process::part_items / system.size(), 1, points.rows);
  const auto room = allocate_dense(context, part_rows, system.size());
  for (index_t first = 0; first < points.rows; first += part_rows) {
    const auto part = variances.some_rows(first, part_rows);
    const auto cross = room.some_rows(0, part.rows);
    fill(executor, cross, with_points(system.matrix, points.some_rows(first, part_rows), system.points()),
         fill_entries<Matrix>::part::all);
    solve_lower(executor, cross, lower);
    assign(executor, part, unexplained_variance{part.read_only(), cross.read_only()}, system.size());
  }
}

//! The same by iterative solves. A variance is then too large by at most its solve's `rᵀP⁻¹r`, so the solve
//! continues until that is a small fraction of the variance.
template <class Executor, class Matrix>
LOSSFOLD_LOCAL solve_report explain_by_solves(const Executor& executor, const matrix_ref<double>& variances,
                                              const covariance<Matrix>& system, const solve_plan& plan,
                                              const matrix_ref<const double>& points,
                                              const estimate_options& options) {
  auto context = open_context(executor);
  const index_t sides = least(points.rows, tuning::matrices::panel_sides);
  factored_system<Executor> factored(executor, context, system, plan, options, sides,
                                     is_refined(system, options));
  const double fraction = 5 * options.tolerance / (1 + 5 * options.tolerance);
  // At least this fraction of a prior variance is left, which keeps the goal positive despite rounding.
  const double least_left = 1 / (1 + system.trace / system.least_shift);
  for (index_t first = 0; first < points.rows; first += sides) {
    const auto part = variances.some_rows(first, sides);
    per_side prior{};
    context.fetch(part.data, part.rows, prior.items);
    fill(executor, factored.right.some_columns(0, part.rows),
         with_points(system.matrix, system.points(), points.some_rows(first, sides)),
         fill_entries<Matrix>::part::all);
    const auto unexplained = [&] { return prior + factored.solver.quadratic_forms() * -1.0; };
    const auto allowance = [&] {
      per_side left = unexplained();
      for (int s = 0; s < part.rows; ++s)
        left[s] = fraction * std::max(left[s], least_left * lossfold::abs(prior[s]));
      return left;
    };
    factored.solve(part.rows, {residual_norm::preconditioned, allowance});
    assign(executor, part, side_item{unexplained()});
  }
  return factored.solver.report();
}

//! Throws unless each variance is well above the rounding error of its prior variance.
template <class Executor>
LOSSFOLD_LOCAL void check_variances(const Executor& executor, const matrix_ref<double>& variances,
                                    const matrix_ref<double>& priors, const estimate_options& options) {
  const double least_fraction = fold_columns<reducer::min>(executor, variances.rows, 1,
                                                           variance_fraction{variances.data, priors.data})[0];
  if (lossfold::isnan(least_fraction)) fail(solve_failure::not_finite);
  if (least_fraction < -1e-6) fail(solve_failure::not_positive_definite);
  if (least_fraction < 32 * std::numeric_limits<double>::epsilon() && !options.may_stop_short)
    fail(solve_failure::out_of_precision);
}

//! Returns the posterior for `key`, from `cache` if possible. Unless `variances` is empty, it also writes the
//! variances at `points`. `report` gets the report of all the solves that the results rest on.
template <class Executor, class Matrix>
LOSSFOLD_LOCAL std::shared_ptr<const posterior> find_posterior(
    const Executor& executor, const matrix_ref<double>& variances, solve_report& report,
    posterior_cache& cache, const posterior_key& key, const covariance<Matrix>& system,
    const matrix_ref<const double>& targets, double variance, const matrix_ref<const double>& points,
    const estimate_options& options) {
  std::shared_ptr<const posterior> kept = cache.load();
  const auto renew = [&](const solve_plan& attempt) {
    posterior fresh = solve_posterior(executor, system, targets, variance, attempt, options);
    fresh.key = key;
    cache.store(kept = std::make_shared<const posterior>(std::move(fresh)));
  };
  solve_plan plan = first_plan(system, options, tuning::process::prediction_reach);
  if (kept == nullptr || !(kept->key == key) || !kept->report.converged) {
    // The old factor is freed before the new one is made.
    cache.store(kept = nullptr);
    check_definite(executor, system);
    solve_by_plan(system, options, plan, renew);
  }
  report = kept->report;
  if (variances.rows == 0) return kept;

  auto context = open_context(executor);
  const auto priors = allocate_columns<double>(context, points.rows, 1);
  fill(executor, priors, with_points(system.matrix, points, points), fill_entries<Matrix>::part::diagonal);
  plan = kept->plan;
  plan.rank = options.rank.value_or(plan.rank);
  solve_by_plan(system, options, plan, [&](const solve_plan& attempt) {
    if (attempt.is_exact && !kept->plan.is_exact) renew(attempt);
    assign(executor, variances, items_of(priors));
    if (attempt.is_exact) return explain_exactly(executor, variances, system, kept->lower(), points);
    join_reports(report, explain_by_solves(executor, variances, system, attempt, points, options));
  });
  check_variances(executor, variances, priors, options);
  return kept;
}

}  // namespace lossfold::detail
