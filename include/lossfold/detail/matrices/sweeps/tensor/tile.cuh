//! How a block that uses tensor cores shares out a tile of the matrix.
#pragma once

#include <lossfold/detail/matrices/sweeps/tensor/mma.cuh>
#include <lossfold/detail/matrices/sweeps/thread_rows.cuh>

namespace lossfold::detail {

using patch = values<values<float, patch_side>, patch_side>;
using patch_flags = values<bool, patch_side>;  //!< One for each column.

LOSSFOLD_DEVICE int quad_lane() { return static_cast<int>(threadIdx.x) % quad_lanes; }

//! A thread's column `c` of a patch, within the tile.
LOSSFOLD_DEVICE int patch_column(int number, int c, int lane = quad_lane()) {
  return number * patch_columns + c / 2 * fragment_columns + lane * 2 + c % 2;
}

//! A thread's share of a staged fragment, which is number `half` of a patch's two.
LOSSFOLD_DEVICE int fragment_slot(int number, int half) {
  return (2 * number + half) * tuning::warp_threads + static_cast<int>(threadIdx.x) % tuning::warp_threads;
}

//! The columns that a block works on. Rows and columns are few enough for `int`, which spares instructions.
struct column_tile {
  int first;
  int end;  //!< Of all its tiles.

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
