//! The actions of dense linear algebra in double. See dense.hpp.
#pragma once

#include <lossfold/detail/matrices/actions.hpp>

namespace lossfold::detail {

//! Describes `target += sign * left * transpose(right)`. If `starts_from_zero`, it assigns instead.
struct dense_product {
  static constexpr index_t no_zeros = index_t{1} << 60;

  matrix_ref<double> target;
  matrix_ref<const double> left;
  matrix_ref<const double> right;
  double sign;
  bool starts_from_zero = false;
  //! Leaves the target as it is above its diagonal.
  bool is_lower = false;
  //! `left(i, k)` is zero where `i > k + left_diagonal`, so those terms may be skipped.
  index_t left_diagonal = no_zeros;

  [[nodiscard]] LOSSFOLD_HD index_t first_term(index_t row) const {
    return row > left_diagonal ? row - left_diagonal : 0;
  }

  //! Whether there is nothing to write in the `rows` rows from `row` on, at `column` or beyond.
  [[nodiscard]] LOSSFOLD_HD bool skips(index_t row, index_t rows, index_t column) const {
    return is_lower && column >= row + rows;
  }
};

//! A `dense_product` on a GPU. An item is a square tile of the target. The team stages slabs of both factors
//! in shared memory, and each thread sums `own` by `own` elements in registers.
struct product_tile {
  static constexpr int threads_across = 16;
  static constexpr int own = 4;
  static constexpr int tile_size = threads_across * own;
  static constexpr int depth = 16;
  static constexpr int threads = threads_across * threads_across;
  static constexpr int loads = tile_size * depth / threads;

  using slab = double[depth][tile_size + 1];
  struct scratch {
    slab left;
    slab right;
  };

  dense_product product;

  [[nodiscard]] LOSSFOLD_HD index_t tiles_down() const { return ceil_div(product.target.rows, tile_size); }
  [[nodiscard]] index_t tiles() const { return tiles_down() * ceil_div(product.target.columns, tile_size); }

  LOSSFOLD_HD void operator()(index_t tile, scratch& slabs) const {
    const index_t first_row = tile % tiles_down() * tile_size;
    const index_t first_column = tile / tiles_down() * tile_size;
    if (product.skips(first_row, tile_size, first_column)) return;
    const int down = team::lane() % threads_across;
    const int across = team::lane() / threads_across;

    double sums[own][own] = {};
    index_t first = product.first_term(first_row);
    values<double, loads> left = fetch(product.left, first_row, first);
    values<double, loads> right = fetch(product.right, first_column, first);
    while (first < product.left.columns) {
      team::synchronize();
      store(slabs.left, product.left, left);
      store(slabs.right, product.right, right);
      team::synchronize();
      // The next slabs load while these are multiplied.
      first += depth;
      left = fetch(product.left, first_row, first);
      right = fetch(product.right, first_column, first);
      LOSSFOLD_UNROLL
      for (int k = 0; k < depth; ++k) {
        LOSSFOLD_UNROLL
        for (int i = 0; i < own * own; ++i) {
          sums[i / own][i % own] += slabs.left[k][down + i % own * threads_across] *
                                    slabs.right[k][across + i / own * threads_across];
        }
      }
    }

    LOSSFOLD_UNROLL
    for (int i = 0; i < own * own; ++i) {
      const index_t row = first_row + (down + i % own * threads_across);
      const index_t column = first_column + (across + i / own * threads_across);
      if (row >= product.target.rows || column >= product.target.columns || product.skips(row, 1, column))
        continue;
      double& item = product.target(row, column);
      item = (product.starts_from_zero ? 0 : item) + product.sign * sums[i / own][i % own];
    }
  }

 private:
  struct place {
    int row;
    int term;
  };

  //! Where in a slab this thread's load goes. Adjacent threads take adjacent addresses, for coalescing.
  static LOSSFOLD_HD place place_of(const matrix_ref<const double>& factor, int load) {
    const int i = team::lane() + load * threads;
    return factor.row_stride == 1 ? place{i % tile_size, i / tile_size} : place{i / depth, i % depth};
  }

  static LOSSFOLD_HD values<double, loads> fetch(const matrix_ref<const double>& factor, index_t first_row,
                                                 index_t first_term) {
    values<double, loads> items;
    LOSSFOLD_UNROLL
    for (int load = 0; load < loads; ++load) {
      const place at = place_of(factor, load);
      const bool exists = first_row + at.row < factor.rows && first_term + at.term < factor.columns;
      items[load] = exists ? factor(first_row + at.row, first_term + at.term) : 0;
    }
    return items;
  }

  static LOSSFOLD_HD void store(slab& to, const matrix_ref<const double>& factor,
                                const values<double, loads>& items) {
    LOSSFOLD_UNROLL
    for (int load = 0; load < loads; ++load) {
      const place at = place_of(factor, load);
      to[at.term][at.row] = items[load];
    }
  }
};

//! One team replaces the lower triangle of a block of up to `Size` rows by its Cholesky factor. A negative
//! pivot `p` gives `-sqrt(-p)` in place of NaN, so the caller can tell it from an entry that is not finite.
template <int Size>
struct factor_block {
  using scratch = double[Size][Size + 1];

  matrix_ref<double> block;

  LOSSFOLD_HD void operator()(index_t /*item*/, scratch& columns) const {
    for_lower_items([&](int row, int column) { columns[column][row] = block(row, column); });
    for (int k = 0; k < block.rows; ++k) {
      team::synchronize();
      for_lower_items([&](int row, int column) {
        if (column > k) columns[column][row] -= columns[k][row] * (columns[k][column] / columns[k][k]);
      });
    }
    for_lower_items([&](int row, int column) {
      block(row, column) = columns[column][row] / lossfold::sqrt(lossfold::abs(columns[column][column]));
    });
  }

 private:
  template <class Visit>
  LOSSFOLD_HD void for_lower_items(const Visit& visit) const {
    for (int i = team::lane(); i < Size * Size; i += team::lanes()) {
      if (i % Size < block.rows && i / Size <= i % Size) visit(i % Size, i / Size);
    }
  }
};

//! Forward substitution for `solve_lower`, with up to `Size` columns. An item is a row.
template <int Size>
struct substitute_row {
  matrix_ref<double> sides;
  matrix_ref<double> lower;

  LOSSFOLD_HD void operator()(index_t row) const {
    double items[Size];
    LOSSFOLD_UNROLL
    for (int j = 0; j < Size; ++j) items[j] = j < sides.columns ? sides(row, j) : 0;
    LOSSFOLD_UNROLL
    for (int j = 0; j < Size; ++j) {
      if (j >= sides.columns) continue;
      LOSSFOLD_UNROLL
      for (int k = 0; k < j; ++k) items[j] -= lower(j, k) * items[k];
      items[j] /= lower(j, j);
    }
    LOSSFOLD_UNROLL
    for (int j = 0; j < Size; ++j) {
      if (j < sides.columns) sides(row, j) = items[j];
    }
  }
};

struct identity_item {
  LOSSFOLD_HD double operator()(index_t row, index_t column) const { return row == column ? 1 : 0; }
};

}  // namespace lossfold::detail
