//! Chooses how the CPU's tiles (host_tiles.hpp) lie on a pass's rows, from the shapes and strides alone.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>

#include <lossfold/detail/host/simd.hpp>
#include <lossfold/detail/rows/pass_data.hpp>

namespace lossfold::detail {

inline constexpr int row_span = 16;

//! The elements of a tile along a row, and the most of a tile across rows. A few fit in the L1 cache.
inline constexpr int row_block = 1024;
inline constexpr int most_in_tile = 2048;
inline constexpr int most_lanes = 128;

//! A lane sums its steps, and across rows also its tiles, one by one in the compute type. These limits bound
//! the rounding error.
inline constexpr int most_steps_across = 128;
inline constexpr index_t most_length_across = 4096;

//! States are combined within each chunk and then across chunks, so the order does not depend on the threads.
inline constexpr index_t host_row_chunk = 64 * index_t{row_block};

//! `size` rounded up to whole spans.
LOSSFOLD_IN_LOOP constexpr int padded_size(int size) { return (size + row_span - 1) & -row_span; }

//! The most rows of a batch whose tiles lie across rows, or 0 if tiles should lie along each row.
inline int rows_across(const row_pass_data& data) {
  constexpr int least_strided_lanes = 64;  // Several cache lines of each class.
  const index_t length = data.nest.length;
  const index_t neighbours = std::min(data.nest.extents[0], data.nest.tasks);
  if (length == 0 || length > most_length_across) return 0;
  bool is_strided = false;
  for (std::size_t i = 0; i < data.arrays.size(); ++i) {
    const row_strides& strides = data.strides[i];
    is_strided |= data.arrays[i].is_row && strides.across[0] != 0 &&
                  std::abs(strides.across[0]) < std::abs(strides.along);
  }
  const int fitting = std::min(most_in_tile / static_cast<int>(length), most_lanes) & -row_span;
  if (is_strided && neighbours >= row_span / 4) return std::max(fitting, least_strided_lanes);
  // Other rows must be transposed, which pays only if they are short, and waste few lanes.
  return length * row_span <= most_steps_across * std::min<index_t>(neighbours, row_span) ? fitting : 0;
}

}  // namespace lossfold::detail
