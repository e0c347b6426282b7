//! Compiles the kernels of a pass.
#pragma once

#include <lossfold/detail/call/executor.hpp>
#include <lossfold/device/kernels.cuh>
#include <lossfold/device/launch.hpp>
#include <lossfold/device/rows/launch.hpp>

namespace lossfold::detail {

template <class Pass>
LOSSFOLD_LOCAL device_kernel short_row_kernel_if_fit() {
  if constexpr (fits_short_rows<Pass>) {
    return device_kernel(short_row_kernel<Pass>);
  } else {
    return {};
  }
}

template <class Pass, loops Loops>
LOSSFOLD_LOCAL const pass_kernels* code_for(const device_context& /*context*/,
                                            pass_tag<Pass, Loops> /*pass*/) {
  using sink_type = typename Pass::sink_type;
  if constexpr (Loops == loops::flat) {
    static const pass_kernels code{launch_flat,
                                   traits_of<Pass>,
                                   device_kernel(flat_kernel<Pass>),
                                   device_kernel(finalize_totals<sink_type>),
                                   {},
                                   {},
                                   {}};
    return &code;
  } else if constexpr (Loops == loops::scratch) {
    static const pass_kernels code{launch_axis,
                                   traits_of<Pass>,
                                   {},
                                   device_kernel(finalize_totals<sink_type>),
                                   device_kernel(axis_kernel<Pass>),
                                   device_kernel(finalize_outputs<sink_type>),
                                   {}};
    return &code;
  } else {
    static const pass_kernels code{launch_shaped,
                                   traits_of<Pass>,
                                   device_kernel(flat_kernel<Pass>),
                                   device_kernel(finalize_totals<sink_type>),
                                   device_kernel(axis_kernel<Pass>),
                                   device_kernel(finalize_outputs<sink_type>),
                                   short_row_kernel_if_fit<Pass>()};
    return &code;
  }
}

template <class Pass, class Row>
LOSSFOLD_LOCAL device_kernel holding_kernel_if_needed() {
  if constexpr (row_traits_of<Pass>.reads_rows) {
    return {row_loss_kernel<Pass, Row>, device_kernel::takes_shared_memory{}};
  } else {
    return {};
  }
}

template <class Pass>
LOSSFOLD_LOCAL const row_kernels* code_for(const device_context& /*context*/, row_pass_tag<Pass> /*pass*/) {
  static const row_kernels code{launch_rows,
                                row_traits_of<Pass>,
                                device_kernel(row_loss_kernel<Pass, strided_row<Pass>>),
                                holding_kernel_if_needed<Pass, solo_row<Pass>>(),
                                holding_kernel_if_needed<Pass, team_row<Pass>>(),
                                device_kernel(finalize_totals<typename Pass::sink_type>)};
  return &code;
}

}  // namespace lossfold::detail
