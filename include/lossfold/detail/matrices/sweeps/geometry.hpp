//! The launch geometry that the planner passes to the sweeps' GPU kernels.
#pragma once

#include <lossfold/detail/matrices/tuning.hpp>

namespace lossfold::detail {

//! Whether tensor cores suit a call's input. It stays in GPU memory, so that the host need not synchronize.
struct tensor_status {
  int objections;  //!< A weighted count of the samples that are too close, or too inexact, for tensor cores.
  //! The greatest sum of entries that a thread block has sampled, as a float's bits. The lowest bit is
  //! replaced by a flag, which is set if that block's error is too large.
  unsigned heaviest_block;
  //! A sum on tensor cores was not finite, so it may be NaN where the exact one is infinite.
  int has_non_finite_sum;
};

//! A call may launch a sweep on tensor cores and then an exact one. Each returns at once if its gate is shut.
struct sweep_gate {
  tensor_status* status = nullptr;
  bool is_exact = true;

  [[nodiscard]] LOSSFOLD_HD bool is_open() const {
    if (status == nullptr) return true;
    const bool is_refused =
        status->objections > tuning::matrices::most_close_samples || status->heaviest_block % 2 != 0;
    return is_exact ? is_refused || status->has_non_finite_sum != 0 : !is_refused;
  }
};

//! A strip is a tile of rows in one group: strip `s` is row tile `s % row_tiles` of group `s / row_tiles`. A
//! thread block takes one split of a strip's columns. In a block, `1 << lane_bits` adjacent threads share the
//! same rows, and take their columns in turn.
struct sweep_geometry {
  int lane_bits;
  int row_tiles;
  int strips;  //!< `row_tiles` times the task's groups.
  int splits;
  index_t split_columns;
  sweep_gate gate{};
  index_t first_row = 0;
};

}  // namespace lossfold::detail
