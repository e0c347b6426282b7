//! What the host and the elementwise kernels tell each other. A geometry maps threads to elements.
#pragma once

#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/device/element_sizes.hpp>
#include <lossfold/detail/elementwise/tuning.hpp>

namespace lossfold::detail {

enum class elementwise_kernel_id { flat, short_axis, axis, finalize_outputs, finalize_totals, count };

constexpr bool takes_shared_memory(elementwise_kernel_id /*id*/) { return false; }

//! All that the planners know of a pass's types.
struct elementwise_traits {
  tuning::tile flat_tile;
  tuning::tile axis_tile;
  int state_bytes;
  bool has_short_axis_kernel;
};

//! The flat kernel's tiles. They start after the first `head` elements, at an aligned address. The first
//! `packet_tiles` use vectorized accesses, and the others scalar ones. A head is one more tile, the last.
struct flat_geometry {
  index_t size;
  index_t head;
  index_t packet_tiles;
  index_t tiles;
};

//! Passed to the flat kernel in place of a stream's counter, if `finalize_totals` is launched after it.
inline constexpr int no_counter = -1;

//! The short-axis kernel's tiles. A slice is `length` contiguous elements, which reduce to `width` outputs:
//! element `i` belongs to output `i % width`. Each tile reduces `tile_slices` slices.
struct short_axis_geometry {
  //! Tiles start at multiples of this many elements, so that no warp's access straddles a cache line.
  static constexpr int alignment = 32;

  index_t slices;
  index_t last_start;  //!< Where the tile starts that ends with the arrays.
  int length;
  int width;
  int tile_slices;
  int lanes;                  //!< The threads that reduce one output: a power of two, up to a warp.
  index_t output_strides[2];  //!< Within a slice, and from slice to slice.

  //! The first element of a full tile that covers the slices from `first` on, and overlaps its neighbours.
  [[nodiscard]] LOSSFOLD_HD index_t tile_start(index_t first) const {
    return least(first * length & -alignment, last_start);
  }
};

//! Which of a thread's elements exist in the last tile of an axis, one bit each: for the lanes before `lane`,
//! for that lane, and for those after it.
struct lane_edge {
  int lane;
  unsigned before;
  unsigned at;
  unsigned after;
};

//! Divides a thread's index by a number up to the block's size, with one multiplication and a shift.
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
  int thread_pitch;  //!< The difference in `threadIdx.x` between adjacent lanes.
  int span;
  int lane_pitch;
  int step_pitch;
  int slot_pitch;
  // Derived from the above on the host, to spare every thread the work.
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

//! The axis kernel's work. Lanes `across` belong to different outputs, and lanes `along` to the same one. A
//! batch is one index of the other axes that are not reduced. A task, which one block runs at a time, is one
//! tile across, in one batch, for one split of the reduction.
struct axis_geometry {
  lane_axis across;
  lane_axis along;
  int outer_rank;
  index_t outer_extents[max_rank];  //!< The other axes, the reduced ones first.
  index_t outer_reduced;            //!< The product of the extents of those reduced axes.
  index_t batches;
  int tile_splits;   //!< The tiles along are dealt round-robin to this many tasks.
  int outer_splits;  //!< Likewise the indices of the outer reduced axes.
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

template <class Loss, class = void>
inline constexpr int column_operand_of = -1;
template <class Loss>
inline constexpr int column_operand_of<Loss, stl::void_t<decltype(Loss::column_operand)>> =
    Loss::column_operand;

template <class Pass>
constexpr int find_column_source() {
  constexpr int operand = column_operand_of<innermost_t<typename Pass::functor_type>>;
  if constexpr (operand >= 0 && operand < Pass::source_count &&
                stl::is_same_v<typename Pass::compute_type, float>) {
    return stl::is_pointer_v<typename Pass::source_types::template item<operand>> ? operand : -1;
  } else {
    return -1;
  }
}

//! The functor's `column_operand`: the source that it expects to have one number for each column. -1 if there
//! is none, if it is no array, or if the pass does not compute in float.
template <class Pass>
inline constexpr int column_source = find_column_source<Pass>();

//! The shape of a thread's tile in each kernel, from the types of a pass.
template <class Pass>
struct tile_shape {
  using sizes = element_sizes<Pass>;
  static constexpr int state_bytes = sizeof(typename Pass::sink_type::state);
  static constexpr bool is_long = is_long_loss<innermost_t<typename Pass::functor_type>>;

  static constexpr tuning::tile flat =
      is_long ? tuning::smallest_tile : tuning::flat_tile(sizes::widest_bytes, sizes::arrays);
  static constexpr tuning::tile axis =
      is_long ? tuning::smallest_tile
              : tuning::axis_tile(sizes::words, state_bytes, column_source<Pass> >= 0);
  static constexpr int axis_min_blocks = tuning::axis_min_blocks(sizes::words, state_bytes);
};

}  // namespace lossfold::detail
