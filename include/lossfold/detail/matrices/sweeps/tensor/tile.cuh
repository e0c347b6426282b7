//! How a block of `tensor_kernel` divides a tile of the matrix among its threads.
#pragma once

#include <lossfold/detail/matrices/sweeps/tensor/mma.cuh>
#include <lossfold/detail/matrices/sweeps/thread_rows.cuh>

namespace lossfold::detail {

using patch = values<values<float, patch_size>, patch_size>;
using patch_flags = values<bool, patch_size>;  //!< One for each column.

LOSSFOLD_DEVICE int quad_lane() { return thread_index() % quad_lanes; }

//! The position in the tile of a thread's column `c` of patch `number`.
LOSSFOLD_DEVICE int patch_column(int number, int c, int lane = quad_lane()) {
  return number * patch_columns + c / 2 * fragment_columns + lane * 2 + c % 2;
}

//! Where in shared memory a thread's part of a fragment is. `half` chooses one of the patch's two fragments.
LOSSFOLD_DEVICE int fragment_slot(int number, int half) {
  return (2 * number + half) * tuning::warp_threads + thread_index() % tuning::warp_threads;
}

//! The tile of columns that a block is working on. Indices fit in `int` here, which saves instructions.
struct column_tile {
  int first;
  int end;  //!< The end of the block's last tile.

  //! Whether that `patch_column` is before the end. Written so that unrolled code compares with a constant.
  [[nodiscard]] LOSSFOLD_DEVICE bool has(int number, int c) const {
    return patch_column(number, c, 0) < end - first - patch_column(0, 0);
  }

  //! Columns past the end repeat the last, and are never added.
  [[nodiscard]] LOSSFOLD_DEVICE int column(int j) const { return ::min(first + j, end - 1); }
  [[nodiscard]] LOSSFOLD_DEVICE column_tile next(int tiles = 1) const {
    return {first + tiles * tensor_tile_columns, end};
  }
};

}  // namespace lossfold::detail
