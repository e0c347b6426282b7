//! Accelerated randomly pivoted Cholesky (Epperly, Tropp and Webber, 2024). Each round proposes a batch of
//! rows in proportion to the residual's diagonal. It accepts each with the probability that its diagonal
//! element has survived the pivots accepted before it, and then appends a column to the factor for each
//! pivot. This rejection sampling draws the pivots as if each had a round of its own.
#pragma once

#include <algorithm>
#include <limits>

#include <lossfold/detail/matrices/columns.hpp>
#include <lossfold/detail/matrices/solvers/cholesky_steps.hpp>

namespace lossfold::detail {

//! An upper bound on the rounds. Every round accepts a pivot. A round that runs out of proposals cuts the
//! residual's trace about fourfold, so `digits / 2` such rounds leave only rounding error.
template <class T>
index_t cholesky_rounds(index_t rank) {
  return std::min(rank, ceil_div(rank, tuning::matrices::round_pivots) + std::numeric_limits<T>::digits / 2);
}

template <class T, class Context>
LOSSFOLD_LOCAL cholesky_arrays<T> allocate_cholesky(Context& context, const matrix_ref<T>& factor) {
  using arrays = cholesky_arrays<T>;
  const index_t proposals = tuning::matrices::proposals_per_pivot * least(arrays::block, factor.columns);
  index_t nodes = 1;
  for (index_t level = factor.rows; level > 1 || nodes == 1; level = ceil_div(level, arrays::fan))
    nodes += level;
  return {factor,
          context.template allocate<cholesky_progress>(1),
          context.template allocate<double>(factor.rows),
          context.template allocate<double>(factor.rows),
          context.template allocate<double>(nodes),
          context.template allocate<index_t>(proposals),
          allocate_columns<double>(context, proposals, factor.columns),
          allocate_columns<double>(context, proposals, proposals),
          context.template allocate<typename arrays::block_row>(arrays::block),
          context.template allocate<typename arrays::block_row>(factor.columns),
          context.template allocate<index_t>(factor.columns)};
}

//! If `may_wait`, it synchronizes the stream in each round, and stops as soon as the factor is complete.
template <class Executor, class T, class Matrix>
LOSSFOLD_LOCAL void run_cholesky(const Executor& executor, const cholesky_arrays<T>& arrays,
                                 const Matrix& matrix, stl::uint64_t seed, bool may_wait) {
  using entries = cholesky_entries<Matrix>;
  const index_t rows = arrays.factor.rows;
  const index_t rank = arrays.factor.columns;
  if (rows == 0 || rank == 0) return;
  const index_t proposals = arrays.proposed.rows;
  const index_t entry_cost = 1 + matrix.points.dimension();

  for_each_item(executor, rows, entry_cost, entries{matrix, arrays, entries::step::diagonal});
  for (index_t round = cholesky_rounds<T>(rank); round > 0; --round) {
    double* level = arrays.tree;
    for (index_t nodes = rows; nodes > 1 || level == arrays.tree; nodes = ceil_div(nodes, arrays.fan)) {
      for_each_item(executor, ceil_div(nodes, arrays.fan), arrays.fan, sum_weights<T>{arrays, level, nodes});
      level += nodes;
    }
    if (may_wait && open_context(executor).fetch(arrays.progress).is_done) break;
    seed = scramble(seed);
    for_each_item(executor, proposals, arrays.fan, propose_pivot<T>{arrays, level, seed});
    for_each_item(executor, proposals * rank, 1, gather_rows<T>{arrays, false});
    for_each_item(executor, proposals * proposals, entry_cost + rank,
                  entries{matrix, arrays, entries::step::submatrix});
    for_each_item(executor, 1, 1, accept_pivots<T>{arrays, ~seed});
    for_each_item(executor, arrays.block * rank, 1, gather_rows<T>{arrays, true});
    for_each_item(executor, rows * least(arrays.block, rank), entry_cost,
                  entries{matrix, arrays, entries::step::columns});
    for_each_item(executor, rows, arrays.block * rank, finish_columns<T>{arrays});
  }
  for_each_item(executor, rows, rank, clear_columns<T>{arrays});
}

}  // namespace lossfold::detail
