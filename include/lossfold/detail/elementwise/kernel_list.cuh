//! The kernel list (detail/kernels.cuh) of an elementwise pass.
#pragma once

#include <lossfold/detail/elementwise/axis_kernel.cuh>
#include <lossfold/detail/elementwise/short_axis_kernel.cuh>

namespace lossfold::detail {

//! `HasFlat` and `HasAxes` say which loop nests get kernels of their own: flat ones, and all others.
template <class Pass, bool HasFlat = true, bool HasAxes = true>
struct elementwise_kernel_list {
  using id = elementwise_kernel_id;
  using sink = typename Pass::sink_type;
  using shape = tile_shape<Pass>;
  static constexpr bool has_short_axis =
      HasFlat && HasAxes &&
      sizeof(typename sink::value_sink::narrow_state) <= tuning::most_short_axis_state_bytes;
  static constexpr elementwise_traits traits{shape::flat, shape::axis, shape::state_bytes, has_short_axis};

  template <id Id>
  static constexpr auto find() {
    if constexpr (Id == id::flat && HasFlat) {
      return flat_kernel<Pass>;
    } else if constexpr (Id == id::short_axis && has_short_axis) {
      return short_axis_kernel<Pass>;
    } else if constexpr (Id == id::axis && HasAxes) {
      return axis_kernel<Pass>;
    } else if constexpr (Id == id::finalize_outputs && HasAxes) {
      return finalize_outputs<sink>;
    } else if constexpr (Id == id::finalize_totals) {
      return finalize_totals<sink>;
    } else {
      return nullptr;
    }
  }
};

}  // namespace lossfold::detail
