//! Lays short, adjacent rows out on a GPU. Plain host code: it needs no GPU and knows no types.
#pragma once

#include <limits>
#include <optional>

#include <lossfold/detail/plan/loop_nest.hpp>
#include <lossfold/device/geometry.hpp>
#include <lossfold/device/tuning.hpp>

namespace lossfold::detail {

//! Whether each output reduces one row, and every array is a single value or has its rows end to end.
inline bool has_adjacent_rows(const loop_nest& nest) {
  bool adjacent = nest.rank == 2 && nest.reduced[0] && !nest.reduced[1];
  for (const loop_nest::array& array : nest.arrays) {
    const index_t stride = array.strides[0];
    if (array.per_element)
      adjacent &= (stride == 0 || stride == 1) && array.strides[1] == stride * nest.extents[0];
  }
  return adjacent;
}

//! None if the axis kernel suits the nest better.
inline std::optional<short_row_geometry> plan_short_rows(const loop_nest& nest, tuning::tile shape) {
  const int tile = tuning::block_threads * shape.steps * shape.slots;
  if (!has_adjacent_rows(nest) || !tuning::suits_short_row_kernel(nest.extents[0]) || nest.size() < tile)
    return std::nullopt;
  const auto length = static_cast<int>(nest.extents[0]);
  const int tile_rows = (tile - (short_row_geometry::alignment - 1)) / length;
  int lanes = 1;
  while (lanes < tuning::warp_threads && 2 * lanes * tile_rows <= tuning::block_threads) lanes *= 2;
  return short_row_geometry{nest.extents[1], nest.size() - tile, length, tile_rows, lanes};
}

//! Blocks leave nothing to combine, so each takes one tile while the grid has room.
inline unsigned short_row_blocks(const short_row_geometry& geometry) {
  return static_cast<unsigned>(
      least(ceil_div(geometry.rows, geometry.tile_rows), std::numeric_limits<int>::max()));
}

}  // namespace lossfold::detail
