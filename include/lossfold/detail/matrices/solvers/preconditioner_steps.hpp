//! The actions and terms of the low-rank preconditioner, in the notation of preconditioner.hpp.
#pragma once

#include <lossfold/detail/matrices/solvers/solver_steps.hpp>

namespace lossfold::detail {

//! The diagonal of `W`.
template <class T>
struct inverse_shift {
  diagonal_shift<T> shift;
  double unit;

  LOSSFOLD_HD double operator()(index_t row) const { return shift.items.rows > 0 ? unit / shift(row) : 1; }
};

//! `Fᵀ W right` for up to `Sides` sides. An item is a slice of `tile` columns of `F`.
template <class T, class Right, int Sides>
struct project_slice {
  static constexpr int tile = 4;

  matrix_ref<const T> factor;
  inverse_shift<T> weights;
  matrix_ref<const Right> right;
  row_slices slices;
  //! A row for each element of the column-major result, and a column for each slice.
  matrix_ref<double> partial_sums;

  LOSSFOLD_HD void operator()(index_t item) const {
    const index_t slice = item % slices.count;
    const auto columns = factor.some_columns(item / slices.count * tile, tile);
    const index_t end = slices.end(slice);
    values<double, Sides> sums[tile] = {};
    for (index_t row = slices.first(slice); row < end; row += slices.step) {
      const auto own = static_cast<values<double, tile>>(read_items<tile>(columns, row, 0)) * weights(row);
      const auto sides = static_cast<values<double, Sides>>(read_items<Sides>(right, row, 0));
      LOSSFOLD_UNROLL
      for (int k = 0; k < tile; ++k) sums[k] = sums[k] + sides * own[k];
    }
    LOSSFOLD_UNROLL
    for (int i = 0; i < tile * Sides; ++i) {
      if (i % tile < columns.columns && i / tile < right.columns)
        partial_sums(i / tile * factor.columns + item / slices.count * tile + i % tile, slice) =
            sums[i % tile][i / tile];
    }
  }
};

//! The term of `√W F`, from row `first` on.
template <class T>
struct weighted_factor {
  matrix_ref<const T> factor;
  inverse_shift<T> weights;
  index_t first;

  LOSSFOLD_HD double operator()(index_t row, index_t column) const {
    return lossfold::sqrt(weights(first + row)) * factor(first + row, column);
  }
};

//! The term of a symmetric matrix that is given by its lower triangle, plus `diagonal` times the identity.
struct symmetric_item {
  matrix_ref<double> lower;
  double diagonal;

  LOSSFOLD_HD double operator()(index_t row, index_t column) const {
    return (row < column ? lower.transposed() : lower)(row, column) + (row == column ? diagonal : 0);
  }
};

//! The term of `upper * from`, or of `transpose(upper) * from`.
struct triangle_product {
  matrix_ref<double> upper;
  bool transposed;
  matrix_ref<double> from;

  LOSSFOLD_HD double operator()(index_t i, index_t side) const {
    const matrix_ref<double> triangle = transposed ? upper.transposed() : upper;
    const index_t end = transposed ? i + 1 : upper.rows;
    double sum = 0;
    for (index_t k = transposed ? 0 : i; k < end; ++k) sum += triangle(i, k) * from(k, side);
    return sum;
  }
};

//! `to = W (from - F coefficients)` for up to `Sides` sides. An item is a row.
template <class T, int Sides>
struct deflate {
  matrix_ref<const T> factor;
  inverse_shift<T> weights;
  matrix_ref<const double> coefficients;
  matrix_ref<const double> from;
  matrix_ref<double> to;

  LOSSFOLD_HD void operator()(index_t row) const {
    values<double, Sides> sums = read_items<Sides>(from, row, 0);
    for (index_t k = 0; k < factor.columns; ++k)
      sums = sums + read_items<Sides>(coefficients, k, 0) * -static_cast<double>(factor(row, k));
    write_items(to, row, 0, sums * weights(row));
  }
};

//! The logarithm of `items` over `unit`.
template <class Items>
struct log_ratio {
  Items items;
  double unit;

  LOSSFOLD_HD double operator()(index_t row, index_t column) const {
    return lossfold::log(items(row, column) / unit);
  }
};

}  // namespace lossfold::detail
