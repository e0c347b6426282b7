//! The gradient and the full Hessian by a vector of coefficients, which `linear` and `parameters` both write.
#pragma once

#include <lossfold/detail/core/pass.hpp>

namespace lossfold::detail {

//! Where the derivatives by `count` coefficients go.
struct coefficient_outputs {
  index_t count;
  port gradient;
  port hessian;
  index_t gradient_stride;
  index_t hessian_strides[2];

  //! The number of entries. They are numbered through the gradient, and then through the Hessian's lower
  //! triangle, row by row.
  [[nodiscard]] LOSSFOLD_HD index_t size(int order) const {
    return order == 0 ? 0 : (order == 1 ? count : hessian_entry(count, 0));
  }
  [[nodiscard]] LOSSFOLD_HD index_t hessian_entry(index_t row, index_t column) const {
    return count + row * (row + 1) / 2 + column;
  }

  //! Writes an entry and its mirror image. `Argument` is the `operand_of` that asked for the derivatives.
  template <class Argument>
  LOSSFOLD_HD void put_hessian(index_t row, index_t column, double derivative) const {
    const auto matrix = typed<typename Argument::hessian*>(hessian);
    put(matrix, row * hessian_strides[0] + column * hessian_strides[1], derivative);
    if (row != column) put(matrix, column * hessian_strides[0] + row * hessian_strides[1], derivative);
  }

  template <class Argument>
  LOSSFOLD_HD void put_entry(index_t entry, double derivative) const {
    if (entry < count)
      return put(typed<typename Argument::gradient*>(gradient), entry * gradient_stride, derivative);
    if constexpr (Argument::order == 2) {
      const int row = row_at(static_cast<int>(entry - count));
      put_hessian<Argument>(row, entry - hessian_entry(row, 0), derivative);
    }
  }
};

}  // namespace lossfold::detail
