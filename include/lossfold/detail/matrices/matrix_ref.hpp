//! A vector or a matrix, as kernels see it.
#pragma once

#include <lossfold/matrices/point.hpp>
#include <lossfold/values.hpp>

namespace lossfold::detail {

template <class T>
struct matrix_ref {
  T* data;
  index_t rows;
  index_t columns;
  index_t row_stride;
  index_t column_stride;

  LOSSFOLD_HD T& operator()(index_t row, index_t column = 0) const {
    return data[row * row_stride + column * column_stride];
  }

  [[nodiscard]] LOSSFOLD_HD coordinates<stl::remove_const_t<T>> point_at(index_t row) const {
    return {data + row * row_stride, columns, column_stride};
  }

  [[nodiscard]] LOSSFOLD_HD matrix_ref transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }

  //! `count` columns from `first` on, or as many as there are.
  [[nodiscard]] LOSSFOLD_HD matrix_ref some_columns(index_t first, index_t count) const {
    return {rows > 0 ? data + first * column_stride : data, rows, least(count, columns - first), row_stride,
            column_stride};
  }

  [[nodiscard]] LOSSFOLD_HD matrix_ref some_rows(index_t first, index_t count) const {
    return transposed().some_columns(first, count).transposed();
  }

  [[nodiscard]] matrix_ref<const T> read_only() const {
    return {data, rows, columns, row_stride, column_stride};
  }
};

//! `Width` numbers of a row from `first` on, with zeros past its end.
template <int Width, class T>
LOSSFOLD_HD values<T, Width> read_items(const matrix_ref<const T>& array, index_t row, index_t first) {
  const int count = array.columns - first < Width ? static_cast<int>(array.columns - first) : Width;
  index_t offset = row * array.row_stride + first * array.column_stride;
  values<T, Width> items;
  LOSSFOLD_UNROLL
  for (int i = 0; i < Width; ++i, offset += array.column_stride)
    items[i] = i < count ? array.data[offset] : 0;
  return items;
}

template <int Width, class T>
LOSSFOLD_HD void write_items(const matrix_ref<T>& array, index_t row, index_t first,
                             const values<double, Width>& items) {
  LOSSFOLD_UNROLL
  for (int i = 0; i < Width; ++i) {
    if (first + i < array.columns) array(row, first + i) = static_cast<T>(items[i]);
  }
}

}  // namespace lossfold::detail
