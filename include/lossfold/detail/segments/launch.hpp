//! Plans a pass with segments and launches its kernels. Type-erased host code.
#pragma once

#include <lossfold/detail/device/launch.hpp>
#include <lossfold/detail/segments/geometry.hpp>
#include <lossfold/detail/segments/pass_data.hpp>

namespace lossfold::detail {

using segment_kernels = kernel_table<segment_kernel_id, segment_traits, segment_pass_data>;

LOSSFOLD_LOCAL inline void launch_segments(device_context& context, const segment_kernels& code,
                                           const segment_pass_data& pass) {
  using id = segment_kernel_id;
  const workspace::frame reused = context.nested_frame();
  const index_t tile_items = index_t{code.traits.thread_items} * tuning::block_threads;
  const index_t tiles = ceil_div(pass.offsets.items(), tile_items);
  const int shared_bytes = static_cast<int>(tile_items) * code.traits.narrow_state_bytes;
  const index_t block_tiles =
      ceil_div(tiles, index_t{context.resident_blocks(code[id::main], shared_bytes)} * tuning::segment_waves);
  const auto blocks = static_cast<int>(ceil_div(tiles, block_tiles));
  const segment_geometry geometry{pass.offsets,
                                  tile_items,
                                  tiles,
                                  block_tiles,
                                  context.allocate<index_t>(tiles + 1),
                                  context.allocate<int>(1)};
  const partials<void> totals = allocate_totals(context, pass, blocks, code.traits.state_bytes);
  const partials<void> carries{context.allocate<char>(index_t{blocks} * code.traits.carry_bytes), 1, blocks};

  context.launch(code[id::find_tiles], {ceil_div(tiles + 1, tuning::block_threads)}, {&geometry});
  launch_shape shape(blocks, start::early);
  shape.shared_bytes = shared_bytes;
  context.launch(
      code[id::main], shape,
      {pass.functor, pass.reducer, pass.ports.data(), pass.strides.data(), &geometry, &totals, &carries});
  launch_totals(context, code[id::finalize_totals], pass, totals);
  context.launch(
      code[id::finalize_segments], {1, totals.states == nullptr ? start::early : start::in_turn},
      {pass.reducer, pass.ports.data(), pass.strides.data(), pass.element_sizes.data(), &geometry, &carries});
}

}  // namespace lossfold::detail
