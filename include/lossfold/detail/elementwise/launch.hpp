//! From a pass to kernel launches. Plain host code that knows no types.
#pragma once

#include <vector>

#include <lossfold/detail/core/partials.hpp>
#include <lossfold/detail/device/context.hpp>
#include <lossfold/detail/device/tile_shape.hpp>
#include <lossfold/detail/device/totals.hpp>
#include <lossfold/detail/elementwise/axis_planner.hpp>
#include <lossfold/detail/elementwise/flat_planner.hpp>
#include <lossfold/detail/elementwise/pass_data.hpp>
#include <lossfold/detail/elementwise/short_axis_planner.hpp>

namespace lossfold::detail {

//! A pass, compiled for a GPU.
struct LOSSFOLD_LOCAL pass_kernels {
  //! `launch_shaped`, or `launch_flat` or `launch_axis`, which need only their own kernels.
  void (*run)(device_context&, const pass_kernels&, const elementwise_pass_data&);
  pass_traits traits;
  device_kernel flat;
  device_kernel finalize_totals;
  device_kernel axis;
  device_kernel finalize_outputs;
  device_kernel short_axes;  //!< Without it the axis kernel takes short rows too.
};

LOSSFOLD_LOCAL inline void launch_flat(device_context& context, const pass_kernels& code,
                                       const elementwise_pass_data& pass) {
  const workspace::frame reused = context.nested_frame();
  const flat_geometry geometry = plan_flat(pass.nest, code.traits.flat_tile);
  const int resident_blocks = context.resident_blocks(code.flat);
  const int blocks = flat_blocks(geometry, resident_blocks, pass.has(role::total));
  const partials<void> totals = allocate_totals(context, pass, blocks, code.traits.state_bytes);
  // A grid of one wave takes about as long as the host needs for a second launch.
  const bool finishes_itself = totals.states != nullptr && blocks <= resident_blocks;
  const int counter = finishes_itself ? context.stream_counter() : no_counter;
  context.launch(code.flat, {blocks},
                 {pass.functor, pass.reducer, pass.ports.data(), &geometry, &totals, &counter});
  if (counter == no_counter)
    launch_totals(context, code.finalize_totals, pass.reducer, pass.ports.data(), totals);
}

LOSSFOLD_LOCAL inline void launch_axis(device_context& context, const pass_kernels& code,
                                       const elementwise_pass_data& pass) {
  const workspace::frame reused = context.nested_frame();
  const axis_planner planner(pass.nest, code.traits.axis_tile, context.resident_blocks(code.axis),
                             code.traits.state_bytes);
  const axis_plan plan = planner.best();
  const axis_geometry& geometry = plan.geometry;
  const dim3 grid = planner.grid(geometry);
  std::vector<axis_strides> strides;
  strides.reserve(pass.ports.size());
  for (const loop_nest::array& array : pass.nest.arrays) strides.push_back(planner.strides(plan, array));

  const partials<void> totals =
      allocate_totals(context, pass, index_t{grid.x} * grid.y * grid.z, code.traits.state_bytes);
  const partials<void> outputs = context.allocate_partials(
      geometry.outputs(), pass.nest.has_per_output ? geometry.splits() : 1, code.traits.state_bytes);
  context.launch(
      code.axis, {grid},
      {pass.functor, pass.reducer, pass.ports.data(), &geometry, strides.data(), &totals, &outputs});
  if (outputs.states != nullptr) {
    const int lanes = tuning::finalize_lanes(geometry.splits(), tuning::block_threads);
    context.launch(code.finalize_outputs, {finalize_blocks(outputs, lanes), start::early},
                   {pass.reducer, pass.ports.data(), &geometry, strides.data(), &outputs, &lanes});
  }
  launch_totals(context, code.finalize_totals, pass.reducer, pass.ports.data(), totals);
}

//! Picks the kernel that suits the nest.
LOSSFOLD_LOCAL inline void launch_shaped(device_context& context, const pass_kernels& code,
                                         const elementwise_pass_data& pass) {
  if (pass.nest.is_flat()) return launch_flat(context, code, pass);
  const auto rows =
      code.short_axes.exists() ? plan_short_axes(pass.nest, code.traits.flat_tile) : std::nullopt;
  if (!rows) return launch_axis(context, code, pass);
  context.launch(code.short_axes, {short_axis_blocks(*rows)},
                 {pass.functor, pass.reducer, pass.ports.data(), &*rows});
}

LOSSFOLD_LOCAL inline void launch_items(const device_context& context, const device_kernel& kernel,
                                        const void* action, index_t count) {
  if (count == 0) return;
  context.launch(kernel, {least(ceil_div(count, tuning::block_threads), context.resident_blocks(kernel))},
                 {action, &count});
}

}  // namespace lossfold::detail
