//! What the host and the predictor kernel tell each other.
#pragma once

#include <lossfold/detail/linear/pass.hpp>
#include <lossfold/detail/linear/tuning.hpp>

namespace lossfold::detail {

//! `staged`, `wide` and `thin` are `predictor_kernel` with each of its methods. `wide` is the staged method
//! with the larger squares of the Hessian.
enum class predictor_kernel_id { staged, wide, thin, finalize_coefficients, finalize_totals, count };

constexpr bool takes_shared_memory(predictor_kernel_id id) {
  return id == predictor_kernel_id::staged || id == predictor_kernel_id::wide;
}

//! All that the planner knows of a pass's types.
struct predictor_traits {
  int order;  //!< Of the derivatives by the coefficients.
  int number_bytes;
  int state_bytes;
  int matrix_bytes;
  bool reads_matrix;
  bool has_wide_kernel;
};

//! A quad is this many adjacent columns, which move as one packet.
inline constexpr int quad_size = 4;

//! How many squares of side `square_quads` cover the lower triangle of a Hessian of side `quads`.
LOSSFOLD_HD int hessian_squares(int quads, int square_quads) {
  const int across = (quads + square_quads - 1) / square_quads;
  return across * (across + 1) / 2;
}

//! The rows that a thread of the thin method takes at a time.
LOSSFOLD_HD constexpr int thin_rows(int number_bytes) {
  return tuning::thin_predictor_bytes / (quad_size * number_bytes);
}

//! What adjacent threads copy of the matrix: aligned quads of a row, elements of a row, or of a column.
enum class copy_order : unsigned char { quads, along_rows, along_columns };

struct predictor_geometry {
  predictor_arrays arrays;
  int quads;     //!< In a row. The last is padded with zeros.
  int pitch;     //!< Of the rows in shared memory, in quads; 0 if they are too long to be held there.
  int row_bits;  //!< A tile has `1 << row_bits` rows.
  copy_order order;
  int square_quads = 1;  //!< The side, in quads, of a thread's square of the Hessian.

  //! The quads in shared memory: the coefficients, the tile, and one more. The larger squares read and ignore
  //! that one if `quads` is odd.
  [[nodiscard]] LOSSFOLD_HD int staged_quads() const { return quads + (pitch << row_bits) + 1; }

  //! How many doubles of scratch a block keeps its sums in: the gradient's, and then the Hessian's. The slots
  //! are in the order of the threads that add to them, so that the additions coalesce. Some are padding.
  [[nodiscard]] LOSSFOLD_HD int slots(int derivative_order) const {
    const int for_gradient = derivative_order > 0 ? quads * quad_size : 0;
    const int side = square_quads * quad_size;
    return for_gradient + (derivative_order > 1 ? hessian_squares(quads, square_quads) * side * side : 0);
  }
};

}  // namespace lossfold::detail
