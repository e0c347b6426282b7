//! The sweep on tensor cores, which take the distances, the right-hand sides or both.
#pragma once

#include <lossfold/detail/matrices/sweeps/tensor/distances.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/doubts.cuh>

namespace lossfold::detail {

template <class Task, class Distances>
__global__ void __launch_bounds__(tuning::block_threads, Distances::fills_registers ? 1 : 2)
    tensor_kernel(const __grid_constant__ Task task, const __grid_constant__ sweep_geometry geometry,
                  const partials<typename Task::state> shares, const __grid_constant__ packed_sets packed) {
  using sums_type = patch_sums<Task>;
  struct column_pair {
    values<typename Distances::column_type, 2> points;
    values<typename sums_type::column_type, 2> items;
  };
  // A tile is staged while slower warps still read the one before.
  __shared__ banked<column_pair> pairs[2][tensor_tile_columns / 2];
  __shared__ typename sums_type::storage weights[2];
  __shared__ typename Distances::storage coordinates;
  __shared__ typename doubts<Task>::storage queues;

  if (!geometry.gate.is_open()) return;
  // Blocks that run together take the splits of few strips, whose rows then stay in the L2 cache.
  const unsigned block = blockIdx.y * gridDim.x + blockIdx.x;
  thread_rows<Task, patch_side, sums_type> own(task, geometry, quad_bits, block / gridDim.y,
                                               block % gridDim.y);
  sums_type& sums = own.sums();
  column_tile tile{static_cast<int>(own.first_column()), static_cast<int>(own.end_column())};
  Distances distances(task.matrix.points, packed, own, tile, coordinates);
  doubts<Task> doubted(queues);

  const int thread = static_cast<int>(threadIdx.x);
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
    // Unrolled, a patch's kernel is evaluated while tensor cores multiply the next.
    LOSSFOLD_UNROLL
    for (int number = 0; number < tile_patches; ++number) {
      const column_pair left = pairs[buffer][patch_column(number, 0) / 2].load();
      const column_pair right = pairs[buffer][patch_column(number, 2) / 2].load();
      const values<typename Distances::column_type, patch_side> points{left.points[0], left.points[1],
                                                                       right.points[0], right.points[1]};
      patch entries = distances.measure(number, points);
      const patch_flags is_added = doubted.sift(distances, tile, number, points, entries);
      LOSSFOLD_UNROLL
      for (int i = 0; i < patch_side * patch_side; ++i) {
        float& entry = entries[i / patch_side][i % patch_side];
        entry = task.entry(entry, own.group());
      }
      sums.add_patch(task, tile, number, entries, is_added,
                     {left.items[0], left.items[1], right.items[0], right.items[1]}, weights[buffer]);
    }
    sums.end_tile(task);
    doubted.end_tile(task, tile, own);
  }
  own.end_run();
  LOSSFOLD_UNROLL
  for (int r = 0; r < patch_side; ++r) {
    if (own.first_row() + r < task.matrix.rows() && sums.is_spoiled(r))
      atomicOr(&geometry.gate.verdict->is_spoiled, 1);
  }
  own.finish(shares);
}

}  // namespace lossfold::detail
