//! Plans the flat kernel's geometry and grid. Type-erased host code, which needs no GPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include <lossfold/detail/elementwise/geometry.hpp>
#include <lossfold/detail/elementwise/loop_nest.hpp>

namespace lossfold::detail {

//! Whether a packet of `slots` elements may start at element `first` of the array.
inline bool starts_packet(const loop_nest::array& array, index_t first, int slots) {
  const index_t alignment = std::min<index_t>(array.element_size * slots, tuning::packet_bytes);
  return (array.address + static_cast<std::uintptr_t>(first * array.element_size)) % alignment == 0;
}

inline flat_geometry plan_flat(const loop_nest& nest, tuning::tile shape) {
  const index_t size = nest.extents[0];
  const index_t tile = index_t{tuning::block_threads} * shape.steps * shape.slots;
  const auto moves = [](const loop_nest::array& array) {
    return array.per_element && !array.is_iterator && array.strides[0] != 0;
  };

  // After the head, the last array starts a cache line. Packets need the others aligned there too.
  index_t head = 0;
  for (const loop_nest::array& array : nest.arrays) {
    if (moves(array))
      head = static_cast<index_t>((0 - array.address) % tuning::cache_line_bytes) / array.element_size;
  }
  if (size - head < tile) return {size, 0, 0, ceil_div(size, tile)};
  // Iterators are read one element at a time. Alone, they take the scalar path, whose accesses coalesce.
  bool packets = std::any_of(nest.arrays.begin(), nest.arrays.end(), moves);
  for (const loop_nest::array& array : nest.arrays) {
    packets = packets && (!moves(array) || starts_packet(array, head, shape.slots));
  }
  return {size, head, packets ? (size - head) / tile : 0, ceil_div(size - head, tile) + (head != 0 ? 1 : 0)};
}

inline int flat_blocks(const flat_geometry& geometry, int resident_blocks, bool has_totals) {
  if (geometry.tiles <= (has_totals ? tuning::single_block_tiles : 1)) return 1;
  const index_t waves = std::clamp<index_t>(geometry.tiles / tuning::flat_tiles_per_block / resident_blocks,
                                            1, tuning::flat_waves);
  return static_cast<int>(std::min(geometry.tiles, resident_blocks * waves));
}

}  // namespace lossfold::detail
