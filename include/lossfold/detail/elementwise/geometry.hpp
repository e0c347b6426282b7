//! What the planner tells the kernels: which thread handles which element.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail {

//! The flat kernel's tiles. The first `packet_tiles` follow the `head` elements, and move in packets. The
//! rest move element by element: up to the end, and then, if there is one, the head.
struct flat_geometry {
  index_t size;
  index_t head;
  index_t packet_tiles;
  index_t tiles;
};

//! In place of a stream's counter, where `finalize_totals` follows the grid.
inline constexpr int no_counter = -1;

//! The short-row kernel's tiles. Each reduces `tile_rows` rows of `length` elements, in which `width` outputs
//! take turns. A tile that stores nothing reads into its neighbours' rows to be full.
struct short_axis_geometry {
  static constexpr int alignment =
      32;  //!< Of a tile's start, so that a warp's access straddles no cache line.

  index_t rows;
  index_t last_start;  //!< Of the tile that ends with the arrays.
  int length;
  int width;
  int tile_rows;
  int lanes;                  //!< The threads that reduce one output: a power of two, within a warp.
  index_t output_strides[2];  //!< Within a row, and from row to row.

  [[nodiscard]] LOSSFOLD_HD index_t tile_start(index_t first_row) const {
    return least(first_row * length & -alignment, last_start);
  }
};

//! Which of a thread's elements exist in an axis's last tile, one bit each. That changes only at one lane.
struct lane_edge {
  int lane;
  unsigned before;
  unsigned at;
  unsigned after;
};

//! Divides a thread's index by a number up to the block's size, with one multiplication.
struct thread_divisor {
  static constexpr unsigned shift = 16;
  unsigned reciprocal;

  static constexpr thread_divisor of(int divisor) { return {(1U << shift) / divisor + 1}; }
  [[nodiscard]] LOSSFOLD_HD unsigned quotient(unsigned thread) const { return thread * reciprocal >> shift; }
};

//! One of the two axes that a block's threads are laid out on. In tile `t`, a thread's element is at index
//! `t * span + lane * lane_pitch + step * step_pitch + slot * slot_pitch`.
struct lane_axis {
  index_t extent;
  index_t tiles;
  int lanes;
  int thread_pitch;  //!< From one lane's thread to the next one's.
  int span;
  int lane_pitch;
  int step_pitch;
  int slot_pitch;
  // What follows from the above, so that each thread need not work it out.
  lane_edge edge;
  thread_divisor by_thread_pitch;
  thread_divisor by_lanes;

  [[nodiscard]] LOSSFOLD_HD int lane_of(unsigned thread) const {
    const unsigned group = by_thread_pitch.quotient(thread);
    return static_cast<int>(group - by_lanes.quotient(group) * lanes);
  }
  [[nodiscard]] LOSSFOLD_HD unsigned last_tile_of(int lane) const {
    return lane < edge.lane ? edge.before : (lane == edge.lane ? edge.at : edge.after);
  }
};

//! The axis kernel's work. Lanes `across` belong to different outputs, and lanes `along` to the same one.
//! A task is one tile across, at one index of the other kept axes (a batch), for one split of the reduction.
struct axis_geometry {
  lane_axis across;
  lane_axis along;
  int outer_rank;
  index_t outer_extents[max_rank];  //!< The other axes, the reduced ones first.
  index_t outer_reduced;            //!< The number of indices of those reduced axes.
  index_t batches;
  int tile_splits;   //!< Tasks that take turns at the tiles along.
  int outer_splits;  //!< Tasks that take turns at the outer reduced indices.
  int packet_slots;  //!< The slots that move in one access: all, half, or 1.

  [[nodiscard]] LOSSFOLD_HD int splits() const { return tile_splits * outer_splits; }
  [[nodiscard]] LOSSFOLD_HD index_t outputs() const { return batches * across.extent; }
};

//! One array's strides, in elements.
struct axis_strides {
  index_t across;
  index_t along;
  index_t tile;  //!< From a task's tile to its next.
  index_t step;
  index_t slot;
  index_t outer[max_rank];
};

}  // namespace lossfold::detail
