//! Where the rows of a pass lie in memory. Kernels and host loops both read these structures.
#pragma once

#include <lossfold/values.hpp>

namespace lossfold::detail {

//! The limit on the length of `short_rows`.
inline constexpr int most_short_length = 1024;

//! One array's strides, in elements.
struct row_strides {
  index_t along;             //!< From one element of a row to the next.
  index_t across[max_rank];  //!< From row to row, for each axis of the `row_nest`.
};

//! `rows` rows of `length` elements. Task `t` runs the rows `t`, `t + tasks`, ... in turn. A task has several
//! rows only if a gradient is summed over rows. It sums them into its own row of scratch.
struct row_nest {
  index_t length;
  index_t rows;
  index_t tasks;
  int rank;          //!< The number of axes across the rows, at least 1. The first moves fastest.
  int short_length;  //!< Of the operands that are marked `short_rows`, or 0.
  index_t extents[max_rank];

  //! The offset of the row's first element in each array.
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
