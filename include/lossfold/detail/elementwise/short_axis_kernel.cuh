//! The kernel for short rows that lie end to end. A block reads many as one flat tile, so that every access
//! is coalesced whatever their length, and then reduces each from shared memory.
#pragma once

#include <lossfold/detail/elementwise/flat_kernel.cuh>

namespace lossfold::detail {

template <class Pass>
__global__ void __launch_bounds__(tuning::block_threads, tuning::short_axis_min_blocks)
    short_axis_kernel(const __grid_constant__ typename Pass::functor_type f,
                      const __grid_constant__ typename Pass::reducer_type reducer,
                      const __grid_constant__ values<port, Pass::array_count> ports,
                      const __grid_constant__ short_axis_geometry geometry) {
  // Only one block may store an element, so a tile with derivatives ends with its rows.
  constexpr bool full = Pass::sink_type::derivative_count == 0;
  using place = flat_place<tile_shape<Pass>, false, full>;
  using sink_type = typename Pass::sink_type::value_sink;
  using narrow_state = typename sink_type::narrow_state;
  __shared__ shared_states<narrow_state, place::tile_size> staged;
  const int own = place::own_offset();
  const int lane = static_cast<int>(threadIdx.x) & (geometry.lanes - 1);
  const int lane_bits = __ffs(geometry.lanes) - 1;
  const Pass pass = begin_pass<Pass>(f, reducer, ports);
  const sink_type sink{reducer, ports.items};

#pragma unroll 1
  for (index_t first = index_t{blockIdx.x} * geometry.tile_rows; first < geometry.rows;
       first += index_t{gridDim.x} * geometry.tile_rows) {
    const auto rows = static_cast<int>(least(geometry.rows - first, geometry.tile_rows));
    const index_t start = full ? geometry.tile_start(first) : first * geometry.length;
    const auto skipped = static_cast<int>(first * geometry.length - start);
    const scalar_cursor<place> cursor{{ports.items, start + own, rows * geometry.length - own}};
    evaluate_tile(pass, cursor, load_tile(pass, cursor), [&](int step, const auto* states) {
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < place::slots; ++slot)
        staged[own + (step * place::slots + slot) * place::lanes] = {states[slot].value};
    });
    __syncthreads();

    // A warp leaves the loop together, as it shuffles.
#pragma unroll 1
    for (int output = static_cast<int>(threadIdx.x) >> lane_bits;
         __any_sync(~0U, output < rows * geometry.width); output += tuning::block_threads >> lane_bits) {
      const int row = geometry.width == 1 ? output : output / geometry.width;
      const int column = output - row * geometry.width;
      const int begin = skipped + row * geometry.length;
      const int end = row < rows ? begin + geometry.length : 0;
      const auto own_share = gather(sink, &staged[0], begin + column + lane * geometry.width,
                                    geometry.lanes * geometry.width, end);
      const auto total = reduce_in_warp(own_share, geometry.lanes, sink);
      const index_t offset = column * geometry.output_strides[0] + (first + row) * geometry.output_strides[1];
      if (lane == 0 && row < rows) sink.finish(role::per_output, total, values{offset});
    }
    __syncthreads();
  }
}

}  // namespace lossfold::detail
