//! The kernel for contiguous arrays that are reduced over one short axis.
//!
//! The data is a run of short slices (`short_axis_geometry`). A block reads many slices as one flat tile, so
//! its accesses coalesce whatever their length, and writes each element's state to shared memory. After a
//! barrier, a few lanes of a warp reduce each output from there. No output is split among blocks.
#pragma once

#include <lossfold/detail/elementwise/flat_kernel.cuh>

namespace lossfold::detail {

//! `Pass` is a `pass` (core/pass.hpp) whose value alone is reduced. Its derivatives are stored.
template <class Pass>
__global__ void __launch_bounds__(tuning::block_threads, tuning::short_axis_min_blocks)
    short_axis_kernel(const __grid_constant__ typename Pass::functor_type f,
                      const __grid_constant__ typename Pass::reducer_type reducer,
                      const __grid_constant__ values<port, Pass::array_count> ports,
                      const __grid_constant__ short_axis_geometry geometry) {
  // Full tiles overlap, which is harmless only if they store nothing.
  constexpr bool full = Pass::sink_type::derivative_count == 0;
  using place = flat_place<tile_shape<Pass>, false, full>;
  using sink_type = typename Pass::sink_type::value_sink;
  using narrow_state = typename sink_type::narrow_state;
  __shared__ shared_states<narrow_state, place::tile_size> staged;
  const int own = place::own_offset();
  const int lane = thread_index() & (geometry.lanes - 1);
  const int lane_bits = __ffs(geometry.lanes) - 1;
  const Pass pass = begin_pass<Pass>(f, reducer, ports);
  const sink_type sink{reducer, ports.items};

#pragma unroll 1
  for (index_t first = index_t{blockIdx.x} * geometry.tile_slices; first < geometry.slices;
       first += index_t{gridDim.x} * geometry.tile_slices) {
    const auto slices = static_cast<int>(least(geometry.slices - first, geometry.tile_slices));
    const index_t start = full ? geometry.tile_start(first) : first * geometry.length;
    const auto skipped = static_cast<int>(first * geometry.length - start);
    const scalar_cursor<place> cursor{{ports.items, start + own, slices * geometry.length - own}};
    evaluate_tile(pass, cursor, load_tile(pass, cursor), [&](int step, const auto* states) {
      LOSSFOLD_UNROLL
      for (int slot = 0; slot < place::slots; ++slot)
        staged[own + (step * place::slots + slot) * place::lanes] = {states[slot].value};
    });
    __syncthreads();

    // The shuffles need the whole warp, so its threads leave the loop together.
#pragma unroll 1
    for (int output = thread_index() >> lane_bits; __any_sync(~0U, output < slices * geometry.width);
         output += tuning::block_threads >> lane_bits) {
      const int slice = geometry.width == 1 ? output : output / geometry.width;
      const int position = output - slice * geometry.width;
      const int begin = skipped + slice * geometry.length;
      const int end = slice < slices ? begin + geometry.length : 0;
      const auto own_share = gather(sink, &staged[0], begin + position + lane * geometry.width,
                                    geometry.lanes * geometry.width, end);
      const auto total = reduce_in_warp(own_share, geometry.lanes, sink);
      const index_t offset =
          position * geometry.output_strides[0] + (first + slice) * geometry.output_strides[1];
      if (lane == 0 && slice < slices) sink.finish(role::per_output, total, values{offset});
    }
    __syncthreads();
  }
}

}  // namespace lossfold::detail
