//! What the planner tells the sweep kernels.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/matrices/tuning.hpp>

namespace lossfold::detail {

//! What a call finds out, on the GPU, about whether tensor cores suit its input.
struct tensor_verdict {
  int close_samples;  //!< Sampled pairs that are too close or too inexact for tensor cores, by weight.
  int is_spoiled;  //!< A sum on tensor cores was not finite, and so may be the wrong kind of infinity or NaN.
};

//! A call may enqueue a sweep on tensor cores and then an exact one. Each returns at once unless it is
//! needed.
struct sweep_gate {
  tensor_verdict* verdict = nullptr;
  bool is_exact = true;

  [[nodiscard]] LOSSFOLD_HD bool is_open() const {
    if (verdict == nullptr) return true;
    const bool is_crowded = verdict->close_samples > tuning::pairwise::most_close_samples;
    return is_exact ? is_crowded || verdict->is_spoiled != 0 : !is_crowded;
  }
};

//! Strip `s` is row tile `s % row_tiles` of group `s / row_tiles`, and a block has one split of its columns.
//! Within it, `1 << lane_bits` adjacent threads share their rows and take turns at the columns.
struct sweep_geometry {
  int lane_bits;
  int row_tiles;
  int strips;  //!< Row tiles of all groups.
  int splits;
  index_t split_columns;
  sweep_gate gate{};
  index_t first_row = 0;
};

}  // namespace lossfold::detail
