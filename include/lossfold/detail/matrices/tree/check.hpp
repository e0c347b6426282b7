//! Estimates a hierarchical matrix's error, by comparing its products of random vectors with the exact ones
//! on a sample of rows. Every function that takes an executor may synchronize the stream.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <lossfold/detail/matrices/tree/hierarchy.hpp>
#include <lossfold/detail/matrices/tree/sample_steps.hpp>

namespace lossfold::detail {

inline void check_finite_product(double number) {
  if (!is_finite(number))
    reject("the matrix's products are not finite; give the kernel a finite value at every distance, 0 too");
}

//! The sampled rows of several products, concatenated, with their norm and that of their error.
struct sampled_products {
  std::vector<double> exact;
  double norm = 0;
  double miss = 0;

  void add(double wanted, double found) {
    check_finite_product(wanted);
    check_finite_product(found);
    exact.push_back(wanted);
    norm = std::hypot(norm, wanted);
    miss = std::hypot(miss, found - wanted);
  }

  [[nodiscard]] double error() const { return miss == 0 ? 0 : miss / norm; }

  //! The fraction of these products' squared norm that lies along the single product `one`.
  [[nodiscard]] double fraction_along(const sampled_products& one) const {
    double fraction = 0;
    for (std::size_t first = 0; norm > 0 && one.norm > 0 && first < exact.size(); first += one.exact.size()) {
      double cosine = 0;
      for (std::size_t i = 0; i < one.exact.size(); ++i)
        cosine += exact[first + i] / norm * (one.exact[i] / one.norm);
      fraction += cosine * cosine;
    }
    return fraction;
  }
};

struct checked_error {
  double error;
  //! The error to allow for other vectors. If one direction dominates the products, a vector that happens to
  //! lack it has a small product, and so a large relative error.
  double for_other_vectors;
};

//! The pilot product, with a random signed vector that is the same at every order. Rows are in tree order.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL void take_pilot_product(const Executor& executor, const matrix_ref<T>& product,
                                       const Matrix& matrix, const hierarchy<T>& parts) {
  auto context = open_context(executor);
  const tree_vector<T, 1> weights(context, parts.columns);
  const tree_vector<T, 1> sums(context, parts.rows);
  assign(executor, weights.array().some_rows(0, matrix.columns()), trial_item{0, -1});
  weights.upward_pass(executor);
  sum_blocks(executor, sums, matrix, parts, parts.blocks.data(), weights);
  assign(executor, product, sums.array().read_only());
}

//! The rows' importance, from the pilot products at this order and at the previous one.
template <class Executor, class T>
LOSSFOLD_LOCAL row_importance<T> weigh_rows(const Executor& executor, const item_change<T>& pilots) {
  const index_t rows = pilots.now.rows;
  const row_importance<T> importance{pilots, fold_columns<two_norm>(executor, rows, 1, pilots.now)[0],
                                     fold_columns<two_norm>(executor, rows, 1, pilots)[0]};
  check_finite_product(importance.change_norm);
  return importance;
}

//! Draws the sampled `rows`, and returns the weight of each: the number of rows that it stands for.
template <class Executor, class T>
LOSSFOLD_LOCAL std::vector<double> draw_rows(const Executor& executor, point_index* rows,
                                             const row_importance<T>& importance, std::uint64_t key) {
  using tuning::matrices::checked_rows;
  auto context = open_context(executor);
  const row_slices slices = slice_rows<host_executor>(importance.product.now.rows);
  const auto totals = allocate_columns<double>(context, 1, slices.count);
  const auto weights = allocate_columns<double>(context, checked_rows, 1);
  for_each_item(executor, slices.count, slices.count,
                fold_slice<reducer::sum, row_importance<T>, double>{importance, slices, totals});
  for_each_item(executor, checked_rows, slices.count,
                draw_row<T>{importance, slices, totals, key, rows, weights});
  std::vector<double> found(checked_rows);
  context.fetch(weights.data, checked_rows, found.data());
  return found;
}

//! The error is the greater of two: that of a few signed vectors together, and that of one positive vector.
//! The check stops early once the error exceeds the tolerance.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL checked_error check_error(const Executor& executor, const Matrix& matrix,
                                         const hierarchy<T>& parts, const row_importance<T>& importance) {
  using namespace tuning::matrices;
  auto context = open_context(executor);
  auto* const drawn = context.template allocate<point_index>(checked_rows);
  const std::vector<double> counts = draw_rows(executor, drawn, importance, parts.order());
  const auto gather = [&](const matrix_ref<T>& to, const matrix_ref<const T>& from) {
    for_each_item(executor, to.rows * to.columns, 1, gather_points<T>{from, drawn, to});
  };
  Matrix sampled = parts.extend(matrix);
  const auto points = allocate_columns<T>(context, checked_rows, matrix.points.dimension());
  gather(points, sampled.points.rows);
  sampled.points.rows = points.read_only();
  sampled.points.columns.rows = matrix.columns();

  const tree_vector<T, 1> weights(context, parts.columns);
  const tree_vector<T, 1> sums(context, parts.rows);
  const auto both = allocate_columns<T>(context, checked_rows, 2);
  auto* const blocks = context.template allocate<listed_block>(parts.blocks.size);
  for_each_item(executor, parts.blocks.size, 1,
                keep_sampled<T>{parts.rows.nodes.data(), parts.blocks.data(), drawn, checked_rows, blocks});

  const matrix_ref<T> trial = weights.array().some_rows(0, matrix.columns());
  std::vector<T> found(2 * both.rows);
  sampled_products of_signed;
  sampled_products of_positive;
  for (int i = 0; i <= signed_trials && of_signed.error() <= parts.tolerance; ++i) {
    const bool is_signed = i < signed_trials;
    assign(executor, trial, trial_item{random_bits(parts.order(), i), is_signed ? -1.0 : 0.0});
    run_product<false>(executor, both.some_columns(0, 1), sampled, trial.read_only());
    weights.upward_pass(executor);
    sum_blocks(executor, sums, matrix, parts, blocks, weights);
    gather(both.some_columns(1, 1), sums.array().read_only());
    context.fetch(both.data, 2 * both.rows, found.data());
    for (index_t row = 0; row < both.rows; ++row) {
      const double factor = std::sqrt(counts[row]);
      (is_signed ? of_signed : of_positive).add(factor * found[row], factor * found[both.rows + row]);
    }
  }
  const double error = std::max(of_signed.error(), of_positive.error());
  const double rest = std::max(1 - of_signed.fraction_along(of_positive), least_other_fraction);
  return {error, error_margin * std::max(error, of_signed.error() / rest)};
}

}  // namespace lossfold::detail
