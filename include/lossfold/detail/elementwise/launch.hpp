//! Plans an elementwise pass and launches its kernels. Type-erased host code.
#pragma once

#include <vector>

#include <lossfold/detail/device/launch.hpp>
#include <lossfold/detail/elementwise/axis_planner_cache.hpp>
#include <lossfold/detail/elementwise/pass_data.hpp>
#include <lossfold/detail/elementwise/short_axis_planner.hpp>

namespace lossfold::detail {

//! The table's launcher is `launch_shaped`, or `launch_flat` or `launch_axis` if it has fewer kernels.
using elementwise_kernels = kernel_table<elementwise_kernel_id, elementwise_traits, elementwise_pass_data>;

//! The stream's counter for `is_last_block`. A capture gets none: a graph may run on any stream, and a second
//! launch in it costs the host nothing.
inline int stream_counter(cudaStream_t stream) {
  if (capturing_graph(stream) != nullptr) return no_counter;
  unsigned long long id = 0;
  check(cudaStreamGetId(stream, &id), "querying the stream");
  return id < tuning::stream_counters ? static_cast<int>(id) : no_counter;
}

LOSSFOLD_LOCAL inline void launch_flat(device_context& context, const elementwise_kernels& code,
                                       const elementwise_pass_data& pass) {
  using id = elementwise_kernel_id;
  const workspace::frame reused = context.nested_frame();
  const flat_geometry geometry = plan_flat(pass.nest, code.traits.flat_tile);
  const int resident_blocks = context.resident_blocks(code[id::flat]);
  const int blocks = flat_blocks(geometry, resident_blocks, pass.has(role::total));
  const partials<void> totals = allocate_totals(context, pass, blocks, code.traits.state_bytes);
  // A grid of one wave runs about as long as a second launch would take the host, so it finishes by itself.
  const bool finishes_itself = totals.states != nullptr && blocks <= resident_blocks;
  const int counter = finishes_itself ? stream_counter(context.stream()) : no_counter;
  context.launch(code[id::flat], {blocks},
                 {pass.functor, pass.reducer, pass.ports.data(), &geometry, &totals, &counter});
  if (counter == no_counter) launch_totals(context, code[id::finalize_totals], pass, totals);
}

LOSSFOLD_LOCAL inline void launch_axis(device_context& context, const elementwise_kernels& code,
                                       const elementwise_pass_data& pass) {
  using id = elementwise_kernel_id;
  const workspace::frame reused = context.nested_frame();
  const axis_planner planner(pass.nest, code.traits.axis_tile, context.resident_blocks(code[id::axis]),
                             code.traits.state_bytes);
  static auto* const plans = new axis_planner_cache;  // Leaked: static destructors may call.
  const axis_plan plan = plans->best(planner);
  const axis_geometry& geometry = plan.geometry;
  const dim3 grid = planner.grid(geometry);
  std::vector<axis_strides> strides;
  strides.reserve(pass.ports.size());
  for (const loop_nest::array& array : pass.nest.arrays) strides.push_back(planner.strides(plan, array));

  const partials<void> totals =
      allocate_totals(context, pass, index_t{grid.x} * grid.y * grid.z, code.traits.state_bytes);
  const partials<void> splits = context.allocate_partials(
      geometry.outputs(), pass.nest.has_per_output ? geometry.splits() : 1, code.traits.state_bytes);
  context.launch(
      code[id::axis], {grid},
      {pass.functor, pass.reducer, pass.ports.data(), &geometry, strides.data(), &totals, &splits});
  if (splits.states != nullptr) {
    const int lanes = tuning::finalize_lanes(geometry.splits(), tuning::block_threads);
    context.launch(code[id::finalize_outputs], {finalize_blocks(splits, lanes), start::early},
                   {pass.reducer, pass.ports.data(), &geometry, strides.data(), &splits, &lanes});
  }
  launch_totals(context, code[id::finalize_totals], pass, totals);
}

//! Picks the kernel that suits the nest.
LOSSFOLD_LOCAL inline void launch_shaped(device_context& context, const elementwise_kernels& code,
                                         const elementwise_pass_data& pass) {
  if (pass.nest.is_flat()) return launch_flat(context, code, pass);
  const auto geometry =
      code.traits.has_short_axis_kernel ? plan_short_axes(pass.nest, code.traits.flat_tile) : std::nullopt;
  if (!geometry) return launch_axis(context, code, pass);
  context.launch(code[elementwise_kernel_id::short_axis], {short_axis_blocks(*geometry)},
                 {pass.functor, pass.reducer, pass.ports.data(), &*geometry});
}

}  // namespace lossfold::detail
