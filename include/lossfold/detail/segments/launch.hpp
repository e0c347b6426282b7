//! From a pass with segments to kernel launches. Plain host code that knows no types.
#pragma once

#include <lossfold/detail/device/context.hpp>
#include <lossfold/detail/device/totals.hpp>
#include <lossfold/detail/segments/geometry.hpp>
#include <lossfold/detail/segments/pass_data.hpp>

namespace lossfold::detail {

//! Such a pass, compiled for a GPU.
struct LOSSFOLD_LOCAL segment_kernels {
  void (*run)(device_context&, const segment_kernels&, const segment_pass_data&);
  int thread_items;
  int narrow_state_bytes;
  int state_bytes;
  int carry_bytes;
  device_kernel find_tiles;
  device_kernel main;
  device_kernel finalize_totals;
  device_kernel finalize_segments;
};

LOSSFOLD_LOCAL inline void launch_segments(device_context& context, const segment_kernels& code,
                                           const segment_pass_data& pass) {
  const workspace::frame reused = context.nested_frame();
  const index_t tile_items = index_t{code.thread_items} * tuning::block_threads;
  const index_t tiles = ceil_div(pass.offsets.items(), tile_items);
  const int shared_bytes = static_cast<int>(tile_items) * code.narrow_state_bytes;
  const index_t block_tiles =
      ceil_div(tiles, index_t{context.resident_blocks(code.main, shared_bytes)} * tuning::segment_waves);
  const auto blocks = static_cast<int>(ceil_div(tiles, block_tiles));
  const segment_geometry geometry{pass.offsets,
                                  tile_items,
                                  tiles,
                                  block_tiles,
                                  context.allocate<index_t>(tiles + 1),
                                  context.allocate<int>(1)};
  const partials<void> totals = allocate_totals(context, pass, blocks, code.state_bytes);
  const partials<void> carries{context.allocate<char>(index_t{blocks} * code.carry_bytes), 1, blocks};

  context.launch(code.find_tiles, {ceil_div(tiles + 1, tuning::block_threads)}, {&geometry});
  launch_shape shape(blocks, start::early);
  shape.shared_bytes = shared_bytes;
  context.launch(
      code.main, shape,
      {pass.functor, pass.reducer, pass.ports.data(), pass.strides.data(), &geometry, &totals, &carries});
  launch_totals(context, code.finalize_totals, pass.reducer, pass.ports.data(), totals);
  context.launch(
      code.finalize_segments, {1, totals.states == nullptr ? start::early : start::in_turn},
      {pass.reducer, pass.ports.data(), pass.strides.data(), pass.element_sizes.data(), &geometry, &carries});
}

}  // namespace lossfold::detail
