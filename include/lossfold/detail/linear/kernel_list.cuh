//! The kernel list (detail/kernels.cuh) of a `predictor_pass`.
#pragma once

#include <lossfold/detail/linear/staged_method.cuh>
#include <lossfold/detail/linear/thin_method.cuh>

namespace lossfold::detail {

template <class Linear>
struct predictor_kernel_list {
  using id = predictor_kernel_id;
  using number = typename Linear::pass::compute_type;
  using sink = typename Linear::pass::sink_type;
  static constexpr bool has_wide = Linear::order == 2 && stl::is_same_v<number, float>;
  static constexpr predictor_traits traits{
      Linear::order,        sizeof(number), sizeof(typename sink::state), sizeof(typename Linear::matrix),
      Linear::reads_matrix, has_wide};

  template <id Id>
  static constexpr auto find() {
    if constexpr (Id == id::staged) {
      return predictor_kernel<typename Linear::pass, staged_method<Linear, 1>>;
    } else if constexpr (Id == id::wide && has_wide) {
      return predictor_kernel<typename Linear::pass, staged_method<Linear, 2>>;
    } else if constexpr (Id == id::thin && Linear::reads_matrix) {
      return predictor_kernel<typename Linear::pass, thin_method<Linear>>;
    } else if constexpr (Id == id::finalize_coefficients && Linear::order > 0) {
      return finalize_coefficients<typename Linear::argument>;
    } else if constexpr (Id == id::finalize_totals) {
      return finalize_totals<sink>;
    } else {
      return nullptr;
    }
  }
};

}  // namespace lossfold::detail
