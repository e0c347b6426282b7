//! The actions of a round of randomly pivoted Cholesky. See cholesky.hpp.
#pragma once

#include <lossfold/detail/matrices/matrix_ref.hpp>
#include <lossfold/detail/matrices/random.hpp>
#include <lossfold/detail/matrices/tuning.hpp>

namespace lossfold::detail {

//! How much of the factor is complete. It stays where the executor runs, so the host need not synchronize.
struct cholesky_progress {
  index_t filled;  //!< The columns from earlier rounds.
  int accepted;    //!< The pivots of this round.
  bool is_done;
  int pivots[tuning::matrices::round_pivots];  //!< Their indices among the proposals.
};

template <class T>
struct cholesky_arrays {
  static constexpr int block = tuning::matrices::round_pivots;
  static constexpr int fan = 32;  //!< The fan-out of the tree of sums, from which rows are drawn.
  struct alignas(16) block_row {
    double items[block];
  };

  matrix_ref<T> factor;
  cholesky_progress* progress;
  double* diagonal;
  double* residual;  //!< The residual's diagonal.
  double* tree;      //!< The rows' weights, then each level of their sums.
  index_t* proposals;
  matrix_ref<double> proposed;   //!< The factor's rows at the proposals.
  matrix_ref<double> submatrix;  //!< The residual among the proposals, in its lower triangle.
  block_row* triangle;           //!< Its factor at the pivots, with the diagonal inverted.
  block_row* pivot_rows;         //!< For each column of the factor, its items at the pivots.
  index_t* pivots;               //!< For each column of the factor, the row that it was drawn for.
  //! A row is no longer drawn once its residual is below this fraction of its diagonal.
  double least_fraction = 64 * stl::numeric_limits<T>::epsilon();

  //! Whether a row's residual `left` is more than rounding error, which dividing by it would magnify.
  [[nodiscard]] LOSSFOLD_HD bool is_signal(double left, index_t row) const {
    return is_less(least_fraction * lossfold::abs(diagonal[row]), left);
  }

  LOSSFOLD_HD void set_residual(index_t row, double left) const {
    residual[row] = left;
    tree[row] = is_signal(left, row) ? left : 0;
  }

  [[nodiscard]] LOSSFOLD_HD index_t pivot(int j) const { return proposals[progress->pivots[j]]; }
};

//! Forward substitution with the first `size` rows of a lower triangle, whose diagonal is stored inverted.
//! The remaining items become zero.
template <int Block, class Row>
LOSSFOLD_HD void substitute(double (&items)[Block], const Row* triangle, int size) {
  LOSSFOLD_UNROLL
  for (int j = 0; j < Block; ++j) {
    if (j >= size) {
      items[j] = 0;
      continue;
    }
    LOSSFOLD_UNROLL
    for (int k = 0; k < j; ++k) items[j] -= triangle[j].items[k] * items[k];
    items[j] *= triangle[j].items[j];
  }
}

//! The three steps that evaluate entries of the matrix. They are one action, so that only one GPU kernel
//! depends on the kernel function.
template <class Matrix, class T = typename Matrix::number>
struct cholesky_entries {
  enum class step { diagonal, submatrix, columns };

  Matrix matrix;
  cholesky_arrays<T> arrays;
  step action;

  LOSSFOLD_HD void operator()(index_t item) const {
    const index_t size = action == step::submatrix ? arrays.submatrix.rows : matrix.rows();
    const index_t i = item % size;
    const auto j = static_cast<int>(item / size);
    index_t row = i;
    index_t column = i;
    if (action == step::submatrix) {
      if (arrays.progress->is_done || j > i) return;
      row = arrays.proposals[i];
      column = arrays.proposals[j];
    } else if (action == step::columns) {
      if (j >= arrays.progress->accepted) return;
      column = arrays.pivot(j);
    }
    const T entry = matrix(row, column);

    if (action == step::diagonal) {
      if (i == 0) *arrays.progress = {};
      arrays.diagonal[i] = entry;
      arrays.set_residual(i, entry);
    } else if (action == step::submatrix) {
      double explained = 0;
      for (index_t k = 0; k < arrays.progress->filled; ++k)
        explained += arrays.proposed(i, k) * arrays.proposed(j, k);
      arrays.submatrix(i, j) = entry - explained;
    } else {
      arrays.factor(i, arrays.progress->filled + j) = entry;
    }
  }
};

//! Sums one level of the tree. An item is a node, whose children are among the `below` nodes at `level`.
template <class T>
struct sum_weights {
  cholesky_arrays<T> arrays;
  double* level;
  index_t below;

  LOSSFOLD_HD void operator()(index_t node) const {
    double sum = 0;
    for (index_t i = node * arrays.fan; i < least((node + 1) * arrays.fan, below); ++i) sum += level[i];
    level[below + node] = sum;
    if (below > arrays.fan) return;
    // The root starts the round.
    cholesky_progress& progress = *arrays.progress;
    progress.filled += progress.accepted;
    progress.accepted = 0;
    progress.is_done = progress.filled == arrays.factor.columns || !is_less(0.0, sum);
  }
};

//! Draws a row by descending the tree of sums. An item is a proposal.
template <class T>
struct propose_pivot {
  cholesky_arrays<T> arrays;
  const double* root;
  stl::uint64_t key;

  LOSSFOLD_HD void operator()(index_t proposal) const {
    if (arrays.progress->is_done) return;
    const index_t rows = arrays.factor.rows;
    index_t span = 1;  // The rows under each node of the level below.
    while (span * arrays.fan < rows) span *= arrays.fan;
    double rest = uniform_draw(key, proposal) * *root;
    index_t node = 0;
    for (const double* level = root; span > 0; span /= arrays.fan) {
      const index_t nodes = ceil_div(rows, span);
      level -= nodes;
      const index_t first = node * arrays.fan;
      double left = rest;
      // The last child with any weight takes what rounding leaves over.
      for (index_t i = first; i < least(first + arrays.fan, nodes); left -= level[i++]) {
        if (left < 0 || level[i] == 0) continue;
        node = i;
        rest = left;
      }
    }
    arrays.proposals[proposal] = node;
  }
};

//! Gathers the factor's rows at the proposals, or at the pivots. An item is one element.
template <class T>
struct gather_rows {
  cholesky_arrays<T> arrays;
  bool of_pivots;

  LOSSFOLD_HD void operator()(index_t item) const {
    const cholesky_progress& progress = *arrays.progress;
    const index_t count = of_pivots ? arrays.block : arrays.proposed.rows;
    const auto i = static_cast<int>(item % count);
    const index_t column = item / count;
    if (progress.is_done || column >= progress.filled) return;
    if (of_pivots) {
      arrays.pivot_rows[column].items[i] =
          i < progress.accepted ? arrays.proposed(progress.pivots[i], column) : 0;
    } else {
      arrays.proposed(i, column) = arrays.factor(arrays.proposals[i], column);
    }
  }
};

//! Accepts or rejects the proposals in turn, and factorizes the accepted block. There is one item.
template <class T>
struct accept_pivots {
  cholesky_arrays<T> arrays;
  stl::uint64_t key;

  LOSSFOLD_HD void operator()(index_t /*item*/) const {
    cholesky_progress& progress = *arrays.progress;
    if (progress.is_done) return;
    const index_t most = least(arrays.block, arrays.factor.columns - progress.filled);
    int accepted = 0;
    for (int i = 0; i < arrays.submatrix.rows && accepted < most; ++i) {
      double own[tuning::matrices::round_pivots];
      LOSSFOLD_UNROLL
      for (int j = 0; j < arrays.block; ++j)
        own[j] = j < accepted ? arrays.submatrix(i, progress.pivots[j]) : 0;
      substitute(own, arrays.triangle, accepted);
      const double proposed = arrays.submatrix(i, i);
      double left = proposed;
      LOSSFOLD_UNROLL
      for (const double item : own) left -= item * item;
      if (!arrays.is_signal(left, arrays.proposals[i]) || left < uniform_draw(key, i) * proposed) continue;
      LOSSFOLD_UNROLL
      for (int j = 0; j < arrays.block; ++j) arrays.triangle[accepted].items[j] = own[j];
      arrays.triangle[accepted].items[accepted] = 1 / lossfold::sqrt(left);
      arrays.pivots[progress.filled + accepted] = arrays.proposals[i];
      progress.pivots[accepted++] = i;
    }
    progress.accepted = accepted;
  }
};

//! Turns the round's new columns from entries of the matrix into columns of the factor. An item is a row.
template <class T>
struct finish_columns {
  cholesky_arrays<T> arrays;

  LOSSFOLD_HD void operator()(index_t row) const {
    const index_t filled = arrays.progress->filled;
    const int accepted = arrays.progress->accepted;
    if (accepted == 0) return;
    double own[tuning::matrices::round_pivots];
    LOSSFOLD_UNROLL
    for (int j = 0; j < arrays.block; ++j) own[j] = j < accepted ? arrays.factor(row, filled + j) : 0;
    for (index_t k = 0; k < filled; ++k) {
      const double item = arrays.factor(row, k);
      const auto at_pivots = arrays.pivot_rows[k];
      LOSSFOLD_UNROLL
      for (int j = 0; j < arrays.block; ++j) own[j] -= item * at_pivots.items[j];
    }
    substitute(own, arrays.triangle, accepted);
    double left = arrays.residual[row];
    LOSSFOLD_UNROLL
    for (int j = 0; j < arrays.block; ++j) {
      if (j >= accepted) break;
      const double item = arrays.factor(row, filled + j) = static_cast<T>(own[j]);
      left -= item * item;
    }
    arrays.set_residual(row, left);
  }
};

//! Zeroes the columns that no round filled. An item is a row.
template <class T>
struct clear_columns {
  cholesky_arrays<T> arrays;

  LOSSFOLD_HD void operator()(index_t row) const {
    const T item = lossfold::isnan(arrays.diagonal[row]) ? scalar::nan<T>() : 0;
    for (index_t k = arrays.progress->filled + arrays.progress->accepted; k < arrays.factor.columns; ++k)
      arrays.factor(row, k) = item;
  }
};

}  // namespace lossfold::detail
