//! Preconditioned conjugate gradients on a panel of right-hand sides. The sides share each product with the
//! matrix, but have separate recurrences, and each stops by its own residual.
//!
//! In finite precision the recurrence's residual drifts from the true one. So once a side seems solved, its
//! true residual is measured with one more product, and the iteration restarts from there for as long as that
//! helps. This is iterative refinement. A side that fails is given the best iterate that was saved.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include <lossfold/detail/matrices/solvers/linear_system.hpp>
#include <lossfold/detail/matrices/solvers/preconditioner.hpp>

namespace lossfold::detail {

//! How residuals are measured: `rᵀr`, `rᵀP⁻¹r` or `rᵀΛ⁻¹r`.
enum class residual_norm { euclidean, preconditioned, over_shift };

//! When a side counts as solved.
struct stopping_rule {
  residual_norm norm = residual_norm::euclidean;
  //! If set, it replaces the relative tolerance: it returns the squared residual that each side may have, and
  //! is called again after each iteration.
  std::function<per_side()> allowance{};
  //! This many iterations are taken even within the tolerance, unless the residual is a millionth of it.
  int least_iterations = 0;
};

//! One iteration's step length and relative residual, from which the Lanczos coefficients follow.
struct krylov_step {
  double length;
  double residual;
};

struct side_history {
  solve_report report;
  double squared_norm = 0;         //!< Of the right-hand side, in the `residual_norm`.
  std::vector<krylov_step> steps;  //!< Up to the first restart.
};

//! Merges one side's report into `all`.
inline void join_reports(solve_report& all, const solve_report& side) {
  all = {std::max(all.iterations, side.iterations), lossfold::max(all.residual, side.residual),
         all.converged && side.converged, std::max(all.cause, side.cause)};
}

template <class Executor, class T>
class LOSSFOLD_LOCAL panel_solver {
  using update = typename krylov_vectors<T>::update;
  static constexpr int panel_sides = tuning::matrices::panel_sides;

  //! For each side, the iterate with the least residual among those passed to `offer`.
  struct checkpoint {
    matrix_ref<T> copy{};
    per_side residuals{};
  };

 public:
  using preconditioner_type = low_rank_preconditioner<Executor, T>;

  //! Allocates vectors for up to `sides` sides in `context`'s scratch memory. `preconditioner` may be null.
  template <class Context>
  panel_solver(const Executor& executor, Context& context, const linear_system<T>& system,
               const preconditioner_type* preconditioner, index_t sides, solve_options options)
      : executor_(executor), system_(system), preconditioner_(preconditioner), options_(std::move(options)) {
    const auto wide = [&] { return allocate_columns<double>(context, system.size, sides).data; };
    const auto narrow = [&] { return allocate_columns<T>(context, system.size, sides); };
    vectors_ = {{}, {}, system.shift, wide(), wide(), wide(), wide(), narrow().data, narrow().data};
    best_.copy = narrow();
    for (checkpoint& candidate : candidates_) candidate.copy = narrow();
  }

  //! Solves for one panel. A failure goes into the reports, and is not thrown.
  void solve(const matrix_ref<T>& solution, const matrix_ref<const T>& right, stopping_rule rule = {}) {
    rule_ = std::move(rule);
    vectors_.solution = solution;
    vectors_.right = right;
    sides_ = {};
    const side_set begun = start();

    // Restart from the true residual for as long as that reduces it.
    bool is_first = true;
    for (side_set live = begun; live != 0; is_first = false) {
      const per_side before = each_side([&](int s) { return residual(s); });
      iterate(live, is_first);
      measure_written(live);
      offer(best_, live);
      // `multiply_within` may just have made the products more accurate, which is always worth one restart.
      const bool is_refined = is_first && system_.multiply_within;
      live = sides_where(
          live, [&](int s) { return (is_refined || is_less(residual(s), 0.9 * before[s])) && may_go_on(s); });
    }
    const side_set failed = sides_where(begun, [&](int s) { return !reaches(s); });
    diagnose(failed);
    fall_back(failed);
    for (int s = 0; s < panel_sides; ++s) {
      solve_report& report = sides_[s].report;
      report.converged = reaches(s);
      if (report.converged) report.cause = solve_failure::none;
      if (lossfold::isnan(report.residual)) report.cause = solve_failure::not_finite;
    }
    for (int s = 0; s < right.columns; ++s) join_reports(report_, sides_[s].report);
  }

  //! The history of one side of the last panel.
  [[nodiscard]] const side_history& side(index_t s) const { return sides_[s]; }

  //! The report of all panels so far.
  [[nodiscard]] const solve_report& report() const { return report_; }

  //! `bᵀ(K + Λ)⁻¹b` for each side of the last panel. It is too small by at most `rᵀ(K + Λ)⁻¹r`.
  per_side quadratic_forms() {
    run(update::add_right, ~0U);
    const per_side forms = dot(vectors_.estimate, vectors_.image);
    return each_side([&](int s) { return forms[s] * vectors_.scale[s] * vectors_.scale[s]; });
  }

 private:
  template <class Test>
  static side_set sides_where(side_set sides, const Test& passes) {
    for (int s = 0; s < panel_sides; ++s) {
      if (has_side(sides, s) && !passes(s)) sides &= ~(1U << s);
    }
    return sides;
  }

  template <class Number>
  static per_side each_side(const Number& number_of) {
    per_side numbers{};
    for (int s = 0; s < panel_sides; ++s) numbers[s] = number_of(s);
    return numbers;
  }

  [[nodiscard]] double& residual(int s) { return sides_[s].report.residual; }
  [[nodiscard]] bool reaches(int s) { return !lossfold::isnan(residual(s)) && residual(s) <= goals_[s]; }
  [[nodiscard]] bool may_go_on(int s, double fraction_of_goal = 1) {
    const int iterations = sides_[s].report.iterations;
    const double goal = goals_[s] * (iterations < rule_.least_iterations ? 1e-6 : fraction_of_goal);
    return is_less(goal, residual(s)) && iterations < options_.max_iterations;
  }

  void update_goals() {
    const per_side allowed = rule_.allowance ? rule_.allowance() : per_side{};
    goals_ = each_side([&](int s) {
      const double norm = sides_[s].squared_norm;
      return rule_.allowance && norm > 0 ? std::sqrt(allowed[s] / norm) : options_.tolerance;
    });
  }

  //! Writes the solutions of the sides that are zero or not finite. Starts the other sides, and returns them.
  side_set start() {
    const auto& right = vectors_.right;
    const side_set all = (1U << right.columns) - 1;
    const per_side largest =
        fold_columns<reducer::max>(executor_, right.rows, right.columns, item_magnitude<T>{right});
    const side_set live = sides_where(all, [&](int s) { return is_finite(largest[s]) && largest[s] != 0; });
    for (int s = 0; s < panel_sides; ++s)
      residual(s) = has_side(live, s) ? 1 : (is_finite(largest[s]) ? 0 : scalar::nan<double>());
    run(update::fill, all & ~live, each_side([&](int s) { return residual(s); }));

    vectors_.scale =
        each_side([&](int s) { return has_side(live, s) ? std::ldexp(1.0, std::ilogb(largest[s])) : 1; });
    run(update::start, live);
    squared_norms_ = squared_residuals();
    for (int s = 0; s < panel_sides; ++s)
      sides_[s].squared_norm = squared_norms_[s] * vectors_.scale[s] * vectors_.scale[s];
    update_goals();
    if (options_.warm_start) start_warm(live);

    best_.residuals = each_side([](int /*side*/) { return std::numeric_limits<double>::max(); });
    for (checkpoint& candidate : candidates_) candidate.residuals = best_.residuals;
    offer(best_, live);
    return live;
  }

  void start_warm(side_set live) {
    restore(vectors_.solution, live);
    measure_written(live);
    const side_set cold = sides_where(
        live, [&](int s) { return !is_less(residual(s), 1.0 / std::numeric_limits<T>::epsilon()); });
    run(update::start, cold);
    for (int s = 0; s < panel_sides; ++s) residual(s) = has_side(cold, s) ? 1 : residual(s);
  }

  void iterate(side_set live, bool is_first) {
    per_side previous{};
    // A restart aims at half the goal, or rounding could leave its true residual just above it each time.
    while ((live = sides_where(live, [&](int s) { return may_go_on(s, is_first ? 1 : 0.5); })) != 0) {
      const per_side alignment = align();
      run(update::turn, live,
          each_side([&](int s) { return previous[s] == 0 ? 0 : alignment[s] / previous[s]; }));
      previous = alignment;
      const per_side curvature = curvatures(live);
      // A side stops if the rounded matrix or preconditioner is not positive definite along its direction.
      live =
          sides_where(live, [&](int s) { return is_less(0.0, curvature[s]) && is_less(0.0, alignment[s]); });
      if (live == 0) return;
      const per_side lengths =
          each_side([&](int s) { return has_side(live, s) ? alignment[s] / curvature[s] : 0; });
      run(update::advance, live, lengths);
      measure(live);
      record(live, lengths, is_first);
    }
  }

  //! `dᵀ(K + Λ)d` for each side's search direction `d`, which must be in `operand`.
  per_side curvatures(side_set sides) {
    multiply(system_.multiply);
    run(update::complete_image, sides);
    return dot(vectors_.direction, vectors_.image);
  }

  //! Finds why sides failed, from the curvature `dᵀ(K + Λ)d` along their last directions. A negative one is
  //! only rounding error if it is tiny beside the curvature along `|d|`, in which nothing cancels.
  void diagnose(side_set failed) {
    if (failed == 0) return;
    run(update::take_direction, failed);
    const per_side curvature = curvatures(failed);
    run(update::take_magnitude, failed);
    const per_side magnitude = curvatures(failed);
    const bool may_be_singular =
        fold_columns<reducer::min>(executor_, system_.size, 1, system_.shift)[0] == 0;
    for (int s = 0; s < panel_sides; ++s) {
      if (!has_side(failed, s)) continue;
      solve_report& report = sides_[s].report;
      const double noise = 4 * system_.rounding * lossfold::abs(magnitude[s]);
      const bool has_stopped = report.iterations < options_.max_iterations;
      if (report.iterations == 0 && !is_finite(curvature[s])) {
        report.cause = solve_failure::not_finite;
      } else if (is_less(curvature[s], -noise) ||
                 (may_be_singular && options_.max_iterations > 0 && !is_less(noise, curvature[s]))) {
        report.cause = solve_failure::not_positive_definite;
      } else {
        report.cause = has_stopped ? solve_failure::out_of_precision : solve_failure::out_of_iterations;
      }
    }
  }

  void record(side_set live, const per_side& lengths, bool is_first) {
    double worst = 0;
    for (int s = 0; s < panel_sides; ++s) {
      if (!has_side(live, s)) continue;
      ++sides_[s].report.iterations;
      if (is_first) sides_[s].steps.push_back({lengths[s], residual(s)});
      worst = lossfold::max(worst, residual(s));
    }
    for (checkpoint& candidate : candidates_)
      offer(candidate, sides_where(live, [&](int s) {
              return &candidate_for(sides_[s].report.iterations) == &candidate;
            }));
    ++iterations_;
    if (options_.progress) options_.progress(iterations_, worst);
  }

  //! The recurrence grows less reliable, so iterations 1-3, 4-15, 16-63, ... each keep their best iterate.
  checkpoint& candidate_for(int iteration) {
    std::size_t span = 0;
    for (; iteration >= 4 && span + 1 < candidates_.size(); iteration /= 4) ++span;
    return candidates_[span];
  }

  //! Writes the best estimates of the sides that failed.
  void fall_back(side_set failed) {
    for (const checkpoint& candidate : candidates_) {
      const side_set hopeful =
          sides_where(failed, [&](int s) { return candidate.residuals[s] < best_.residuals[s]; });
      restore(candidate.copy, hopeful);
      measure_written(hopeful);
      offer(best_, hopeful);
    }
    restore(best_.copy, failed);
    measure_written(failed);
  }

  void offer(checkpoint& holder, side_set sides) {
    sides = sides_where(sides, [&](int s) { return is_less(residual(s), holder.residuals[s]); });
    holder.residuals =
        each_side([&](int s) { return has_side(sides, s) ? residual(s) : holder.residuals[s]; });
    vectors_.copy = holder.copy;
    run(update::save, sides);
  }

  void restore(const matrix_ref<T>& copy, side_set sides) {
    vectors_.copy = copy;
    run(update::restore, sides);
  }

  //! Writes the solutions, and replaces the recurrence's residuals with the true ones of what was written.
  void measure_written(side_set sides) {
    if (sides == 0) return;
    run(update::round_estimate, sides);
    if (system_.multiply_within) return measure_approximately(sides);
    multiply(system_.multiply_exactly ? system_.multiply_exactly : system_.multiply);
    run(update::measure, sides);
    measure(sides);
  }

  //! Measures the residuals with `multiply_within`. It asks for an error of a quarter of the goal, or of the
  //! residual if no iterations are left, and counts the product's error as part of the residual.
  void measure_approximately(side_set sides) {
    constexpr double fraction = 0.25;
    const per_side norms = each_side([&](int s) { return std::sqrt(squared_norms_[s]); });
    const per_side allowed = each_side([&](int s) {
      const bool is_spent = sides_[s].report.iterations >= options_.max_iterations;
      const double goal = is_spent ? std::max(goals_[s], residual(s)) : goals_[s];
      return has_side(sides, s) ? fraction * goal * norms[s] : std::numeric_limits<double>::max();
    });
    const per_side product_error =
        system_.multiply_within(panel(vectors_.product), panel<const T>(vectors_.operand), allowed);
    run(update::measure, sides);
    measure(sides);
    for (int s = 0; s < panel_sides; ++s) {
      if (has_side(sides, s)) residual(s) = std::hypot(residual(s), product_error[s] / norms[s]);
    }
  }

  void measure(side_set sides) {
    const per_side squares = squared_residuals();
    for (int s = 0; s < panel_sides; ++s) {
      if (has_side(sides, s)) residual(s) = std::sqrt(lossfold::abs(squares[s] / squared_norms_[s]));
    }
    update_goals();
  }

  per_side squared_residuals() {
    if (rule_.norm == residual_norm::euclidean) return dot(vectors_.residual, vectors_.residual);
    if (rule_.norm == residual_norm::preconditioned) return align() / preconditioner_->unit();
    return fold_columns(executor_, system_.size, vectors_.right.columns,
                        square_over_shift<T>{panel<const double>(vectors_.residual), system_.shift});
  }

  //! Returns `rᵀz` for the preconditioned residuals `z`, which it computes unless they are up to date.
  const per_side& align() {
    if (vectors_.preconditioned == nullptr) {
      vectors_.preconditioned = preconditioner_ == nullptr
                                    ? vectors_.residual
                                    : preconditioner_->apply(panel<const double>(vectors_.residual)).data;
      alignment_ = dot(vectors_.residual, vectors_.preconditioned);
    }
    return alignment_;
  }

  void run(update action, side_set sides, const per_side& factor = {}) {
    if (sides == 0) return;
    vectors_.action = action;
    vectors_.sides = sides;
    vectors_.factor = factor;
    for_each_item(executor_, system_.size * vectors_.right.columns, 1, vectors_);
    if (action == update::fill || action == update::start || action == update::advance ||
        action == update::measure)
      vectors_.preconditioned = nullptr;
  }

  template <class Item>
  [[nodiscard]] matrix_ref<Item> panel(Item* items) const {
    return {items, system_.size, vectors_.right.columns, 1, system_.size};
  }

  void multiply(const product_function<T>& product) const {
    product(panel(vectors_.product), panel<const T>(vectors_.operand));
  }

  [[nodiscard]] per_side dot(const double* a, const double* b) const {
    return fold_columns(executor_, system_.size, vectors_.right.columns,
                        item_product<const double>{panel(a), panel(b)});
  }

  const Executor& executor_;
  const linear_system<T>& system_;
  const preconditioner_type* preconditioner_;
  solve_options options_;
  stopping_rule rule_;
  per_side goals_{};  //!< The relative residual that each side must reach.
  krylov_vectors<T> vectors_{};
  per_side squared_norms_{};
  per_side alignment_{};
  checkpoint best_;                       //!< By true residuals.
  std::array<checkpoint, 5> candidates_;  //!< By the recurrence's residuals.
  std::array<side_history, panel_sides> sides_;
  int iterations_ = 0;
  solve_report report_ = solved_exactly;
};

//! Checks the options and solves for any number of right-hand sides, a panel at a time. `factor` may be null.
template <class Executor, class T>
LOSSFOLD_LOCAL solve_report solve_system(const Executor& executor, const matrix_ref<T>& solution,
                                         const linear_system<T>& system, const matrix_ref<const T>& right,
                                         const matrix_ref<const T>* factor, const solve_options& options) {
  check_shift(executor, system.shift, "lambda", true);
  if (factor != nullptr) check_shift(executor, system.shift, "with a preconditioner, lambda", false);
  checked("the tolerance", options.tolerance, options.tolerance >= 0, "not negative");
  if (options.max_iterations < 0) reject("max_iterations is negative: ", options.max_iterations);
  if (options.side_reports != nullptr) options.side_reports->assign(right.columns, solved_exactly);
  if (right.rows == 0 || right.columns == 0) return solved_exactly;

  auto context = open_context(executor);
  const index_t sides = least(right.columns, tuning::matrices::panel_sides);
  std::optional<low_rank_preconditioner<Executor, T>> preconditioner;
  if (factor != nullptr) preconditioner.emplace(executor, context, *factor, system.shift, sides);
  panel_solver<Executor, T> solver(executor, context, system, preconditioner ? &*preconditioner : nullptr,
                                   sides, options);
  for (index_t first = 0; first < right.columns; first += sides) {
    solver.solve(solution.some_columns(first, sides), right.some_columns(first, sides));
    for (index_t s = first; options.side_reports != nullptr && s < least(first + sides, right.columns); ++s)
      (*options.side_reports)[s] = solver.side(s - first).report;
  }
  check_solved(solver.report(), options.may_stop_short);
  return solver.report();
}

}  // namespace lossfold::detail
