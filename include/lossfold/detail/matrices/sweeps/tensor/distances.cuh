//! The two ways in which `tensor_kernel` finds a patch of squared distances. A `Distances` type has:
//! - `column_type` and `read_column`: what is staged in shared memory for a column's point;
//! - `enter(tile)`, which the whole block calls at the start of a tile, and which includes a barrier;
//! - `measure(number, columns)`, which the whole warp calls for each patch in turn;
//! - `recompute_close_pairs`, which the whole warp may then call to replace the untrusted distances.
#pragma once

#include <lossfold/detail/device/copy.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/packing.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/tile.cuh>

namespace lossfold::detail {

//! Distances from the coordinates' differences, without tensor cores. Points are zero-padded to `Dimension`.
template <class Points, int Dimension>
class exact_distances {
 public:
  using column_type = values<float, Dimension>;
  struct storage {};
  static constexpr bool fills_registers = Dimension > 3;

  template <class Rows>
  LOSSFOLD_DEVICE exact_distances(const Points& points, const packed_sets& /*packed*/, const Rows& own,
                                  const column_tile& /*first*/, storage& /*shared*/)
      : points_(points), scales_(points.template scales<Dimension>()) {
    LOSSFOLD_UNROLL
    for (int r = 0; r < patch_size; ++r) rows_[r] = read_items<Dimension>(points.rows, own.row(r), 0);
  }

  [[nodiscard]] LOSSFOLD_DEVICE column_type read_column(index_t column) const {
    return read_items<Dimension>(points_.columns, column, 0);
  }

  static LOSSFOLD_DEVICE void enter(const column_tile& /*tile*/) { __syncthreads(); }

  [[nodiscard]] LOSSFOLD_DEVICE patch measure(int /*number*/,
                                              const values<column_type, patch_size>& columns) const {
    patch distances;
    LOSSFOLD_UNROLL
    for (int i = 0; i < patch_size * patch_size; ++i)
      distances[i / patch_size][i % patch_size] =
          Points::squared_distance(rows_[i / patch_size], columns[i % patch_size], scales_);
    return distances;
  }

  static LOSSFOLD_DEVICE void recompute_close_pairs(const column_tile& /*tile*/, int /*number*/,
                                                    const values<column_type, patch_size>& /*columns*/,
                                                    patch& /*distances*/) {}

 private:
  const Points& points_;
  column_type scales_;
  column_type rows_[patch_size];
};

//! Distances as `|x|² + |y|² - 2 x·y`, with the dot products on tensor cores. Coordinates come in chunks of
//! `Steps` steps, and each chunk of the rows is loaded once for `TilesPerChunk` tiles. If that is 0, one
//! chunk has all the coordinates: the rows stay in registers, and each patch is multiplied as it is needed.
template <class Points, int Steps, int TilesPerChunk>
class expanded_distances {
  static constexpr bool is_one_chunk = TilesPerChunk == 0;
  static constexpr int tiles = is_one_chunk ? 1 : TilesPerChunk;

 public:
  using column_type = float;
  using storage = split_items[2][Steps][tiles * tuning::block_threads];
  static constexpr bool fills_registers = !is_one_chunk;

  template <class Rows>
  LOSSFOLD_DEVICE expanded_distances(const Points& points, const packed_sets& packed, const Rows& own,
                                     const column_tile& first, storage& shared)
      : points_(points),
        packed_(packed),
        shared_(shared),
        first_row_(static_cast<int>(own.first_row())),
        by_dot_(packed.scale->by_dot) {
    LOSSFOLD_UNROLL
    for (int r = 0; r < patch_size; ++r) {
      norms_[r] = packed.rows.norms[own.row(r)];
      least_trusted_[r] = least_trusted_after_sampling(*packed.scale, packed.least_trusted[own.row(r)]);
    }
    fetch_rows(0);
    fetch_columns(first, 0);
  }

  [[nodiscard]] LOSSFOLD_DEVICE float read_column(index_t column) const {
    return packed_.columns.norms[column];
  }

  LOSSFOLD_DEVICE void enter(const column_tile& tile) {
    if constexpr (is_one_chunk) {
      take_columns(tile.next(), 0);
    } else if (tiles == 1 || tile.first >= multiplied_end_) {
      multiply_tiles(tile);
    } else {
      // Registers cannot be indexed at run time, so the next tile's products move to the front.
      LOSSFOLD_UNROLL
      for (int i = tile_patches; i < tiles * tile_patches; ++i) dots_[i - tile_patches] = dots_[i];
      __syncthreads();
    }
  }

  [[nodiscard]] LOSSFOLD_DEVICE patch measure(int number,
                                              const values<float, patch_size>& column_norms) const {
    patch distances = is_one_chunk ? multiply(rows_, number) : dots_[number];
    LOSSFOLD_UNROLL
    for (int i = 0; i < patch_size * patch_size; ++i) {
      const int r = i / patch_size;
      float& distance = distances[r][i % patch_size];
      distance = fmaf(by_dot_, distance, norms_[r] + column_norms[i % patch_size]);
    }
    return distances;
  }

  //! Whether column `c` is far enough from all the thread's rows. NaN is not trusted.
  [[nodiscard]] LOSSFOLD_DEVICE bool trusts_column(const patch& distances, int c) const {
    bool are_trusted = true;
    LOSSFOLD_UNROLL
    for (int r = 0; r < patch_size; ++r) are_trusted &= distances[r][c] >= least_trusted_[r];
    return are_trusted;
  }

  LOSSFOLD_DEVICE void recompute_close_pairs(const column_tile& tile, int number,
                                             const values<float, patch_size>& column_norms,
                                             patch& distances) const {
    bool are_trusted = true;
    LOSSFOLD_UNROLL
    for (int c = 0; c < patch_size; ++c) are_trusted &= trusts_column(distances, c);
    if (!are_trusted) take_differences(tile, number, column_norms, distances);
    __syncwarp();
  }

 private:
  using row_chunk = values<values<split_items, patch_size>, Steps>;

  LOSSFOLD_DEVICE void fetch_rows(int first_step) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < Steps * patch_size; ++i) {
      const int row = ::min(first_row_ + i % patch_size, packed_.rows.count - 1);
      rows_[i / patch_size][i % patch_size] =
          *packed_at(packed_.rows, first_step + i / patch_size, row, quad_lane());
    }
  }

  LOSSFOLD_DEVICE void fetch_columns(const column_tile& tile, int first_step) {
    const int thread = thread_index();
    if (tile.first >= tile.end) return;
    LOSSFOLD_UNROLL
    for (int i = 0; i < Steps * tiles; ++i) {
      const int step = i / tiles;
      const int slot = i % tiles * tuning::block_threads + thread;
      start_copy(
          &shared_[buffer_ ^ 1][step][slot],
          packed_at(packed_.columns, first_step + step, tile.column(slot / quad_lanes), thread % quad_lanes));
    }
  }

  //! Waits for the chunk that is being fetched, makes it current, and starts to fetch the given one.
  LOSSFOLD_DEVICE void take_columns(const column_tile& next_tile, int next_step) {
    wait_for_copies();
    __syncthreads();
    buffer_ ^= 1;
    fetch_columns(next_tile, next_step);
  }

  //! The small products come first, since each addition after a large one can lose an ulp of the large one.
  [[nodiscard]] LOSSFOLD_DEVICE patch multiply(const row_chunk& rows, int number) const {
    patch dots;
    LOSSFOLD_UNROLL
    for (int half = 0; half < 2; ++half) {
      split_items columns[Steps];
      LOSSFOLD_UNROLL
      for (int step = 0; step < Steps; ++step)
        columns[step] = shared_[buffer_][step][fragment_slot(number, half)];
      LOSSFOLD_UNROLL
      for (int r = 0; r < patch_size; r += 2) {
        mma_sums sums{};
        LOSSFOLD_UNROLL
        for (int step = 0; step < Steps; ++step)
          add_small_products<half_pairs>(sums, rows[step][r], rows[step][r + 1], columns[step]);
        LOSSFOLD_UNROLL
        for (int step = 0; step < Steps; ++step)
          half_pairs::multiply_add(sums, rows[step][r].high, rows[step][r + 1].high, columns[step].high);
        LOSSFOLD_UNROLL
        for (int i = 0; i < 4; ++i) dots[r + i / 2][2 * half + i % 2] = sums.items[i / 2][i % 2];
      }
    }
    return dots;
  }

  LOSSFOLD_DEVICE void multiply_tiles(const column_tile& first) {
    multiplied_end_ = first.next(tiles).first;
    dots_ = {};
#pragma unroll 1
    for (int step = 0; step < packed_.steps; step += Steps) {
      const int next = step + Steps < packed_.steps ? step + Steps : 0;
      const row_chunk rows = rows_;
      fetch_rows(next);  // Before the barrier, or the compiler delays the loads until after the products.
      take_columns(next == 0 ? first.next(tiles) : first, next);
      LOSSFOLD_UNROLL
      for (int number = 0; number < tiles * tile_patches; ++number) {
        const patch dots = multiply(rows, number);
        LOSSFOLD_UNROLL
        for (int r = 0; r < patch_size; ++r) dots_[number][r] = dots_[number][r] + dots[r];
      }
    }
  }

  //! A less strict test than that of `trusts_column`, which is too costly for every pair.
  [[nodiscard]] LOSSFOLD_DEVICE bool is_trusted(float distance, int r,
                                                [[maybe_unused]] float column_norm) const {
    float least = least_trusted_[r];
    if constexpr (Steps == 1) {
      constexpr float fraction = tuning::matrices::least_trusted_pair_fraction;
      // Written without the sum of the norms, which would then stay in registers for every patch.
      const float of_pair = fraction * norms_[r] + fraction * column_norm + packed_.scale->floor;
      least = fminf(least, least_trusted_after_sampling(*packed_.scale, of_pair));
    }
    return distance >= least;
  }

  //! Recomputes the thread's close pairs from their differences. Outside the matrix, any distance will do.
  LOSSFOLD_DEVICE void take_differences(const column_tile& tile, int number,
                                        const values<float, patch_size>& column_norms,
                                        patch& distances) const {
    unsigned pairs = 0;
    LOSSFOLD_UNROLL
    for (int i = 0; i < patch_size * patch_size; ++i) {
      const int r = i / patch_size;
      const int c = i % patch_size;
      if (!is_trusted(distances[r][c], r, column_norms[c])) pairs |= 1U << i;
    }
#pragma unroll 1
    for (; pairs != 0; pairs &= pairs - 1) {
      const int pair = __ffs(static_cast<int>(pairs)) - 1;
      const int row = first_row_ + pair / patch_size;
      const int c = pair % patch_size;
      const float exact = row < packed_.rows.count && tile.has(number, c)
                              ? points_.squared_distance(row, tile.first + patch_column(number, c))
                              : 1;
      LOSSFOLD_UNROLL
      for (int i = 0; i < patch_size * patch_size; ++i) {
        if (i == pair) distances[i / patch_size][i % patch_size] = exact;
      }
    }
  }

  const Points& points_;
  const packed_sets& packed_;
  storage& shared_;
  int first_row_;
  float by_dot_;
  int buffer_ = 0;
  int multiplied_end_ = 0;
  float norms_[patch_size];
  float least_trusted_[patch_size];
  row_chunk rows_;
  values<patch, tiles * tile_patches> dots_;
};

}  // namespace lossfold::detail
