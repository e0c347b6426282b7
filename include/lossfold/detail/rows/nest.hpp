//! Where the rows of a pass lie. Plain data, for every executor.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/values.hpp>

namespace lossfold::detail {

//! One array's strides, in elements.
struct row_strides {
  index_t along;
  index_t across[max_rank];
};

//! Task `t` runs the rows `t`, `t + tasks`, ... in turn. It has several only if a gradient is summed over
//! rows: then it adds them up in its own `length` doubles of that gradient's scratch.
struct row_nest {
  index_t length;
  index_t rows;
  index_t tasks;
  int rank;  //!< Of the axes across the rows, the first moving fastest. At least 1.
  index_t extents[max_rank];

  template <int Arrays>
  LOSSFOLD_HD values<index_t, Arrays> offsets_at(index_t row, const row_strides* strides) const {
    values<index_t, Arrays> offsets{};
    const index_t first = rank == 1 ? row : take_digit(row, extents[0]);
    LOSSFOLD_UNROLL
    for (int array = 0; array < Arrays; ++array) offsets[array] = first * strides[array].across[0];
    LOSSFOLD_NO_UNROLL
    for (int axis = 1; axis < rank; ++axis) {
      const index_t digit = take_digit(row, extents[axis]);
      LOSSFOLD_UNROLL
      for (int array = 0; array < Arrays; ++array) offsets[array] += digit * strides[array].across[axis];
    }
    return offsets;
  }
};

}  // namespace lossfold::detail
