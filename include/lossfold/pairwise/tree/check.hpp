//! Measures a hierarchy's error on a sample of rows, with random vectors. It waits.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include <lossfold/pairwise/tree/hierarchy.hpp>

namespace lossfold::detail {

//! Sampled rows of some products, one after another.
struct sampled_products {
  std::vector<double> exact;
  double norm = 0;
  double miss = 0;

  void add(double wanted, double found) {
    if (!is_finite(wanted) || !is_finite(found))
      reject("the matrix's products are not finite; give the kernel a finite value at every distance, 0 too");
    exact.push_back(wanted);
    norm = std::hypot(norm, wanted);
    miss = std::hypot(miss, found - wanted);
  }

  [[nodiscard]] double error() const { return miss == 0 ? 0 : miss / norm; }

  //! Of the squared norm, which lies along one other product.
  [[nodiscard]] double share_along(const sampled_products& one) const {
    double share = 0;
    for (std::size_t first = 0; norm > 0 && one.norm > 0 && first < exact.size(); first += one.exact.size()) {
      double cosine = 0;
      for (std::size_t i = 0; i < one.exact.size(); ++i)
        cosine += exact[first + i] / norm * (one.exact[i] / one.norm);
      share += cosine * cosine;
    }
    return share;
  }
};

struct checked_error {
  double error;
  //! What other vectors should be allowed for. Where one direction makes most of each product, those that
  //! lack it by chance have small products, and so large relative errors.
  double for_other_vectors;
};

//! The rows are spread evenly through the tree. The error is the greater of that for a few signed vectors
//! together and that for a positive one. It stops once it is above the tolerance.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL checked_error check_error(const Executor& executor, const Matrix& matrix,
                                         const hierarchy<T>& parts) {
  using namespace tuning::pairwise;
  // An odd stride does not keep to one corner of the leaves of a lattice.
  const index_t stride = std::max<index_t>(1, matrix.rows() / checked_rows - 1) | 1;
  const auto every_sample = [&](matrix_ref<const T> rows) {
    rows.rows = ceil_div(matrix.rows(), stride);
    rows.row_stride *= stride;
    return rows;
  };
  Matrix sampled = parts.extend(matrix);
  sampled.points.rows = every_sample(sampled.points.rows);
  sampled.points.columns.rows = matrix.columns();

  auto context = open_context(executor);
  const tree_vector<T, 1> weights(context, parts.columns);
  const tree_vector<T, 1> sums(context, parts.rows);
  const auto both = allocate_columns<T>(context, sampled.rows(), 2);
  auto* const blocks = context.template allocate<listed_block>(parts.blocks.size);
  for_each_item(executor, parts.blocks.size, 1,
                keep_sampled<T>{parts.rows.nodes.data(), parts.blocks.data(), stride, blocks});

  const matrix_ref<T> trial = weights.array().some_rows(0, matrix.columns());
  std::vector<T> found(2 * both.rows);
  sampled_products of_signed;
  sampled_products of_positive;
  for (int i = 0; i <= signed_trials && of_signed.error() <= parts.tolerance; ++i) {
    const bool is_signed = i < signed_trials;
    assign(executor, trial, trial_item{random_bits(parts.order(), i), is_signed ? -1.0 : 0.0});
    run_product<false>(executor, both.some_columns(0, 1), sampled, trial.read_only());
    weights.lift(executor);
    sum_blocks(executor, sums, matrix, parts, blocks, weights);
    assign(executor, both.some_columns(1, 1), every_sample(sums.array().read_only()));
    context.fetch(both.data, 2 * both.rows, found.data());
    for (index_t row = 0; row < both.rows; ++row)
      (is_signed ? of_signed : of_positive).add(found[row], found[both.rows + row]);
  }
  const double error = std::max(of_signed.error(), of_positive.error());
  const double rest = std::max(1 - of_signed.share_along(of_positive), least_other_share);
  return {error, error_margin * std::max(error, of_signed.error() / rest)};
}

}  // namespace lossfold::detail
