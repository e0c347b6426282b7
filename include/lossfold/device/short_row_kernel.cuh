//! The kernel for short rows that lie end to end. A block reads many as one flat tile, so that every access
//! is coalesced whatever their length, and then reduces each from shared memory.
#pragma once

#include <lossfold/device/flat_kernel.cuh>

namespace lossfold::detail {

template <class Pass>
__global__ void __launch_bounds__(tuning::block_threads, tuning::short_row_min_blocks)
    short_row_kernel(const __grid_constant__ typename Pass::functor_type f,
                     const __grid_constant__ typename Pass::reducer_type reducer,
                     const __grid_constant__ values<port, Pass::array_count> ports,
                     const __grid_constant__ short_row_geometry geometry, index_t output_stride) {
  using place = flat_place<tile_shape<Pass>, false, true>;
  using narrow_state = typename Pass::sink_type::narrow_state;
  __shared__ shared_states<narrow_state, place::tile_size> staged;
  const int own = place::own_offset();
  const int lane = static_cast<int>(threadIdx.x) & (geometry.lanes - 1);
  const int lane_bits = __ffs(geometry.lanes) - 1;
  const Pass pass = begin_pass<Pass>(f, reducer, ports);
  const auto& sink = pass.sink;

#pragma unroll 1
  for (index_t first = index_t{blockIdx.x} * geometry.tile_rows; first < geometry.rows;
       first += index_t{gridDim.x} * geometry.tile_rows) {
    const auto rows = static_cast<int>(least(geometry.rows - first, geometry.tile_rows));
    const index_t start = geometry.tile_start(first);
    const auto skipped = static_cast<int>(first * geometry.length - start);
    const scalar_cursor<place> cursor{{ports.items, start + own, 0}};
    evaluate_tile(pass, typename Pass::source_indices{}, cursor, [&](int step, const narrow_state* states) {
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < place::slots; ++slot)
        staged[own + (step * place::slots + slot) * place::lanes] = states[slot];
    });
    __syncthreads();

    // A warp leaves the loop together, as it shuffles.
#pragma unroll 1
    for (int row = static_cast<int>(threadIdx.x) >> lane_bits; __any_sync(~0U, row < rows);
         row += tuning::block_threads >> lane_bits) {
      const int begin = skipped + row * geometry.length;
      const int end = row < rows ? begin + geometry.length : 0;
      const auto total =
          reduce_in_warp(gather(sink, &staged[0], begin + lane, geometry.lanes, end), geometry.lanes, sink);
      if (lane == 0 && row < rows)
        sink.finish(role::per_output, total, values{(first + row) * output_stride});
    }
    __syncthreads();
  }
}

}  // namespace lossfold::detail
