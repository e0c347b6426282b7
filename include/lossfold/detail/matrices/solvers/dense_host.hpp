//! A matrix product on the CPU, as in BLIS. For each tile of the target, a thread packs the factors into the
//! order in which it reads them, and a micro-kernel sums small blocks of the target in vector registers.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>

#include <lossfold/detail/matrices/solvers/dense_steps.hpp>
#include <lossfold/host_executor.hpp>

namespace lossfold::detail {

class host_product_tile {
 public:
  static constexpr index_t tile_size = 192;

  host_product_tile(const dense_product& product, index_t first_row, index_t first_column)
      : product_(product),
        first_row_(first_row),
        first_column_(first_column),
        left_(product.left.some_rows(first_row, tile_size)),
        right_(product.right.some_rows(first_column, tile_size)) {}

  void run() const {
    const index_t room = tile_size * std::min(depth, left_.columns);
    const std::unique_ptr<double[]> copies(new double[2 * room]);
    double* const left = copies.get();
    double* const right = left + room;
    bool from_zero = product_.starts_from_zero;
    for (index_t first = product_.first_term(first_row_); first < left_.columns || from_zero;
         first += depth, from_zero = false) {
      const index_t terms = std::clamp<index_t>(left_.columns - first, 0, depth);
      run_vectorized([&]() LOSSFOLD_IN_LOOP {
        copy_strips<block_rows>(left, left_, first, terms);
        copy_strips<block_columns>(right, right_, first, terms);
        for (index_t j = 0; j < right_.rows; j += block_columns) {
          for (index_t i = 0; i < left_.rows; i += block_rows)
            add_block(first_row_ + i, first_column_ + j, left + i * terms, right + j * terms, terms,
                      from_zero);
        }
      });
    }
  }

 private:
  // A block is two vectors high, so that its sums take 12 of the 16 or more vector registers.
#if defined(__AVX512F__)
  static constexpr int lanes = 8;
#else
  static constexpr int lanes = 4;
#endif
  static constexpr int block_rows = 2 * lanes;
  static constexpr int block_columns = 6;
  static constexpr index_t depth = 256;

  //! Packs strips of `Width` rows, with each term's elements adjacent. The last strip is zero-padded.
  template <int Width>
  LOSSFOLD_IN_LOOP static void copy_strips(double* to, const matrix_ref<const double>& from, index_t first,
                                           index_t terms) {
    const index_t whole = from.row_stride == 1 ? from.rows - from.rows % Width : 0;
    for (index_t k = 0; k < terms; ++k) {
      for (index_t row = 0; row < whole; row += Width) {
        LOSSFOLD_INDEPENDENT_ITERATIONS
        for (int i = 0; i < Width; ++i) to[row * terms + k * Width + i] = (&from(row, first + k))[i];
      }
    }
    for (index_t row = whole; row < from.rows; row += Width) {
      for (index_t k = 0; k < terms; ++k) {
        for (int i = 0; i < Width; ++i)
          to[row * terms + k * Width + i] = row + i < from.rows ? from(row + i, first + k) : 0;
      }
    }
  }

  LOSSFOLD_IN_LOOP void add_block(index_t row, index_t column, const double* left, const double* right,
                                  index_t terms, bool from_zero) const {
    if (product_.skips(row, block_rows, column)) return;
    double sums[block_columns][block_rows];
    sum_terms(sums, left, right, terms, make_indices<2 * block_columns>{});

    const matrix_ref<double> target = product_.target;
    const double sign = product_.sign;
    const index_t rows = std::min<index_t>(block_rows, target.rows - row);
    for (index_t j = 0; j < std::min<index_t>(block_columns, target.columns - column); ++j) {
      double* const items = &target(row, column + j);
      const index_t first = product_.is_lower ? std::max<index_t>(0, column + j - row) : 0;
      if (first == 0 && rows == block_rows && target.row_stride == 1 && !from_zero) {
        for (int i = 0; i < block_rows; ++i) items[i] += sign * sums[j][i];
        continue;
      }
      for (index_t i = first; i < rows; ++i) {
        double& item = items[i * target.row_stride];
        item = (from_zero ? 0 : item) + sign * sums[j][i];
      }
    }
  }

  //! The micro-kernel. Its vectors are explicit, since a compiler would vectorize a plain loop along the
  //! terms instead.
  template <int... Is>
  LOSSFOLD_IN_LOOP static void sum_terms(double (&sums)[block_columns][block_rows], const double* left,
                                         const double* right, index_t terms, indices<Is...> /*vectors*/) {
    using vector __attribute__((vector_size(lanes * sizeof(double)))) = double;
    vector totals[sizeof...(Is)] = {};
    for (index_t k = 0; k < terms; ++k, left += block_rows, right += block_columns) {
      vector upper;
      vector lower;
      std::memcpy(&upper, left, sizeof(vector));
      std::memcpy(&lower, left + lanes, sizeof(vector));
      ((totals[Is] += (Is % 2 == 0 ? upper : lower) * right[Is / 2]), ...);
    }
    (std::memcpy(&sums[Is / 2][Is % 2 * lanes], &totals[Is], sizeof(vector)), ...);
  }

  const dense_product& product_;
  index_t first_row_;
  index_t first_column_;
  matrix_ref<const double> left_;
  matrix_ref<const double> right_;
};

inline void multiply_dense(const host_executor& executor, const dense_product& product) {
  constexpr index_t tile_size = host_product_tile::tile_size;
  constexpr index_t terms_for_an_element = 32;  // As slow as one element of a loss, the unit of work.
  const index_t down = ceil_div(product.target.rows, tile_size);
  const index_t tiles = down * ceil_div(product.target.columns, tile_size);
  const index_t work =
      product.target.rows * product.target.columns * ceil_div(product.left.columns, terms_for_an_element);
  parallel_for(executor.threads(), tiles, work, [&](index_t tile) {
    // In row-major order, so that each thread gets tiles on both sides of the diagonal, for balance.
    const index_t row = tile / (tiles / down) * tile_size;
    const index_t column = tile % (tiles / down) * tile_size;
    if (!product.skips(row, tile_size, column)) host_product_tile(product, row, column).run();
  });
}

}  // namespace lossfold::detail
