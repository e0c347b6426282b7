//! What the launcher tells the predictor kernel, and what it knows of a pass's types.
#pragma once

#include <lossfold/detail/device/tuning.hpp>
#include <lossfold/detail/linear/pass.hpp>

namespace lossfold::detail {

//! Columns are handled in quads, and the Hessian in squares of them.
inline constexpr int quad_size = 4;

//! How many squares, of `square_quads` a side, cover the triangle of a Hessian of `quads` a side.
LOSSFOLD_HD int hessian_squares(int quads, int square_quads) {
  const int across = (quads + square_quads - 1) / square_quads;
  return across * (across + 1) / 2;
}

//! The rows that a thread of the thin kernel takes at a time.
LOSSFOLD_HD constexpr int thin_rows(int number_bytes) {
  return tuning::thin_predictor_bytes / (quad_size * number_bytes);
}

//! What neighbouring threads copy of the matrix.
enum class copy_order : unsigned char { quads, along_rows, along_columns };

struct predictor_geometry {
  predictor_arrays arrays;
  int quads;     //!< Of a row, the last perhaps padded with zeros.
  int pitch;     //!< Between the rows in shared memory, in quads; 0 if rows are too long to hold.
  int row_bits;  //!< A tile has two to this power rows.
  copy_order order;
  int square_quads = 1;  //!< The side of a thread's square of the Hessian.

  //! The coefficients, the tile, and one that the Hessian reads, and ignores, past a row of an odd number.
  [[nodiscard]] LOSSFOLD_HD int staged_quads() const { return quads + (pitch << row_bits) + 1; }

  //! A block keeps its sums in slots: the gradient's, and then the Hessian's. They are in the order of the
  //! threads that add to them, so that those additions coalesce, and some slots stand for no derivative.
  [[nodiscard]] LOSSFOLD_HD int slots(int derivative_order) const {
    const int for_gradient = derivative_order > 0 ? quads * quad_size : 0;
    const int side = square_quads * quad_size;
    return for_gradient + (derivative_order > 1 ? hessian_squares(quads, square_quads) * side * side : 0);
  }
};

struct predictor_traits {
  int order;
  int number_bytes;
  int state_bytes;
  int matrix_bytes;
  bool reads_matrix;
};

template <class Linear>
inline constexpr predictor_traits predictor_traits_of{
    Linear::order, sizeof(typename Linear::pass::compute_type),
    sizeof(typename Linear::pass::sink_type::state), sizeof(typename Linear::matrix), Linear::reads_matrix};

}  // namespace lossfold::detail
