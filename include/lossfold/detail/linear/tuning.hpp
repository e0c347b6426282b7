//! The tuned numbers of the predictor kernel.
#pragma once

#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail::tuning {

//! The shared memory that a block aims to fill with rows of the matrix, and the most that it takes for the
//! rows and the coefficients together. A GPU may have less.
inline constexpr int predictor_tile_bytes = 36 << 10;
inline constexpr int most_predictor_bytes = 48 << 10;

//! Rows that do not fit in shared memory are read twice from global memory, in tiles of `1 << bits` rows.
inline constexpr int unheld_row_bits = 3;

//! The staged method's launch bound, in blocks per SM. A thread's sums of the Hessian take many registers,
//! and more still in double or for the larger square.
constexpr int predictor_min_blocks(int order, int number_bytes, int square_quads) {
  return order < 2 ? 4 : (number_bytes == 4 && square_quads == 1 ? 3 : 2);
}

//! The bytes of the matrix, in the compute type, that a thread of the thin method has in flight.
inline constexpr int thin_predictor_bytes = 64;

//! The thin method's launch bound. It is low so that a long loss does not spill; a short loss takes few
//! registers anyway.
inline constexpr int thin_predictor_min_blocks = 2;

//! In float, with more columns than this, a thread sums an 8 by 8 square of the Hessian instead of 4 by 4.
//! That halves its reads of shared memory, but lowers the occupancy that hides DRAM's latency.
inline constexpr int most_narrow_hessian_columns = 24;

//! A thread sums about this many rows in the compute type, before the block adds its sums up in double.
inline constexpr int predictor_run_rows = 128;

//! The most groups of threads that share a tile's rows. One thread adds up the groups' sums of a derivative.
inline constexpr int most_predictor_groups = 64;

}  // namespace lossfold::detail::tuning
