//! The place (tile.cuh) of a tile in a pass along one axis, whose arrays have any strides.
#pragma once

#include <lossfold/detail/device/block_reduce.cuh>
#include <lossfold/detail/device/tile.cuh>

namespace lossfold::detail {

//! The block takes `count` elements from `first` on, in a striped arrangement of `Steps` for each thread.
template <int Steps>
struct one_axis_place {
  static constexpr int steps = Steps;
  static constexpr int slots = 1;
  static constexpr bool reads_lines = false;

  const port* ports;
  const index_t* strides;
  index_t first;
  int count;

  //! The index of this thread's element within the block's tile.
  static LOSSFOLD_DEVICE int element(int step) { return step * tuning::block_threads + thread_index(); }

  LOSSFOLD_DEVICE bool has(int step, int /*slot*/) const { return element(step) < count; }
  LOSSFOLD_DEVICE bool is_uniform(int array) const { return ports[array].uniform; }
  LOSSFOLD_DEVICE index_t origin(int array) const { return (first + threadIdx.x) * strides[array]; }
  LOSSFOLD_DEVICE index_t step_stride(int array) const { return tuning::block_threads * strides[array]; }
  LOSSFOLD_DEVICE index_t slot_stride(int /*array*/) const { return 0; }
};

}  // namespace lossfold::detail
