//! Plans a pass with a `linear` operand and launches its kernels. Type-erased host code.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include <lossfold/detail/device/launch.hpp>
#include <lossfold/detail/linear/geometry.hpp>
#include <lossfold/detail/linear/pass_data.hpp>

namespace lossfold::detail {

using predictor_kernels = kernel_table<predictor_kernel_id, predictor_traits, linear_pass_data>;

inline int shared_bytes_of(const predictor_geometry& plan, const predictor_traits& traits) {
  return plan.pitch == 0 ? 0 : plan.staged_quads() * quad_size * traits.number_bytes;
}

//! `room` is the dynamic shared memory that a block can have.
inline predictor_geometry plan_predictor(const predictor_arrays& arrays, const predictor_traits& traits,
                                         int room) {
  const auto quads = static_cast<int>(std::max<index_t>(ceil_div(arrays.columns, quad_size), 1));
  predictor_geometry plan{arrays, quads, 0, 0, copy_order::along_columns};
  const index_t pitch = quads | 1;  // Odd, to avoid bank conflicts between adjacent rows.
  const index_t row_bytes = traits.reads_matrix ? pitch * quad_size * traits.number_bytes : 0;
  const index_t usable = room - quad_size * traits.number_bytes;  // See `staged_quads`.
  const index_t tile_bytes = std::min<index_t>(tuning::predictor_tile_bytes, usable - row_bytes);
  while (2 << plan.row_bits <= tuning::block_threads && row_bytes << (plan.row_bits + 1) <= tile_bytes)
    ++plan.row_bits;
  if (row_bytes + (row_bytes << plan.row_bits) > std::min<index_t>(tuning::most_predictor_bytes, usable)) {
    plan.row_bits = tuning::unheld_row_bits;
  } else if (traits.reads_matrix) {
    plan.pitch = static_cast<int>(pitch);
  }

  const int alignment = std::min(quad_size * traits.matrix_bytes, tuning::packet_bytes);
  if (arrays.column_stride == 1 && arrays.columns > 0 && arrays.columns % quad_size == 0 &&
      arrays.row_stride % quad_size == 0 &&
      reinterpret_cast<std::uintptr_t>(arrays.matrix.data) % alignment == 0) {
    plan.order = copy_order::quads;
  } else if (arrays.columns > 1 && std::abs(arrays.column_stride) < std::abs(arrays.row_stride)) {
    plan.order = copy_order::along_rows;
  }
  return plan;
}

//! The grid is at most one wave, because each block needs scratch for every derivative.
LOSSFOLD_LOCAL inline void launch_predictor(device_context& context, const predictor_kernels& code,
                                            const linear_pass_data& pass) {
  using id = predictor_kernel_id;
  const workspace::frame reused = context.nested_frame();
  const bool is_wide =
      code.traits.has_wide_kernel && pass.linear.columns > tuning::most_narrow_hessian_columns;
  const bool is_thin = code.traits.reads_matrix && pass.linear.columns <= quad_size;
  const device_kernel& main = code[is_thin ? id::thin : (is_wide ? id::wide : id::staged)];
  predictor_geometry geometry =
      plan_predictor(pass.linear, code.traits, context.properties_of(main).shared_room(context.device(), 1));
  geometry.square_quads = is_wide ? 2 : 1;
  const int shared_bytes = is_thin ? 0 : shared_bytes_of(geometry, code.traits);
  const index_t tile_rows =
      is_thin ? thin_rows(code.traits.number_bytes) * tuning::block_threads : 1 << geometry.row_bits;
  const index_t resident = context.resident_blocks(main, shared_bytes);
  const index_t slots = geometry.slots(code.traits.order);
  const index_t blocks = std::clamp<index_t>(ceil_div(pass.linear.rows, tile_rows), 1,
                                             std::min(resident, most_predictor_shares(pass.linear, slots)));

  const partials<void> totals = allocate_totals(context, pass, blocks, code.traits.state_bytes);
  const partials<void> sums{slots > 0 ? context.allocate<double>(blocks * slots) : nullptr, slots, blocks};
  launch_shape shape(blocks);
  shape.shared_bytes = shared_bytes;
  context.launch(
      main, shape,
      {pass.functor, pass.reducer, pass.ports.data(), pass.strides.data(), &geometry, &totals, &sums});
  if (slots > 0) {
    const int lanes = tuning::finalize_lanes(static_cast<int>(blocks), tuning::warp_threads);
    context.launch(code[id::finalize_coefficients], {finalize_blocks(sums, lanes), start::early},
                   {&geometry, &sums, &lanes});
  }
  launch_totals(context, code[id::finalize_totals], pass, totals);
}

}  // namespace lossfold::detail
