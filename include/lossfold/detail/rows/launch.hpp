//! Launches the kernels of a pass over rows. Type-erased host code.
#pragma once

#include <algorithm>

#include <lossfold/detail/device/launch.hpp>
#include <lossfold/detail/rows/planner.hpp>

namespace lossfold::detail {

using row_kernels = kernel_table<row_kernel_id, row_traits, row_pass_data>;

//! Divides an SM's shared memory among the usual number of blocks, or among fewer if they could hold nothing.
inline row_limits limits_for(const device_properties& device, const kernel_properties& code,
                             const row_traits& traits) {
  int blocks = std::min(code.resident_blocks, tuning::row_min_blocks);
  while (blocks > 1 && traits.reads_rows && code.shared_room(device, blocks) < traits.step_bytes()) --blocks;
  return {blocks * device.multiprocessors, code.shared_room(device, blocks),
          device.has_clusters ? code.cluster_blocks : 1, device.has_cooperative_launch};
}

//! The limits of the kernel that will likely run. To learn those of another, NVRTC would have to compile it.
LOSSFOLD_LOCAL inline row_limits limits_for(const device_context& context, const row_kernels& code,
                                            const row_pass_data& pass) {
  const auto limits_of = [&](row_kernel_id kernel) {
    return limits_for(context.device(), context.properties_of(code[kernel]), code.traits);
  };
  const auto kernel_within = [&](const row_limits& limits) {
    return row_planner(pass, code.traits, limits).likely_kernel();
  };
  const row_kernel_id likely =
      kernel_within(limits_for(context.device(), {tuning::row_min_blocks}, code.traits));
  const row_limits limits = limits_of(likely);
  if (likely == row_kernel_id::team || kernel_within(limits) == likely) return limits;
  return limits_of(row_kernel_id::team);
}

LOSSFOLD_LOCAL inline void launch_rows_within(const row_limits& limits, device_context& context,
                                              const row_kernels& code, const row_pass_data& pass) {
  const workspace::frame reused = context.nested_frame();
  const row_planner planner(pass, code.traits, limits);
  const row_geometry geometry = planner.best();
  const index_t blocks = planner.grid(geometry);

  launch_shape shape(blocks);
  shape.shared_bytes = planner.shared_bytes(geometry);
  grid_scratch scratch{};
  if (geometry.kind == team_kind::cluster) {
    shape.cluster_blocks = geometry.blocks;
  } else if (geometry.kind == team_kind::grid) {
    shape.cooperative = true;
    scratch = {context.allocate_zeros<unsigned>(blocks / geometry.blocks),
               context.allocate<unsigned char>(2 * blocks * tuning::most_row_state_bytes)};
  }
  const partials<void> totals = allocate_totals(context, pass, blocks, code.traits.state_bytes);
  context.launch(
      code[kernel_for(geometry.kind)], shape,
      {pass.functor, pass.reducer, pass.ports.data(), &geometry, pass.strides.data(), &totals, &scratch});
  launch_totals(context, code[row_kernel_id::finalize_totals], pass, totals);
}

LOSSFOLD_LOCAL inline void launch_rows(device_context& context, const row_kernels& code,
                                       const row_pass_data& pass) {
  row_limits limits = limits_for(context, code, pass);
  try {
    launch_rows_within(limits, context, code, pass);
  } catch (const cuda_error& error) {
    // A shared GPU may give a context fewer SMs than it reports. Nothing has run yet, so plan again.
    if (error.code() != cudaErrorCooperativeLaunchTooLarge) throw;
    limits.cooperates = false;
    launch_rows_within(limits, context, code, pass);
  }
}

}  // namespace lossfold::detail
