//! A product of views, in the terms of a BLAS routine.
#pragma once

#include <algorithm>

#include <lossfold/view.hpp>

namespace lossfold::detail {

//! A row-major or column-major matrix, as a routine for row-major ones takes it.
struct blas_matrix {
  int rows;
  int columns;
  bool is_transposed;
  int pitch;

  template <class T>
  explicit blas_matrix(const strided_view<T>& array)
      : rows(static_cast<int>(array.shape[0])),
        columns(static_cast<int>(array.shape[1])),
        is_transposed(array.strides[1] != 1),
        // A matrix of one row may have any stride.
        pitch(static_cast<int>(is_transposed ? std::max(array.strides[1], array.shape[0])
                                             : std::max(array.strides[0], array.shape[1]))) {}
};

}  // namespace lossfold::detail
