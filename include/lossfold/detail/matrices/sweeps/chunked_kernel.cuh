//! The sweep for any dimension, tiled like a matrix product. A thread accumulates a tile of squared distances
//! in registers, while both sets of points pass through shared memory a chunk of coordinates at a time. It
//! then applies the task to its tile.
#pragma once

#include <lossfold/detail/matrices/sweeps/thread_rows.cuh>

namespace lossfold::detail {

//! One chunk of coordinates in shared memory. Each of `chunk_size` owners, a row or a column of threads, has
//! `Count` points. They are adjacent, so that vectorized loads read one coordinate of them all.
template <class T, int Count>
class point_chunk {
  static constexpr int slots =
      Count * sizeof(T) < tuning::packet_bytes ? Count : tuning::packet_bytes / sizeof(T);
  struct alignas(slots * sizeof(T)) packet_of_points {
    T items[slots];
  };

 public:
  //! One coordinate of the points `first`, `first + step`, ..., with zero for those from `end` on.
  static LOSSFOLD_DEVICE values<T, Count> fetch(const matrix_ref<const T>& points, index_t first, int step,
                                                index_t end, index_t axis) {
    const auto reach =
        static_cast<int>(axis < points.columns && first < end ? least(end - first, Count * step) : 0);
    const T* source = points.data + first * points.row_stride + axis * points.column_stride;
    values<T, Count> items;
    LOSSFOLD_UNROLL
    for (int i = 0; i < Count; ++i, source += step * points.row_stride) {
      items[i] = i * step < reach ? __ldg(source) : 0;
    }
    return items;
  }

  LOSSFOLD_DEVICE void store(int axis, int owner, const values<T, Count>& items) {
    LOSSFOLD_UNROLL
    for (int p = 0; p < Count / slots; ++p) {
      packet_of_points packet;
      LOSSFOLD_UNROLL
      for (int i = 0; i < slots; ++i) packet.items[i] = items[p * slots + i];
      packets_[p][axis][owner] = packet;
    }
  }

  [[nodiscard]] LOSSFOLD_DEVICE values<T, Count> load(int axis, int owner) const {
    values<T, Count> items;
    LOSSFOLD_UNROLL
    for (int p = 0; p < Count / slots; ++p) {
      const packet_of_points packet = packets_[p][axis][owner];
      LOSSFOLD_UNROLL
      for (int i = 0; i < slots; ++i) items[p * slots + i] = packet.items[i];
    }
    return items;
  }

 private:
  // The packet of padding avoids bank conflicts between one owner's coordinates.
  packet_of_points packets_[Count / slots][chunk_size][chunk_size + 1];
};

template <class Task>
__global__ void __launch_bounds__(tuning::block_threads, chunked_tile_of<Task>.min_blocks)
    chunked_kernel(const __grid_constant__ Task task, const __grid_constant__ sweep_geometry geometry,
                   const partials<typename Task::state> partial_states) {
  using number = typename Task::number;
  constexpr int rows = chunked_tile_of<Task>.rows;
  constexpr int columns = chunked_tile_of<Task>.columns;
  constexpr bool is_scaled = decltype(task.matrix.points)::is_scaled;
  constexpr int tile_columns = columns * chunk_size;
  __shared__ point_chunk<number, rows> row_chunk;
  __shared__ point_chunk<number, columns> column_chunk;
  __shared__ banked<column_items_t<Task>> column_items[tile_columns];
  __shared__ number scales[chunk_size];

  if (!geometry.gate.is_open()) return;
  const auto& points = task.matrix.points;
  thread_rows<Task, rows> own(task, geometry, chunk_lane_bits);
  const int lane = own.lane();
  const int row_lane = thread_index() / chunk_size;
  const index_t end = own.end_column();
  int run = 0;
  for (index_t first = own.first_column(); first < end; first += tile_columns) {
    const auto count = static_cast<int>(least(end - first, tile_columns));
    number squared_distances[rows][columns] = {};
    for (index_t first_axis = 0; first_axis < points.dimension(); first_axis += chunk_size) {
      // Adjacent threads fetch adjacent coordinates, of the rows and the columns that `row_lane` owns.
      const auto xs = row_chunk.fetch(points.rows, own.first_row(), 1, task.matrix.rows(), first_axis + lane);
      const auto ys =
          column_chunk.fetch(points.columns, first + row_lane, chunk_size, end, first_axis + lane);
      __syncthreads();
      row_chunk.store(lane, row_lane, xs);
      column_chunk.store(lane, row_lane, ys);
      if (is_scaled && row_lane == 0) scales[lane] = points.scale(first_axis + lane);
      if (first_axis == 0 && thread_index() < count) {
        column_items[threadIdx.x].store(task.column_items(first + threadIdx.x, own.group()));
      }
      __syncthreads();

      const auto axes =
          static_cast<int>(own.empty() ? 0 : least(points.dimension() - first_axis, chunk_size));
#pragma unroll 4
      for (int axis = 0; axis < axes; ++axis) {
        const auto x = row_chunk.load(axis, row_lane);
        const auto y = column_chunk.load(axis, lane);
        const number scale = is_scaled ? scales[axis] : 1;
        LOSSFOLD_UNROLL
        for (int r = 0; r < rows; ++r) {
          LOSSFOLD_UNROLL
          for (int c = 0; c < columns; ++c) squared_distances[r][c] += points.square(x[r] - y[c], scale);
        }
      }
    }

    LOSSFOLD_UNROLL
    for (int c = 0; c < columns; ++c) {
      const int j = c * chunk_size + lane;
      if (j >= count || own.empty()) break;
      own.add([&](int r) { return squared_distances[r][c]; }, column_items[j].load(), first + j);
    }
    run = (run + columns) % tuning::matrices::run_length;
    if (run == 0) own.end_run();
  }
  own.end_run();
  own.finish(partial_states);
}

}  // namespace lossfold::detail
