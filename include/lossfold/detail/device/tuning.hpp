//! Every number that shapes the reduction kernels and their launches.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail::tuning {

inline constexpr int warp_threads = 32;
inline constexpr int block_threads = 256;

//! The widest access that one thread can make.
inline constexpr int packet_bytes = 16;

//! What a thread has in flight: `steps` packets of `slots` elements from each array.
struct tile {
  int steps;
  int slots;
};

//! Up to this size, the axis kernel keeps two states for each thread in 48 KiB of shared memory.
inline constexpr int most_shared_state_bytes = 88;

//! For a functor that is too long to copy many times, which also hides the latency of few loads.
inline constexpr tile smallest_tile{1, 2};

//! A packet of the widest array fills one access.
constexpr tile flat_tile(int widest_bytes, int arrays) {
  const int slots = packet_bytes / widest_bytes;
  const int steps = arrays <= 2 ? 4 : 2;
  const int most_elements = 16;
  return {steps * slots <= most_elements ? steps : most_elements / slots, slots};
}

//! Registers bound the axis kernel: one element of every array takes `words`, and each slot has a state.
//! An operand that is the same in all steps leaves room for more of them.
constexpr tile axis_tile(int words, int state_bytes, bool has_columns = false) {
  if (state_bytes <= 8) return {words <= 4 ? 4 : 2, 4};
  return {words <= 4 && state_bytes <= 24 ? 8 : (words <= (has_columns ? 8 : 6) ? 4 : 2), 2};
}

//! Whether rows that hold whole half packets, but not whole packets, are loaded by halves.
constexpr bool may_split_packets(tile shape) { return shape.slots == 4; }

//! With narrower elements than this allows, testing each for the end of a tile costs bandwidth.
inline constexpr int most_guarded_slots = 4;

//! The short-row kernel keeps a state for each element of its tile in shared memory.
inline constexpr int most_short_axis_state_bytes = 8;

//! The axis kernel is faster for rows that fit one thread or fill its lanes. Multiples of 8 fill its packets,
//! and would put the short-row kernel's rows in the same banks.
constexpr bool suits_short_axis_kernel(index_t length) {
  return length > 8 && length <= 768 && length % 8 != 0;
}

//! The same for `width` adjacent outputs that each reduce `length` elements: too few to fill a warp or a
//! packet.
constexpr bool suits_short_axis_kernel(index_t length, index_t width) {
  return width < warp_threads && width % 4 != 0 && length * width <= 768;
}

//! Blocks on a multiprocessor that the short-row kernel leaves registers for.
inline constexpr int short_axis_min_blocks = 4;

//! Blocks on a multiprocessor that the axis kernel leaves registers for.
constexpr int axis_min_blocks(int words, int state_bytes) {
  if (state_bytes > most_shared_state_bytes) return 1;
  return words <= 2 && state_bytes <= 8 ? 3 : 2;
}

//! Whether the axis kernel has separate code for scalar tiles with no element missing. It pays for its
//! compile time where wide states leave few warps, and double arithmetic does not hide the tests.
LOSSFOLD_HD constexpr bool has_full_axis_tiles(int number_bytes, int state_bytes) {
  return number_bytes == 4 && state_bytes > 8 && state_bytes <= 24;
}

//! With more tiles across than this, whole warps gain more than tiles of equal width.
inline constexpr int most_evened_tiles = 4;

//! Up to this many tiles, one block and one launch beat a grid and a second launch.
inline constexpr int single_block_tiles = 2;

//! Streams whose id is below this have a counter, with which a grid finds its last block.
inline constexpr int stream_counters = 1024;

//! The grid, in multiples of the blocks that are resident at once. More than one evens out the tail.
inline constexpr int flat_waves = 16;
inline constexpr int axis_waves = 16;

//! A flat block gets at least this many tiles before the grid grows beyond one wave.
inline constexpr int flat_tiles_per_block = 6;

//! The most waves that splitting a reduction aims for.
inline constexpr int split_waves = 8;

//! The threads that gather one output's partial results: a power of two, and at most `most`.
constexpr int finalize_lanes(int splits, int most) {
  constexpr int splits_per_thread = 8;
  int lanes = 1;
  while (lanes < most && lanes * splits_per_thread < splits) lanes *= 2;
  return lanes;
}

//! Blocks on a multiprocessor that the row kernel leaves registers for, and shared memory if its rows allow.
inline constexpr int row_min_blocks = 3;

//! Every GPU holds a packet of each row for each thread of a block, if they take no more than this.
inline constexpr int surely_held_bytes = 32 << 10;

//! What a thread of the row kernel holds of its rows, if there is a choice.
inline constexpr int row_thread_bytes = 128;

//! One thread takes a row that is neither strided nor adjacent to the next only up to this length.
inline constexpr int most_scattered_solo = 8;

//! Fewer lanes than this would write parts of memory sectors.
inline constexpr int least_row_lanes = 4;

//! Along a strided axis a thread loads a batch of elements at once, and sums a run of batches in float.
constexpr int strided_batch(int number_bytes, int rows) { return number_bytes == 4 && rows <= 2 ? 8 : 4; }
inline constexpr int strided_run = 32;
inline constexpr int strided_row_min_blocks = 3;

//! Such a row gets more lanes only to fill the GPU, as each halves the width of what a block reads.
inline constexpr int most_strided_lanes = 32;

//! The elements that make another lane worth its exchange.
inline constexpr int strided_lane_elements = 32;

//! A thread sums at most this many chunks, which bounds its rounding error, while the GPU has more threads.
inline constexpr int most_row_chunks = 64;

//! The largest cluster that every whole GPU with clusters runs.
inline constexpr int most_cluster_blocks = 8;

//! Without such clusters, up to this many blocks of a cooperative launch share a row so that it is read once.
inline constexpr int most_holding_blocks = 16;

//! Before sm_80 a copy to shared memory passes through registers, and a thread loads this many at once.
inline constexpr int copy_batch = 8;

//! Clusters up to this size may put several blocks on one multiprocessor, so that none stays idle.
inline constexpr int most_packed_cluster_blocks = 4;

//! The shared memory that CUDA keeps for itself in each block.
inline constexpr int reserved_shared_bytes = 1024;

//! A block's shared memory is rounded up to at most this unit.
inline constexpr int shared_allocation_bytes = 256;

inline constexpr int most_row_state_bytes = 512;

//! The grid, in multiples of the blocks that are resident at once. Short rows are too brief for more.
inline constexpr int row_waves = 64;
inline constexpr int solo_waves = 24;

//! The share of the resident blocks' rows that is prefetched. Much more would leave the cache before its use.
inline constexpr double prefetched_row_share = 0.15;

//! The rows of a matrix that a block of the predictor kernel holds take at most this, and with the
//! coefficients at most the next, or what the GPU has.
inline constexpr int predictor_tile_bytes = 36 << 10;
inline constexpr int most_predictor_bytes = 48 << 10;

//! Rows that are too long to hold are read twice, two to this power at a time.
inline constexpr int unheld_row_bits = 3;

//! Blocks on a multiprocessor that the predictor kernel leaves registers for. A thread's sums of the Hessian
//! take many, and more still in double or for a square of two quads a side.
constexpr int predictor_min_blocks(int order, int number_bytes, int square_quads) {
  return order < 2 ? 4 : (number_bytes == 4 && square_quads == 1 ? 3 : 2);
}

//! A thread of the thin predictor kernel has this much of the matrix in flight, in the compute type.
inline constexpr int thin_predictor_bytes = 64;

//! It leaves registers for few blocks, since a long loss would otherwise spill. A short one takes fewer
//! anyway.
inline constexpr int thin_predictor_min_blocks = 2;

//! In float, with more columns than this, a thread's square of the Hessian is two quads a side, not one. That
//! halves its reads of shared memory, but leaves fewer blocks to hide DRAM's latency.
inline constexpr int most_narrow_hessian_columns = 24;

//! A thread sums about this many rows in the compute type, before the block adds them to its doubles.
inline constexpr int predictor_run_rows = 128;

//! One thread adds up the groups that share a derivative, so they are few.
inline constexpr int most_predictor_groups = 64;

//! The segment kernel keeps a narrow state and two shorts for each item of its tile, in this much shared
//! memory.
inline constexpr int segment_tile_bytes = 46 << 10;
inline constexpr int most_segment_state_bytes = 128;

//! The elements and segments' ends that its thread takes at a time: an odd number, for the memory's banks.
constexpr int segment_items(int words, int state_bytes) {
  const int in_registers = words <= 1 ? 23 : (words <= 2 ? 15 : (words <= 4 ? 11 : 7));
  const int in_memory = segment_tile_bytes / block_threads / (state_bytes + 4);
  return in_registers <= in_memory ? in_registers : (in_memory > 0 ? (in_memory - 1) | 1 : 1);
}

//! The blocks on a multiprocessor that it leaves registers for, or 0 for the compiler's choice.
constexpr int segment_blocks(int words, int state_bytes) { return words <= 1 && state_bytes <= 4 ? 4 : 0; }

//! One block combines what all the others leave open, so there are few.
inline constexpr int segment_waves = 4;

//! The workspace that an executor starts with.
inline constexpr index_t initial_workspace_bytes = index_t{512} << 10;

//! Partial results of a split reduction take at most this share of the bytes moved, or else half of the
//! initial workspace.
inline constexpr double partials_share = 0.005;

//! The axis planner's model of one block, in cycles of a multiprocessor, fitted to an H200. A task takes as
//! long as the slowest of DRAM, the cache and its instructions, plus a share of the others.
namespace cycles {
inline constexpr double unhidden_share = 0.1;
inline constexpr double scalar_tail = 0.7;      // in tasks: without packets, blocks finish far apart
inline constexpr double per_byte = 0.05;        // DRAM
inline constexpr double per_cache_line = 1;     // each line that one warp's request touches
inline constexpr double per_ragged_store = 2;   // each stretch of one request, if it ends inside sectors
inline constexpr double per_tile = 450;         // however few of its elements exist
inline constexpr double per_slot = 50;          // of each step that has elements
inline constexpr double per_scalar_slot = 60;   // the same, without packets
inline constexpr double per_task = 100;         // finding its place
inline constexpr double per_accumulator = 200;  // finishing and writing
inline constexpr double per_shuffle = 10;
inline constexpr double per_barrier = 40;
inline constexpr double per_launch = 2000;
}  // namespace cycles

inline constexpr int cached_tiles = 4;
inline constexpr int sector_bytes = 32;
inline constexpr int dram_burst_bytes = 64;
inline constexpr int cache_line_bytes = 128;

}  // namespace lossfold::detail::tuning
