//! A vector or a matrix, as kernels see it.
#pragma once

#include <lossfold/pairwise/point.hpp>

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

  [[nodiscard]] matrix_ref<const T> read_only() const {
    return {data, rows, columns, row_stride, column_stride};
  }
};

}  // namespace lossfold::detail
