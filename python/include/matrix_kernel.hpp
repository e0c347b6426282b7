//! What stands for every Python kernel, and the derivatives' weights. For the CPU and for NVRTC.
#pragma once

#include <lossfold/detail/matrices/sweeps/gradient_tasks.hpp>
#include <lossfold/matrices/kernels.hpp>

#include "traced.hpp"

namespace lossfold::python {

//! The extension module plans a GPU's sweeps, so there a kernel has one of these two numbers of parameters.
inline constexpr int few_kernel_parameters = 8;
inline constexpr int most_kernel_parameters = 32;

//! Only a generated source defines it. The extension module launches kernels that call it, and never does.
template <class T, int Slots>
LOSSFOLD_HD T kernel_formula(T squared_distance, const values<T, Slots>& parameters);

//! It has `Slots` parameters. Those that the formula lacks are zero.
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

//! For `logsumexp`, along its rows and then along its columns. Both sweeps run the same code, so a term has
//! the same bits in each, and the second's shares sum to 1 by the totals of the first.
template <class T>
struct exponential_weights {
  static constexpr bool is_softmax = true;
  detail::matrix_ref<T> totals;         //!< Gets each row's largest exponent, and its mass.
  detail::matrix_ref<const T> offsets;  //!< Of the rows.
  detail::matrix_ref<const T> columns;  //!< For each an offset, what is then subtracted, and a factor.

  static LOSSFOLD_HD index_t groups() { return 1; }
  [[nodiscard]] LOSSFOLD_HD T row_items(index_t row, index_t /*group*/) const { return offsets(row); }
  [[nodiscard]] LOSSFOLD_HD values<T, 3> column_items(index_t column, index_t /*group*/) const {
    return detail::read_items<3>(columns, column, 0);
  }

  static LOSSFOLD_HD detail::softmax_term<T> at(T entry, T offset, const values<T, 3>& column) {
    return {(entry + (offset + column[0])) - column[1], column[2], column[2]};
  }

  //! The caller scales the sums.
  [[nodiscard]] LOSSFOLD_HD double row_factor(index_t row, index_t group, T largest, double mass) const {
    if (group == 0) {
      totals(row, 0) = largest;
      totals(row, 1) = static_cast<T>(mass);
    }
    return 1;
  }
};

}  // namespace lossfold::python
