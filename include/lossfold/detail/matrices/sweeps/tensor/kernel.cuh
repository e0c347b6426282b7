//! The sweep on tensor cores, for floats. They compute the squared distances, multiply the entries by many
//! right-hand sides, or do both. A warp takes 32 rows, and for each patch of 16 columns it:
//! - finds the squared distances (distances.cuh);
//! - sets aside or recomputes the pairs that are too close for those to be accurate (close_pairs.cuh);
//! - evaluates the kernel function;
//! - adds the entries to its rows (sums.cuh).
#pragma once

#include <lossfold/detail/matrices/sweeps/tensor/close_pairs.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/distances.cuh>

namespace lossfold::detail {

template <class Task, class Distances>
__global__ void __launch_bounds__(tuning::block_threads, Distances::fills_registers ? 1 : 2)
    tensor_kernel(const __grid_constant__ Task task, const __grid_constant__ sweep_geometry geometry,
                  const partials<typename Task::state> partial_states,
                  const __grid_constant__ packed_sets packed) {
  using sums_type = patch_sums<Task>;
  struct column_pair {
    values<typename Distances::column_type, 2> points;
    values<typename sums_type::column_type, 2> items;
  };
  // Double-buffered, since a tile is staged while slower warps still read the previous one.
  __shared__ banked<column_pair> pairs[2][tensor_tile_columns / 2];
  __shared__ typename sums_type::storage weights[2];
  __shared__ typename Distances::storage coordinates;
  __shared__ typename close_pairs<Task>::storage queues;

  if (!geometry.gate.is_open()) return;
  // Concurrent blocks take the splits of only a few strips, whose row points then stay in the L2 cache.
  const unsigned block = blockIdx.y * gridDim.x + blockIdx.x;
  thread_rows<Task, patch_size, sums_type> own(task, geometry, quad_bits, block / gridDim.y,
                                               block % gridDim.y);
  sums_type& sums = own.sums();
  column_tile tile{static_cast<int>(own.first_column()), static_cast<int>(own.end_column())};
  Distances distances(task.matrix.points, packed, own, tile, coordinates);
  close_pairs<Task> close(queues);

  const int thread = thread_index();
  const bool stages_pair = thread < tensor_tile_columns / 2;
  column_pair fetched{};
  const auto fetch_pair = [&](const column_tile& next) {
    if (!stages_pair) return;
    LOSSFOLD_UNROLL
    for (int i = 0; i < 2; ++i) {
      fetched.points[i] = distances.read_column(next.column(2 * thread + i));
      fetched.items[i] = sums.read_column(task, own.group(), next.column(2 * thread + i));
    }
  };

  sums.fetch(task, own.group(), tile);
  fetch_pair(tile);
#pragma unroll 1
  for (int buffer = 0; tile.first < tile.end; tile = tile.next(), buffer ^= 1) {
    if (stages_pair) pairs[buffer][thread].store(fetched);
    sums.stage(weights[buffer]);
    sums.fetch(task, own.group(), tile.next());
    distances.enter(tile);
    fetch_pair(tile.next());  // After the barrier, so that no other warp waits for it.
    // Unrolling lets one patch's kernel function overlap with the next patch's products on tensor cores.
    LOSSFOLD_UNROLL
    for (int number = 0; number < tile_patches; ++number) {
      const column_pair left = pairs[buffer][patch_column(number, 0) / 2].load();
      const column_pair right = pairs[buffer][patch_column(number, 2) / 2].load();
      const values<typename Distances::column_type, patch_size> points{left.points[0], left.points[1],
                                                                       right.points[0], right.points[1]};
      patch entries = distances.measure(number, points);
      const patch_flags is_added = close.filter(distances, tile, number, points, entries);
      LOSSFOLD_UNROLL
      for (int i = 0; i < patch_size * patch_size; ++i) {
        float& entry = entries[i / patch_size][i % patch_size];
        entry = task.entry(entry, own.group());
      }
      sums.add_patch(task, tile, number, entries, is_added,
                     {left.items[0], left.items[1], right.items[0], right.items[1]}, weights[buffer]);
    }
    sums.end_tile(task);
    close.end_tile(task, tile, own);
  }
  own.end_run();
  LOSSFOLD_UNROLL
  for (int r = 0; r < patch_size; ++r) {
    if (own.first_row() + r < task.matrix.rows() && sums.has_non_finite_sum(r))
      atomicOr(&geometry.gate.status->has_non_finite_sum, 1);
  }
  own.finish(partial_states);
}

}  // namespace lossfold::detail
