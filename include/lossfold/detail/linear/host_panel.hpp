//! The CPU's matrix-vector products for a `linear` operand. They have no functor, so losses share them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include <lossfold/detail/host/block.hpp>
#include <lossfold/detail/linear/pass.hpp>

namespace lossfold::detail {

//! Some rows of the matrix, each as contiguous `T`s and padded with zeros to a multiple of `span`.
template <class T>
class row_panel {
 public:
  //! The columns that one step of a loop handles, side by side in SIMD lanes.
  static constexpr int span = 16;

  explicit row_panel(const predictor_arrays& arrays)
      : arrays_(arrays),
        width_(ceil_div(arrays.columns, span) * span),
        most_rows_(static_cast<int>(
            std::clamp<index_t>(tile_bytes / (width_ * index_t{sizeof(T)} + 1), least_rows, host_block))) {}

  [[nodiscard]] index_t width() const { return width_; }
  [[nodiscard]] int most_rows() const { return most_rows_; }

  //! Holds `count` rows from `first` on. They are copied only if the matrix has another layout or type.
  template <class Matrix>
  LOSSFOLD_IN_LOOP void load(Matrix matrix, index_t first, int count) {
    const auto columns = static_cast<int>(arrays_.columns);
    const index_t offset = first * arrays_.row_stride;
    count_ = count;
    copies_.resize(std::max<std::size_t>(copies_.size(), count * width_));
    rows_ = copies_.data();
    pitch_ = width_;
    next_rows_ = reinterpret_cast<std::uintptr_t>(rows_);
    if (columns == 0) return;
    if (std::abs(arrays_.column_stride) > std::abs(arrays_.row_stride) && count > 1) {
      T copy[host_block];
      for (int column = 0; column < columns; ++column) {
        const T* const items =
            load_block(matrix, offset + column * arrays_.column_stride, arrays_.row_stride, count, copy);
        for (int row = 0; row < count; ++row) copies_[row * width_ + column] = items[row];
      }
      return;
    }
    for (int row = 0; row < count; ++row) {
      T* const copy = copies_.data() + row * width_;
      const T* const items =
          load_block(matrix, offset + row * arrays_.row_stride, arrays_.column_stride, columns, copy);
      if (items == copy) continue;
      if (arrays_.row_stride == columns)
        next_rows_ = reinterpret_cast<std::uintptr_t>(items) + sizeof(T) * (count - row) * columns;
      if (columns == width_) {
        rows_ = items;
        pitch_ = arrays_.row_stride;
        return;
      }
      std::copy_n(items, columns, copy);
    }
  }

  //! Writes each row times `coefficients`, which must be padded as the rows are.
  LOSSFOLD_IN_LOOP void multiply(const T* coefficients, T* products) const {
    constexpr index_t run = 256 * span;  // Bounds a float sum's error.
    T quarters[4 * host_block];
    std::fill_n(products, count_, T(0));
    for (index_t begin = 0; begin < width_; begin += run) {
      const index_t length = std::min(run, width_ - begin);
      int row = 0;
      for (; row + chains <= count_; row += chains)
        multiply_run(row, begin, length, coefficients, quarters + 4 * row, make_indices<chains>{});
      for (; row < count_; ++row)
        multiply_run(row, begin, length, coefficients, quarters + 4 * row, indices<0>{});
      for (row = 0; row < count_; ++row)
        products[row] +=
            (quarters[4 * row] + quarters[4 * row + 1]) + (quarters[4 * row + 2] + quarters[4 * row + 3]);
    }
  }

  //! Adds `weight_of(row)` times the first `columns` of each row to `totals`. A row of weight zero is
  //! skipped, whatever it holds.
  template <class WeightOf>
  LOSSFOLD_IN_LOOP void add_rows(const WeightOf& weight_of, index_t columns, double* totals) const {
    index_t column = 0;
    for (; column + chains * span <= columns; column += chains * span)
      add_spans(weight_of, column, chains * span, totals, make_indices<chains>{});
    for (; column < columns; column += span)
      add_spans(weight_of, column, std::min<index_t>(span, columns - column), totals, indices<0>{});
  }

  [[nodiscard]] LOSSFOLD_IN_LOOP T at(int row, index_t column) const { return rows_[row * pitch_ + column]; }

 private:
  static constexpr index_t tile_bytes = 16 << 10;
  static constexpr index_t least_rows = 8;
  static constexpr int chains = 4;  //!< Independent sums, which hide the latency of an addition.

  LOSSFOLD_IN_LOOP static void add_quarters(const T* sums, T* quarters) {
    LOSSFOLD_SPAN_LOOP
    for (int i = 0; i < 4; ++i) quarters[i] = (sums[i] + sums[i + 8]) + (sums[i + 4] + sums[i + 12]);
  }

  template <int... Rows>
  LOSSFOLD_IN_LOOP void multiply_run(int row, index_t begin, index_t length, const T* coefficients,
                                     T* quarters, indices<Rows...> /*rows*/) const {
    const T* const items = rows_ + row * pitch_;
    T sums[sizeof...(Rows)][span];
    LOSSFOLD_SPAN_LOOP
    for (int i = 0; i < span; ++i)
      ((sums[Rows][i] = items[Rows * pitch_ + begin + i] * coefficients[begin + i]), ...);
    for (index_t column = begin + span; column < begin + length; column += span) {
      LOSSFOLD_SPAN_LOOP
      for (int i = 0; i < span; ++i)
        ((sums[Rows][i] += items[Rows * pitch_ + column + i] * coefficients[column + i]), ...);
    }
    (add_quarters(sums[Rows], quarters + 4 * Rows), ...);
  }

  template <class WeightOf, int... Spans>
  LOSSFOLD_IN_LOOP void add_spans(const WeightOf& weight_of, index_t column, index_t columns, double* totals,
                                  indices<Spans...> /*spans*/) const {
    T sums[sizeof...(Spans) * span] = {};
    for (int row = 0; row < count_; ++row) {
      const T* const items = rows_ + row * pitch_ + column;
      // Prefetch the next panel in address order, at the pace of this loop.
      const index_t done = column * count_ + row * index_t{sizeof...(Spans)} * span;
      (prefetch(next_rows_ + (done + Spans * span) * sizeof(T)), ...);
      const T weight = weight_of(row);
      if (is_zero(weight)) continue;
      LOSSFOLD_SPAN_LOOP
      for (int i = 0; i < span; ++i) ((sums[Spans * span + i] += weight * items[Spans * span + i]), ...);
    }
    for (int i = 0; i < columns; ++i) totals[column + i] += sums[i];
  }

  const predictor_arrays& arrays_;
  index_t width_;
  int most_rows_;
  std::vector<T> copies_;
  const T* rows_ = nullptr;
  index_t pitch_ = 0;
  int count_ = 0;
  //! What to prefetch: the next rows if they are contiguous `T`s, else the copies.
  std::uintptr_t next_rows_ = 0;
};

template <class T, class Matrix>
void multiply_rows(row_panel<T>& panel, Matrix matrix, index_t first, int count, const T* coefficients,
                   T* products) {
  run_vectorized([&]() LOSSFOLD_IN_LOOP {
    panel.load(matrix, first, count);
    panel.multiply(coefficients, products);
  });
}

template <class T>
void add_gradient(const row_panel<T>& panel, const T* slopes, index_t columns, double* sums) {
  run_vectorized([&]() LOSSFOLD_IN_LOOP {
    panel.add_rows([&](int row) LOSSFOLD_IN_LOOP { return slopes[row]; }, columns, sums);
  });
}

template <class T>
void add_hessian(const row_panel<T>& panel, const T* curvatures, const coefficient_outputs& outputs,
                 double* sums) {
  run_vectorized([&]() LOSSFOLD_IN_LOOP {
    for (index_t i = 0; i < outputs.count; ++i) {
      panel.add_rows(
          [&](int row)
              LOSSFOLD_IN_LOOP { return is_zero(curvatures[row]) ? 0 : curvatures[row] * panel.at(row, i); },
          i + 1, sums + outputs.hessian_entry(i, 0));
    }
  });
}

}  // namespace lossfold::detail
