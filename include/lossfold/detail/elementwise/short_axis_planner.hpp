//! Plans the short-axis kernel's geometry. Type-erased host code, which needs no GPU.
#pragma once

#include <limits>
#include <optional>

#include <lossfold/detail/elementwise/geometry.hpp>
#include <lossfold/detail/elementwise/loop_nest.hpp>

namespace lossfold::detail {

//! Whether the value alone is reduced, over `axis` only, and every array that is read or stored at each
//! element is a single value or contiguous.
inline bool has_adjacent_slices(const loop_nest& nest, int axis) {
  bool adjacent = nest.rank == axis + 2;
  for (int i = 0; i < nest.rank; ++i) adjacent &= nest.reduced[i] == (i == axis);
  for (const loop_nest::array& array : nest.arrays) {
    if (!array.per_element) {
      adjacent &= &array == nest.arrays.data() || array.element_size == 0;
      continue;
    }
    adjacent &= array.strides[0] == 0 || array.strides[0] == 1;
    for (int i = 1; i < nest.rank; ++i)
      adjacent &= array.strides[i] == array.strides[i - 1] * nest.extents[i - 1];
  }
  return adjacent;
}

//! Returns nothing if the axis kernel suits the nest better.
inline std::optional<short_axis_geometry> plan_short_axes(const loop_nest& nest, tuning::tile shape) {
  const int tile = tuning::block_threads * shape.steps * shape.slots;
  const int axis = nest.reduced[0] ? 0 : 1;
  const bool suits = axis == 0 ? tuning::suits_short_axis_kernel(nest.extents[0])
                               : tuning::suits_short_axis_kernel(nest.extents[1], nest.extents[0]);
  if (!has_adjacent_slices(nest, axis) || !suits || nest.size() < tile) return std::nullopt;
  const int width = axis == 0 ? 1 : static_cast<int>(nest.extents[0]);
  const int length = width * static_cast<int>(nest.extents[axis]);
  const int tile_slices = (tile - (short_axis_geometry::alignment - 1)) / length;
  int lanes = 1;
  while (lanes < tuning::warp_threads && 2 * lanes * tile_slices * width <= tuning::block_threads) lanes *= 2;
  const index_t* const output = nest.arrays[0].strides;
  return short_axis_geometry{
      nest.extents[axis + 1],       nest.size() - tile, length, width, tile_slices, lanes,
      {output[0], output[axis + 1]}};
}

//! Blocks leave no partial results, so each takes just one tile, up to the largest grid.
inline unsigned short_axis_blocks(const short_axis_geometry& geometry) {
  return static_cast<unsigned>(
      least(ceil_div(geometry.slices, geometry.tile_slices), std::numeric_limits<int>::max()));
}

}  // namespace lossfold::detail
