//! The sizes and types that the launcher and the GPU kernels for tensor cores share.
#pragma once

#include <lossfold/detail/device/tuning.hpp>

namespace lossfold::detail {

//! A quad is the four adjacent lanes that share a row or a column of an `mma.sync` fragment.
inline constexpr int quad_bits = 2;
inline constexpr int quad_lanes = 1 << quad_bits;

//! A tile has `tile_patches` patches, and a patch has the columns of two fragments. A thread has `patch_size`
//! rows and `patch_size` columns of each patch.
inline constexpr int fragment_columns = 8;
inline constexpr int patch_size = 4;
inline constexpr int patch_columns = patch_size * quad_lanes;
inline constexpr int tile_patches = 4;
inline constexpr int tensor_tile_columns = tile_patches * patch_columns;
static_assert(tensor_tile_columns * quad_lanes == tuning::block_threads, "a quad stages each column");

//! A step is the coordinates that one `mma.sync` takes. Their number, and their size in a packed point.
inline constexpr int step_axes = 16;
inline constexpr int step_bytes = 64;

template <class Points, int Dimension>
class exact_distances;
template <class Points, int Steps, int TilesPerChunk = 0>
class expanded_distances;

struct point_scale {
  float factor;  //!< A power of two that brings a typical coordinate near 32.
  float by_dot;  //!< Turns the dot product of two packed points into its term of the squared distance.
  float floor;   //!< A smaller squared distance may have lost digits to underflow in fp16.
  //! An error in the squared distance that hardly changes the kernel function's value.
  float harmless_error;
  float nearest_sample = 0;  //!< In a product, the least squared distance among the sampled pairs.
};

struct packed_points {
  void* items;  //!< `split_items`, indexed by step, point and lane.
  //! The squared norms of the centred points. NaN if a point overflows, so that none of its pairs is trusted.
  float* norms;
  int count;
};

struct packed_sets {
  packed_points rows;
  packed_points columns;
  float* least_trusted;  //!< For each row, the least squared distance that is trusted.
  float* error_ratios;   //!< For each row, its `expansion_error::ratio`.
  int steps;
  int chunk_steps;  //!< The steps that tensor cores sum in one accumulator.
  float* centre;
  point_scale* scale;
};

}  // namespace lossfold::detail
