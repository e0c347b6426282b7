//! What the launcher tells the predictor kernel, and what it knows of a pass's types.
#pragma once

#include <lossfold/detail/core/fit_passes.hpp>

namespace lossfold::detail {

//! Columns are handled in quads, and the Hessian in squares of them.
inline constexpr int quad_size = 4;

//! What neighbouring threads copy of the matrix.
enum class copy_order : unsigned char { quads, along_rows, along_columns };

struct predictor_geometry {
  predictor_arrays arrays;
  int quads;     //!< Of a row, the last perhaps padded with zeros.
  int pitch;     //!< Between the rows in shared memory, in quads; 0 if rows are too long to hold.
  int row_bits;  //!< A tile has two to this power rows.
  copy_order order;

  //! The coefficients, the tile, and one that the Hessian reads, and ignores, past a row of an odd number.
  [[nodiscard]] LOSSFOLD_HD int staged_quads() const { return quads + (pitch << row_bits) + 1; }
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
