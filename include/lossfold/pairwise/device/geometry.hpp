//! What the planner tells the sweep kernels.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail {

//! Block `(x, y)` has row tile `x % row_tiles` of group `x / row_tiles`, and split `y` of the columns. Within
//! it, `1 << lane_bits` adjacent threads share their rows and take turns at the columns.
struct sweep_geometry {
  int lane_bits;
  int row_tiles;
  int strips;  //!< Row tiles of all groups.
  int splits;
  index_t split_columns;
};

}  // namespace lossfold::detail
