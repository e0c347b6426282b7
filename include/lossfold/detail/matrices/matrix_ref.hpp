//! Strided views of rank 1 and 2, for the host and the GPU. A vector is a matrix of one column.
#pragma once

#include <lossfold/values.hpp>

namespace lossfold::detail {

//! A `first_direction` so negative that no coordinate is differentiated.
inline constexpr index_t no_directions = -64;

//! What a `lossfold::point` refers to.
template <class V>
struct coordinates {
  const V* data;
  index_t size;
  index_t stride;
  //! In a point of duals, direction `i` differentiates by coordinate `first_direction + i`.
  index_t first_direction = no_directions;
};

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

//! `size` contiguous items, as one column.
template <class T>
matrix_ref<T> as_column(T* items, index_t size) {
  return {items, size, 1, 1, 0};
}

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

//! Rounds `items` into a row from `first` on, and drops those past its end.
template <int Width, class T>
LOSSFOLD_HD void write_items(const matrix_ref<T>& array, index_t row, index_t first,
                             const values<double, Width>& items) {
  LOSSFOLD_UNROLL
  for (int i = 0; i < Width; ++i) {
    if (first + i < array.columns) array(row, first + i) = static_cast<T>(items[i]);
  }
}

}  // namespace lossfold::detail
