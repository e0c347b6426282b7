//! From a pass over rows to kernel launches. Plain host code that knows no types.
#pragma once

#include <algorithm>

#include <lossfold/detail/device/context.hpp>
#include <lossfold/detail/device/totals.hpp>
#include <lossfold/detail/rows/pass_data.hpp>
#include <lossfold/detail/rows/planner.hpp>

namespace lossfold::detail {

//! A pass over rows, compiled for a GPU.
struct LOSSFOLD_LOCAL row_kernels {
  void (*run)(device_context&, const row_kernels&, const row_pass_data&);
  row_traits traits;
  device_kernel strided;
  device_kernel solo;  //!< This and the next only if the traits say that it reads rows.
  device_kernel teams;
  device_kernel finalize_totals;
};

//! Blocks are fewer than usual where each needs more of the shared memory to hold anything.
inline row_limits limits_for(const device_properties& device, const kernel_properties& code,
                             const row_traits& traits) {
  int blocks = std::min(code.resident_blocks, tuning::row_min_blocks);
  while (blocks > 1 && traits.reads_rows && code.shared_room(device, blocks) < traits.step_bytes()) --blocks;
  return {blocks * device.multiprocessors, code.shared_room(device, blocks),
          device.has_clusters ? code.cluster_blocks : 1, device.has_cooperative_launch};
}

LOSSFOLD_LOCAL inline void launch_rows_within(const row_limits& limits, device_context& context,
                                              const row_kernels& code, const row_pass_data& pass) {
  const workspace::frame reused = context.nested_frame();
  const row_planner planner(pass, code.traits, limits);
  const row_geometry geometry = planner.best();
  const index_t blocks = planner.grid(geometry);

  const device_kernel& kernel = geometry.kind == team_kind::solo          ? code.solo
                                : geometry.kind == team_kind::interleaved ? code.strided
                                                                          : code.teams;
  launch_shape shape(blocks);
  shape.shared_bytes = planner.shared_bytes(geometry);
  grid_mail mail{};
  if (geometry.kind == team_kind::cluster) {
    shape.cluster_blocks = geometry.blocks;
  } else if (geometry.kind == team_kind::grid) {
    shape.cooperative = true;
    mail = {context.allocate_zeros<unsigned>(blocks / geometry.blocks),
            context.allocate<unsigned char>(2 * blocks * tuning::most_row_state_bytes)};
  }
  const partials<void> totals = allocate_totals(context, pass, blocks, code.traits.state_bytes);
  context.launch(
      kernel, shape,
      {pass.functor, pass.reducer, pass.ports.data(), &geometry, pass.strides.data(), &totals, &mail});
  launch_totals(context, code.finalize_totals, pass.reducer, pass.ports.data(), totals);
}

LOSSFOLD_LOCAL inline void launch_rows(device_context& context, const row_kernels& code,
                                       const row_pass_data& pass) {
  row_limits limits =
      limits_for(context.device(), context.properties_of(code.traits.reads_rows ? code.teams : code.strided),
                 code.traits);
  try {
    launch_rows_within(limits, context, code, pass);
  } catch (const cuda_error& error) {
    // A shared GPU may give a context fewer multiprocessors than it reports. Nothing has run yet.
    if (error.code() != cudaErrorCooperativeLaunchTooLarge) throw;
    limits.cooperates = false;
    launch_rows_within(limits, context, code, pass);
  }
}

}  // namespace lossfold::detail
