//! The sweep for few dimensions, as in an N-body kernel. A thread keeps a few row points and their sums in
//! registers. The block stages a tile of columns in shared memory, and each thread loops over it.
#pragma once

#include <lossfold/detail/matrices/sweeps/block_list.hpp>
#include <lossfold/detail/matrices/sweeps/thread_rows.cuh>

namespace lossfold::detail {

//! Sweeps one split of one strip. Points are padded with zeros to `Dimension`. If that is 0, the kernel
//! function takes two points, and reads them from global memory.
template <int Dimension, class Task, class Columns>
LOSSFOLD_DEVICE void sweep_strip(const Task& task, const sweep_geometry& geometry, unsigned strip,
                                 unsigned split, Columns column_at,
                                 const partials<typename Task::state>& partial_states) {
  constexpr int rows = register_tile_of<Task, Dimension>.rows;
  [[maybe_unused]] constexpr int unrolled = register_tile_of<Task, Dimension>.columns;
  constexpr int run_length = tuning::matrices::run_length;
  constexpr int width = Dimension > 0 ? Dimension : 1;
  using padded_point = values<typename Task::number, width>;
  struct column_record {
    padded_point point;
    column_items_t<Task> items;
  };
  // A lane's columns are adjacent in the tile, so they load at constant offsets. One record of padding after
  // each lane's avoids bank conflicts.
  __shared__ banked<column_record> tile[tuning::block_threads + tuning::warp_threads];

  const auto& points = task.matrix.points;
  thread_rows<Task, rows> own(task, geometry, geometry.lane_bits, strip, split);
  [[maybe_unused]] padded_point row_points[rows];
  LOSSFOLD_UNROLL
  for (int r = 0; r < rows; ++r) row_points[r] = read_items<width>(points.rows, own.row(r), 0);
  [[maybe_unused]] const padded_point scales = points.template scales<width>();

  const int lanes = 1 << geometry.lane_bits;
  auto* const lane_tile = tile + own.lane() * ((tuning::block_threads >> geometry.lane_bits) + 1);
  const index_t end = own.end_column();
  const auto fetch = [&](index_t first) {
    const index_t column = column_at(least(first + threadIdx.x, end - 1));
    return column_record{read_items<width>(points.columns, column, 0),
                         task.column_items(column, own.group())};
  };
  // With one block on an SM, no other block hides the latency of loads, so it prefetches the next tile.
  constexpr bool ahead = register_tile_of<Task, Dimension>.min_blocks == 1;
  column_record record{};
  if (ahead && own.first_column() < end) record = fetch(own.first_column());
  for (index_t first = own.first_column(); first < end; first += tuning::block_threads) {
    if (!ahead) record = fetch(first);
    __syncthreads();
    lane_tile[threadIdx.x >> geometry.lane_bits].store(record);
    __syncthreads();
    if (ahead) record = fetch(first + tuning::block_threads);

    const auto count = static_cast<int>(least(end - first, tuning::block_threads));
    int j = own.lane();
    const auto* next = lane_tile;
    for (int left = own.empty() ? 0 : (count - j + lanes - 1) >> geometry.lane_bits; left > 0;
         left -= run_length) {
#pragma unroll unrolled
      for (int i = left < run_length ? left : run_length; i > 0; --i, j += lanes, ++next) {
        const column_record column = next->load();
        if constexpr (Task::takes_points) {
          own.add([&](int r) { return task.matrix.pair(own.row(r), first + j); }, column.items, first + j);
        } else {
          own.add([&](int r) { return points.squared_distance(row_points[r], column.point, scales); },
                  column.items, first + j);
        }
      }
      own.end_run();
    }
  }
  own.finish(partial_states);
}

template <class Task, int Dimension>
__global__ void __launch_bounds__(tuning::block_threads, register_tile_of<Task, Dimension>.min_blocks)
    register_kernel(const __grid_constant__ Task task, const __grid_constant__ sweep_geometry geometry,
                    const partials<typename Task::state> partial_states) {
  if (geometry.gate.is_open())
    sweep_strip<Dimension>(task, geometry, blockIdx.x, blockIdx.y, every_column{}, partial_states);
}

//! Sweeps listed blocks, for a task with one group in up to 3 dimensions. The rows of block `blockIdx.x` are
//! divided evenly along `blockIdx.y`, and each row gets as many lanes as there are threads for.
template <class Task>
__global__ void __launch_bounds__(tuning::block_threads, register_tile_of<Task, 3>.min_blocks)
    listed_kernel(const __grid_constant__ Task task, const listed_block* blocks) {
  const listed_block block = blocks[blockIdx.x];
  const auto parts = static_cast<unsigned>(ceil_div(block.rows, tuning::matrices::listed_rows));
  if (blockIdx.y >= parts) return;
  const unsigned first = block.rows * blockIdx.y / parts;
  const unsigned end = block.rows * (blockIdx.y + 1) / parts;
  sweep_geometry geometry{5, 1, 1, 1, block.columns, {}, index_t{block.first_row} + first};
  while ((tuning::block_threads >> geometry.lane_bits) * register_tile_of<Task, 3>.rows <
         static_cast<int>(end - first))
    --geometry.lane_bits;
  sweep_strip<3>(restricted_to(task, block, index_t{block.first_row} + end), geometry, 0, 0, block.list, {});
}

}  // namespace lossfold::detail
