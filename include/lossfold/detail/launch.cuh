//! Compiles the kernels of a pass.
#pragma once

#include <type_traits>

#include <lossfold/detail/call/executor.hpp>
#include <lossfold/detail/device/item_kernel.cuh>
#include <lossfold/detail/elementwise/launch.hpp>
#include <lossfold/detail/kernels.cuh>
#include <lossfold/detail/linear/launch.hpp>
#include <lossfold/detail/rows/launch.hpp>
#include <lossfold/detail/segments/launch.hpp>
#include <lossfold/device_executor.hpp>

namespace lossfold::detail {

template <class Pass>
LOSSFOLD_LOCAL device_kernel short_axis_kernel_if_fit() {
  if constexpr (fits_short_axes<Pass>) {
    return device_kernel(short_axis_kernel<Pass>);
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
                                   short_axis_kernel_if_fit<Pass>()};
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

template <class Linear>
LOSSFOLD_LOCAL device_kernel wide_hessian_kernel_if_needed() {
  if constexpr (Linear::order == 2 && std::is_same_v<typename Linear::pass::compute_type, float>) {
    return {predictor_kernel<Linear, 2>, device_kernel::takes_shared_memory{}};
  } else {
    return {};
  }
}

template <class Linear>
LOSSFOLD_LOCAL device_kernel thin_kernel_if_needed() {
  if constexpr (Linear::reads_matrix) {
    return device_kernel(thin_predictor_kernel<Linear>);
  } else {
    return {};
  }
}

template <class Pass, int Position, class Argument>
LOSSFOLD_LOCAL const predictor_kernels* code_for(const device_context& /*context*/,
                                                 predictor_pass<Pass, Position, Argument> /*pass*/) {
  using linear = predictor_pass<Pass, Position, Argument>;
  const void* finalize_coefficients = nullptr;
  if constexpr (linear::order > 0)
    finalize_coefficients = reinterpret_cast<const void*>(finalize_predictor<Argument>);
  static const predictor_kernels code{launch_predictor,
                                      predictor_traits_of<linear>,
                                      {predictor_kernel<linear>, device_kernel::takes_shared_memory{}},
                                      wide_hessian_kernel_if_needed<linear>(),
                                      thin_kernel_if_needed<linear>(),
                                      device_kernel(finalize_totals<typename Pass::sink_type>),
                                      device_kernel(finalize_coefficients)};
  return &code;
}

template <class Pass, class Signature, bool OutputIsSegmented>
LOSSFOLD_LOCAL const segment_kernels* code_for(const device_context& /*context*/,
                                               segment_pass<Pass, Signature, OutputIsSegmented> /*pass*/) {
  using sink_type = typename Pass::sink_type;
  static const segment_kernels code{
      launch_segments,
      segment_items<Pass>,
      sizeof(typename sink_type::narrow_state),
      sizeof(typename sink_type::state),
      sizeof(segment_carry<typename sink_type::state>),
      device_kernel(find_tiles<sink_type>),
      device_kernel(segment_kernel<segment_pass<Pass, Signature, OutputIsSegmented>>,
                    device_kernel::takes_shared_memory{}),
      device_kernel(finalize_totals<sink_type>),
      device_kernel(finalize_segments<sink_type>)};
  return &code;
}

//! Calls `action(i)` for every `i` below `count`, in any order.
template <class Backend, class Action>
LOSSFOLD_LOCAL void for_each_item(const device_executor<Backend>& executor, index_t count, index_t /*cost*/,
                                  const Action& action) {
  static const device_kernel kernel(item_kernel<Action>);
  launch_items(open_context(executor), kernel, &action, count);
}

}  // namespace lossfold::detail
