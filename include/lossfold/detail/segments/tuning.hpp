//! The tuned numbers of the segment kernel. `words` is the registers that one element of every array takes.
#pragma once

#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail::tuning {

//! The shared memory for a tile, which keeps a narrow state and two shorts for each of its items.
inline constexpr int segment_tile_bytes = 46 << 10;
inline constexpr int most_segment_state_bytes = 128;

//! The items for each thread in a tile. The number is odd, to avoid bank conflicts.
constexpr int segment_items(int words, int state_bytes) {
  const int in_registers = words <= 1 ? 23 : (words <= 2 ? 15 : (words <= 4 ? 11 : 7));
  const int in_memory = segment_tile_bytes / block_threads / (state_bytes + 4);
  return in_registers <= in_memory ? in_registers : (in_memory > 0 ? (in_memory - 1) | 1 : 1);
}

//! The launch bound, in blocks per SM, or 0 for the compiler's choice.
constexpr int segment_min_blocks(int words, int state_bytes) {
  return words <= 1 && state_bytes <= 4 ? 4 : 0;
}

//! The largest grid, in multiples of the resident blocks. It is small, as one block joins all the carries.
inline constexpr int segment_waves = 4;

}  // namespace lossfold::detail::tuning
