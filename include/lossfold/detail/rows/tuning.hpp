//! The tuned numbers of the row kernel. geometry.hpp explains teams and packets.
#pragma once

#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail::tuning {

//! The launch bounds, in blocks per SM. Shared memory is divided among as many blocks, if the rows allow.
inline constexpr int row_min_blocks = 3;
inline constexpr int strided_row_min_blocks = 3;

//! The shared memory that a block can count on for its rows, on every GPU.
inline constexpr int surely_held_bytes = 32 << 10;

//! The shared memory that each thread fills with its part of the rows, where the planner has a choice.
inline constexpr int row_thread_bytes = 128;

//! The longest row that one thread takes although its warp's loads cannot coalesce.
inline constexpr int most_scattered_solo = 8;

//! A team of fewer lanes would write partial memory sectors.
inline constexpr int least_row_lanes = 4;

//! Along a strided axis a thread loads a batch of elements at once. It sums a run of batches in the compute
//! type, and the runs in double.
constexpr int strided_batch(int number_bytes, int rows) { return number_bytes == 4 && rows <= 2 ? 8 : 4; }
inline constexpr int strided_run = 32;

//! A strided row gets more lanes only to fill the GPU: each doubling halves a block's coalesced width.
inline constexpr int most_strided_lanes = 32;

//! With fewer elements for each lane, combining the lanes costs more than it gains.
inline constexpr int strided_lane_elements = 32;

//! To bound the rounding error, a thread gets at most this many packets if the GPU has threads to spare.
inline constexpr int most_row_steps = 512;

//! A thread that cannot hold all its packets loads the later ones in runs of this many. It sums so many runs
//! before it adds them to its total, which bounds the rounding error.
inline constexpr int streamed_run = 4;
inline constexpr int runs_per_sum = 8;

//! A block's overflow is its share of a row over what it can hold. The excess is read twice, and under full
//! load L2 keeps little of it. So past a slight overflow a row gets more blocks, unless their threads would
//! have too few packets to repay an exchange.
inline constexpr double slight_row_overflow = 1.1;
inline constexpr double most_row_overflow = 2;
inline constexpr int least_block_steps = 11;

//! Without full-size clusters, up to this many blocks of a cooperative launch hold a row, to read it once.
inline constexpr int most_holding_blocks = 16;

//! A team has enough lanes that each holds the gradients of at most this many gathered elements.
inline constexpr int most_gathered_per_thread = 8;

//! The largest state that one reduction over a row may have.
inline constexpr int most_row_state_bytes = 512;

//! The largest grids, in multiples of the resident blocks. One-thread teams end too soon to repay more.
inline constexpr int row_waves = 64;
inline constexpr int solo_waves = 24;

//! The prefetch distance, as a fraction of the rows in flight. Much further, and L2 would evict a row unused.
inline constexpr double prefetched_row_share = 0.15;

}  // namespace lossfold::detail::tuning
