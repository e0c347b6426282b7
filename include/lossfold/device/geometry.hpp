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

//! One stream's strides, in elements.
struct axis_strides {
  index_t across;
  index_t along;
  index_t tile;  //!< From a task's tile to its next.
  index_t step;
  index_t slot;
  index_t outer[max_rank];
};

}  // namespace lossfold::detail
