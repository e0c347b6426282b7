//! Compiles the kernels of a pass.
#pragma once

#include <lossfold/detail/call/executor.hpp>
#include <lossfold/device/kernels.cuh>
#include <lossfold/device/launch.hpp>

namespace lossfold::detail {

template <class Pass>
LOSSFOLD_LOCAL device_kernel short_row_kernel_if_fit() {
  if constexpr (traits_of<Pass>.fits_short_rows) {
    return device_kernel(short_row_kernel<Pass>);
  } else {
    return {};
  }
}

template <class Pass, bool Flat>
LOSSFOLD_LOCAL const pass_kernels* code_for(const device_context& /*context*/,
                                            pass_tag<Pass, Flat> /*pass*/) {
  using sink_type = typename Pass::sink_type;
  if constexpr (Flat) {
    static const pass_kernels code{launch_flat,
                                   traits_of<Pass>,
                                   device_kernel(flat_kernel<Pass>),
                                   device_kernel(finalize_totals<sink_type>),
                                   {},
                                   {},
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

}  // namespace lossfold::detail
