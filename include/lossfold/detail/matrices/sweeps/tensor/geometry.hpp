//! What the launcher and the kernels that use tensor cores agree on.
#pragma once

#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail {

//! The four adjacent lanes that share a row or a column of a fragment.
inline constexpr int quad_bits = 2;
inline constexpr int quad_lanes = 1 << quad_bits;

//! A tile's columns come in fragments, and those in patches. Of each patch a thread has `patch_side` rows and
//! as many columns.
inline constexpr int fragment_columns = 8;
inline constexpr int patch_side = 4;
inline constexpr int patch_columns = patch_side * quad_lanes;
inline constexpr int tile_patches = 4;
inline constexpr int tensor_tile_columns = tile_patches * patch_columns;
static_assert(tensor_tile_columns * quad_lanes == tuning::block_threads, "a quad stages each column");

//! The coordinates that one product on tensor cores takes, and their size when packed.
inline constexpr int step_axes = 16;
inline constexpr int step_bytes = 64;

template <class Points, int Dimension>
class exact_distances;
template <class Points, int Steps, int TilesPerChunk = 0>
class expanded_distances;

struct point_scale {
  float factor;  //!< A power of two that brings a typical coordinate near 32.
  float by_dot;  //!< From the product of two packed points to its term in their squared distance.
  float floor;   //!< A smaller squared distance may have lost digits to half's underflow.
  float leeway;  //!< An error in any squared distance that hardly moves the kernel's value.
};

struct packed_points {
  void* items;  //!< By step, point and lane.
  //! Squared, from the centre. NaN if the point does not fit, so that none of its pairs is trusted.
  float* norms;
  int count;
};

struct packed_sets {
  packed_points rows;
  packed_points columns;
  float* least_trusted;  //!< For each row.
  float* error_shares;   //!< For each row, its `expansion_error::share`.
  int steps;
  int chunk_steps;  //!< Those whose products tensor cores add up in one go.
  float* centre;
  point_scale* scale;
};

}  // namespace lossfold::detail
