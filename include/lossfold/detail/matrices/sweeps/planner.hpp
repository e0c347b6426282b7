//! Divides a sweep over a kernel matrix among thread blocks. This is plain host code, which needs no GPU.
#pragma once

#include <algorithm>
#include <limits>

#include <lossfold/detail/device/tuning.hpp>
#include <lossfold/detail/matrices/sweeps/geometry.hpp>
#include <lossfold/error.hpp>

namespace lossfold::detail {

struct sweep_size {
  index_t rows;
  index_t columns;
  index_t groups;
  int fewest_splits = 1;  //!< Unless there are too few columns, or too little workspace.
};

inline index_t block_rows(int thread_rows, int lane_bits) {
  return index_t{tuning::block_threads >> lane_bits} * thread_rows;
}

//! The fewest threads for each row, up to a warp, at which padding the rows to whole blocks wastes little.
inline int choose_lane_bits(index_t rows, int thread_rows) {
  constexpr int warp_bits = 5;
  const auto padded = [&](int bits) {
    return ceil_div(rows, block_rows(thread_rows, bits)) * block_rows(thread_rows, bits);
  };
  int bits = 0;
  while (padded(bits) - padded(warp_bits) > padded(warp_bits) / 8) ++bits;
  return bits;
}

//! Whether a call repays preparing tensor cores. If `is_wide`, they would take the right-hand sides too.
inline bool is_worth_tensor_cores(index_t rows, index_t columns, index_t dimension, bool is_wide) {
  using namespace tuning::matrices;
  const bool expands = dimension >= fewest_expanded_dimensions;
  const auto pair_work = static_cast<double>(dimension + (is_wide ? shared_sides<float> : 0));
  const auto point_bytes = static_cast<double>(expands ? ceil_div(dimension, 32) * 32 * sizeof(float) : 0);
  return (expands || is_wide) && std::min(rows, columns) >= fewest_tensor_points &&
         std::max(rows, columns) <= most_tensor_points &&
         pair_work * static_cast<double>(rows) * static_cast<double>(columns) >= least_tensor_work &&
         point_bytes * static_cast<double>(rows + columns) <= most_packed_bytes;
}

//! Splits the columns so that the last wave of blocks is as full as the others. Rows and groups are not 0.
inline sweep_geometry plan_sweep(const sweep_size& size, int thread_rows, int lane_bits, int state_bytes,
                                 int resident_blocks) {
  using namespace tuning::matrices;
  const index_t row_tiles = ceil_div(size.rows, block_rows(thread_rows, lane_bits));
  const index_t strips = row_tiles * size.groups;
  if (strips > std::numeric_limits<int>::max()) {
    reject(size.rows, " rows with ", size.groups, " groups of outputs are too many for one call");
  }
  const index_t overhead = index_t{block_overhead_columns} << lane_bits;
  const auto cost = [&](index_t splits) {
    return static_cast<double>(ceil_div(strips * splits, resident_blocks)) *
           static_cast<double>(ceil_div(size.columns, splits) + overhead);
  };
  const index_t most_splits = std::min(ceil_div(size.columns, overhead),
                                       most_partial_bytes / (size.rows * size.groups * state_bytes));
  index_t best = std::max<index_t>(1, std::min<index_t>(size.fewest_splits, most_splits));
  const index_t fewest_waves = 1 + (best - 1) * strips / resident_blocks;
  for (index_t waves = fewest_waves; waves < fewest_waves + most_waves; ++waves) {
    const index_t splits = std::min(waves * resident_blocks / strips, most_splits);
    if (splits > best && cost(splits) < cost(best)) best = splits;
  }
  return {lane_bits, static_cast<int>(row_tiles), static_cast<int>(strips), static_cast<int>(best),
          ceil_div(size.columns, best)};
}

}  // namespace lossfold::detail
