//! The tuned numbers of the flat, short-axis and axis kernels. A wave is as many thread blocks as are
//! resident on the GPU at once. `words` is the registers that one element of every array takes.
#pragma once

#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail::tuning {

//! The shape of a thread's tile: `steps` packets of `slots` elements from each array.
struct tile {
  int steps;
  int slots;
};

//! For a functor that is too long to unroll many times. Its own arithmetic hides the latency of few loads.
inline constexpr tile smallest_tile{1, 2};

//! A packet of the widest array fills one vectorized load.
constexpr tile flat_tile(int widest_bytes, int arrays) {
  const int slots = packet_bytes / widest_bytes;
  const int steps = arrays <= 2 ? 4 : 2;
  const int most_elements = 16;
  return {steps * slots <= most_elements ? steps : most_elements / slots, slots};
}

//! With more slots, and so narrower elements, a bounds check on each costs bandwidth. The flat kernel then
//! has a loop without checks for full tiles that are not aligned.
inline constexpr int most_guarded_slots = 4;

//! Up to this many tiles, one block in one launch beats a grid and a second launch.
inline constexpr int single_block_tiles = 2;

//! Streams whose id is below this have a counter, with which a flat grid finds its last block.
inline constexpr int stream_counters = 1024;

//! A flat block gets at least this many tiles before the grid grows beyond one wave.
inline constexpr int flat_tiles_per_block = 6;

//! The largest grids, in waves. More than one wave evens out the tail.
inline constexpr int flat_waves = 16;
inline constexpr int axis_waves = 16;

//! The short-axis kernel keeps a state for each element of its tile in shared memory, so states are small.
inline constexpr int most_short_axis_state_bytes = 8;

//! Its launch bound, in blocks per SM.
inline constexpr int short_axis_min_blocks = 4;

//! Whether to use it for an innermost reduced axis of this length. The axis kernel is faster where the axis
//! fits one thread or fills many, and for multiples of 8: those fill its packets, and would give the
//! short-axis kernel bank conflicts.
constexpr bool suits_short_axis_kernel(index_t length) {
  return length > 8 && length <= 768 && length % 8 != 0;
}

//! The same where `width` interleaved outputs each reduce `length` elements. It takes the widths that fill
//! neither a warp nor packets.
constexpr bool suits_short_axis_kernel(index_t length, index_t width) {
  return width < warp_threads && width % 4 != 0 && length * width <= 768;
}

//! Registers limit the axis kernel's tile, as each slot has its own accumulator. A column operand is the same
//! in all steps, which leaves registers for more steps.
constexpr tile axis_tile(int words, int state_bytes, bool has_columns = false) {
  if (state_bytes <= 8) return {words <= 4 ? 4 : 2, 4};
  return {words <= 4 && state_bytes <= 24 ? 8 : (words <= (has_columns ? 8 : 6) ? 4 : 2), 2};
}

//! Whether the axis kernel loads half packets where an axis holds a whole number of halves only.
constexpr bool may_split_packets(tile shape) { return shape.slots == 4; }

//! The axis kernel's launch bound, in blocks per SM.
constexpr int axis_min_blocks(int words, int state_bytes) {
  if (state_bytes > most_shared_state_bytes) return 1;
  return words <= 2 && state_bytes <= 8 ? 3 : 2;
}

//! Whether the axis kernel has a copy of its scalar loop without bounds checks. That repays its compile time
//! where wide states lower the occupancy, unless arithmetic in double hides the checks.
LOSSFOLD_HD constexpr bool has_full_axis_tiles(int number_bytes, int state_bytes) {
  return number_bytes == 4 && state_bytes > 8 && state_bytes <= 24;
}

//! Up to this many tiles across the outputs get equal widths. With more, whole warps matter more.
inline constexpr int most_evened_tiles = 4;

//! The most waves that splitting a reduction among blocks aims for.
inline constexpr int split_waves = 8;

//! The partial results of a split reduction take at most this fraction of the bytes that the pass moves, or
//! half of the initial workspace if that is more.
inline constexpr double partials_share = 0.005;

//! On an axis of up to this many tiles, the later tiles are modelled as cache hits.
inline constexpr int cached_tiles = 4;

//! The axis planner's cost model of one block, in SM cycles, fitted to an H200. A task takes as long as the
//! slowest of DRAM, the cache and instruction issue, plus `unhidden_share` of all three.
namespace cycles {
inline constexpr double unhidden_share = 0.1;
inline constexpr double scalar_tail = 0.7;      // in tasks: without packets, blocks finish far apart
inline constexpr double per_byte = 0.05;        // from or to DRAM
inline constexpr double per_cache_line = 1;     // each line that one warp's request touches
inline constexpr double per_ragged_store = 2;   // each contiguous piece of a store that ends inside a sector
inline constexpr double per_tile = 450;         // however few of its elements exist
inline constexpr double per_slot = 50;          // in each step that has elements
inline constexpr double per_scalar_slot = 60;   // the same, without packets
inline constexpr double per_task = 100;         // computing its offsets
inline constexpr double per_accumulator = 200;  // finishing and writing an output
inline constexpr double per_shuffle = 10;
inline constexpr double per_barrier = 40;
inline constexpr double per_launch = 2000;
}  // namespace cycles

}  // namespace lossfold::detail::tuning
