//! What stands for every Python kernel, and the derivatives' weights. For the CPU and for NVRTC.
#pragma once

#include <lossfold/pairwise/detail/gradient_tasks.hpp>
#include <lossfold/pairwise/kernels.hpp>

#include "traced.hpp"

namespace lossfold::python {

inline constexpr int most_kernel_parameters = 8;

//! Only a generated source defines it. The extension module launches kernels that call it, and never does.
template <class T>
LOSSFOLD_HD T kernel_formula(T squared_distance, const values<T, most_kernel_parameters>& parameters);

//! The parameters that the formula lacks are zero.
struct matrix_kernel {
  values<double, most_kernel_parameters> items;

  [[nodiscard]] values<double, most_kernel_parameters> parameters() const { return items; }

  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance, T a, T b, T c, T d, T e, T f, T g, T h) const {
    return kernel_formula<T>(squared_distance, {a, b, c, d, e, f, g, h});
  }
};

struct plus_offset {
  template <class T>
  LOSSFOLD_HD T operator()(T entry, T offset) const {
    return entry + offset;
  }
};

//! For `logsumexp`, by its rows or its columns. Each of those has a factor and an exponent, side by side.
template <class T>
struct exponential_weights {
  static constexpr bool are_shares = false;
  detail::matrix_ref<const T> left;
  detail::matrix_ref<const T> right;

  static LOSSFOLD_HD index_t groups() { return 1; }
  [[nodiscard]] LOSSFOLD_HD values<T, 2> row_items(index_t row, index_t /*group*/) const {
    return detail::read_items<2>(left, row, 0);
  }
  [[nodiscard]] LOSSFOLD_HD values<T, 2> column_items(index_t column, index_t /*group*/) const {
    return detail::read_items<2>(right, column, 0);
  }

  static LOSSFOLD_HD T at(T entry, const values<T, 2>& row, const values<T, 2>& column) {
    return row[0] * column[0] * detail::scalar::exp_or_zero(entry + (row[1] + column[1]));
  }
};

}  // namespace lossfold::python
