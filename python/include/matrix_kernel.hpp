//! The C++ type that stands for every Python kernel function, and the weights of logsumexp's gradient.
#pragma once

#include <lossfold/detail/matrices/sweeps/gradient_tasks.hpp>
#include <lossfold/matrices/kernels.hpp>

#include "traced.hpp"

namespace lossfold::python {

//! The host code of GPU sweeps is precompiled for kernel functions with these two numbers of parameters.
inline constexpr int few_kernel_parameters = 8;
inline constexpr int most_kernel_parameters = 32;

//! Only generated source defines this. The extension module launches sweeps that call it, but never calls it.
template <class T, int Slots>
LOSSFOLD_HD T kernel_formula(T squared_distance, const values<T, Slots>& parameters);

//! A kernel function with `Slots` parameters. The slots that the formula does not use hold zero.
template <int Slots>
struct matrix_kernel {
  values<double, Slots> items;

  [[nodiscard]] values<double, Slots> parameters() const { return items; }

  template <class T, class... Given, detail::stl::enable_if_t<sizeof...(Given) == Slots, int> = 0>
  LOSSFOLD_HD T operator()(T squared_distance, Given... given) const {
    return kernel_formula<T, Slots>(squared_distance, {{given...}});
  }
};

struct plus_offset {
  template <class T>
  LOSSFOLD_HD T operator()(T entry, T offset) const {
    return entry + offset;
  }
};

//! The softmax weights of `logsumexp`'s gradient, for a sweep along the rows and then one along the columns.
//! The two sweeps compute each term to the same bits, so the first one's totals normalize the second exactly.
template <class T>
struct exponential_weights {
  static constexpr bool is_softmax = true;
  detail::matrix_ref<T> totals;         //!< Receives each row's largest exponent and sum of weights.
  detail::matrix_ref<const T> offsets;  //!< One for each row.
  detail::matrix_ref<const T> columns;  //!< For each column: an offset, a shift, and a factor.

  static LOSSFOLD_HD index_t groups() { return 1; }
  [[nodiscard]] LOSSFOLD_HD T row_items(index_t row, index_t /*group*/) const { return offsets(row); }
  [[nodiscard]] LOSSFOLD_HD values<T, 3> column_items(index_t column, index_t /*group*/) const {
    return detail::read_items<3>(columns, column, 0);
  }

  static LOSSFOLD_HD detail::softmax_term<T> at(T entry, T offset, const values<T, 3>& column) {
    return {(entry + (offset + column[0])) - column[1], column[2], column[2]};
  }

  //! Stores the row's totals, and leaves the sums unnormalized for Python to scale.
  [[nodiscard]] LOSSFOLD_HD double row_factor(index_t row, index_t group, T largest, double mass) const {
    if (group == 0) {
      totals(row, 0) = largest;
      totals(row, 1) = static_cast<T>(mass);
    }
    return 1;
  }
};

}  // namespace lossfold::python
