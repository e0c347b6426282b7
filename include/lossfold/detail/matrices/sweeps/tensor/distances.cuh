//! The ways in which `tensor_kernel` finds a patch of squared distances. Each has:
//! - `column_type` and `read_column`: what is staged of a column's point;
//! - `enter(tile)`, which the whole block calls, and which holds a barrier;
//! - `measure(number, columns)`, which the whole warp calls for each patch in turn;
//! - `mend`, which the whole warp may then call to replace the distances that are in doubt.
#pragma once

#include <lossfold/detail/device/copy.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/packing.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/tile.cuh>

namespace lossfold::detail {

//! From differences, for points that are padded with zeros to `Dimension`.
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
    for (int r = 0; r < patch_side; ++r) rows_[r] = read_items<Dimension>(points.rows, own.row(r), 0);
  }

  [[nodiscard]] LOSSFOLD_DEVICE column_type read_column(index_t column) const {
    return read_items<Dimension>(points_.columns, column, 0);
  }

  static LOSSFOLD_DEVICE void enter(const column_tile& /*tile*/) { __syncthreads(); }

  [[nodiscard]] LOSSFOLD_DEVICE patch measure(int /*number*/,
                                              const values<column_type, patch_side>& columns) const {
    patch distances;
    LOSSFOLD_UNROLL
    for (int i = 0; i < patch_side * patch_side; ++i)
      distances[i / patch_side][i % patch_side] =
          Points::squared_distance(rows_[i / patch_side], columns[i % patch_side], scales_);
    return distances;
  }

  static LOSSFOLD_DEVICE void mend(const column_tile& /*tile*/, int /*number*/,
                                   const values<column_type, patch_side>& /*columns*/, patch& /*distances*/) {
  }

 private:
  const Points& points_;
  column_type scales_;
  column_type rows_[patch_side];
};

//! As `|x|² + |y|² - 2 x·y`, which is in doubt for close pairs. Coordinates come in chunks of `Steps` steps,
//! and each chunk of the rows is read once for `TilesPerChunk` tiles. If that is 0, one chunk has them all:
//! the rows stay in registers, and a patch's products are taken just before their use.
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
    for (int r = 0; r < patch_side; ++r) {
      norms_[r] = packed.rows.norms[own.row(r)];
      least_trusted_[r] = packed.least_trusted[own.row(r)];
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
      // Registers cannot be indexed, so they move up.
      LOSSFOLD_UNROLL
      for (int i = tile_patches; i < tiles * tile_patches; ++i) dots_[i - tile_patches] = dots_[i];
      __syncthreads();
    }
  }

  [[nodiscard]] LOSSFOLD_DEVICE patch measure(int number,
                                              const values<float, patch_side>& column_norms) const {
    patch distances = is_one_chunk ? multiply(rows_, number) : dots_[number];
    LOSSFOLD_UNROLL
    for (int i = 0; i < patch_side * patch_side; ++i) {
      const int r = i / patch_side;
      float& distance = distances[r][i % patch_side];
      distance = fmaf(by_dot_, distance, norms_[r] + column_norms[i % patch_side]);
    }
    return distances;
  }

  //! Whether column `c` is far enough from all the thread's rows. NaN is not trusted.
  [[nodiscard]] LOSSFOLD_DEVICE bool trusts_column(const patch& distances, int c) const {
    bool are_trusted = true;
    LOSSFOLD_UNROLL
    for (int r = 0; r < patch_side; ++r) are_trusted &= distances[r][c] >= least_trusted_[r];
    return are_trusted;
  }

  LOSSFOLD_DEVICE void mend(const column_tile& tile, int number,
                            const values<float, patch_side>& column_norms, patch& distances) const {
    bool are_trusted = true;
    LOSSFOLD_UNROLL
    for (int c = 0; c < patch_side; ++c) are_trusted &= trusts_column(distances, c);
    if (!are_trusted) take_differences(tile, number, column_norms, distances);
    __syncwarp();
  }

 private:
  using row_chunk = values<values<split_items, patch_side>, Steps>;

  LOSSFOLD_DEVICE void fetch_rows(int first_step) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < Steps * patch_side; ++i) {
      const int row = ::min(first_row_ + i % patch_side, packed_.rows.count - 1);
      rows_[i / patch_side][i % patch_side] = *packed_at(packed_.rows, first_step + i / patch_side, row,
                                                         static_cast<int>(threadIdx.x) % quad_lanes);
    }
  }

  LOSSFOLD_DEVICE void fetch_columns(const column_tile& tile, int first_step) {
    const int thread = static_cast<int>(threadIdx.x);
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

  //! Turns to the chunk that was fetched last, and starts on the one given.
  LOSSFOLD_DEVICE void take_columns(const column_tile& next_tile, int next_step) {
    wait_for_copies();
    __syncthreads();
    buffer_ ^= 1;
    fetch_columns(next_tile, next_step);
  }

  //! The small products come first, as each addition after a large one loses up to a last place of that.
  [[nodiscard]] LOSSFOLD_DEVICE patch multiply(const row_chunk& rows, int number) const {
    patch dots;
    LOSSFOLD_UNROLL
    for (int half = 0; half < 2; ++half) {
      split_items columns[Steps];
      LOSSFOLD_UNROLL
      for (int step = 0; step < Steps; ++step)
        columns[step] = shared_[buffer_][step][fragment_slot(number, half)];
      LOSSFOLD_UNROLL
      for (int r = 0; r < patch_side; r += 2) {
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
      fetch_rows(next);  // Before the barrier, or the compiler puts it off until the products are done.
      take_columns(next == 0 ? first.next(tiles) : first, next);
      LOSSFOLD_UNROLL
      for (int number = 0; number < tiles * tile_patches; ++number) {
        const patch dots = multiply(rows, number);
        LOSSFOLD_UNROLL
        for (int r = 0; r < patch_side; ++r) dots_[number][r] = dots_[number][r] + dots[r];
      }
    }
  }

  //! A closer look than `trusts_column` has time for.
  [[nodiscard]] LOSSFOLD_DEVICE bool is_trusted(float distance, int r,
                                                [[maybe_unused]] float column_norm) const {
    float least = least_trusted_[r];
    if constexpr (Steps == 1) {
      constexpr float share = tuning::pairwise::least_trusted_pair_share;
      // Not from the norms' sum, which would then be kept in registers for every patch.
      least = fminf(least, share * norms_[r] + share * column_norm + packed_.scale->floor);
    }
    return distance >= least;
  }

  //! For the thread's pairs in doubt. Past the matrix's edge any distance will do.
  LOSSFOLD_DEVICE void take_differences(const column_tile& tile, int number,
                                        const values<float, patch_side>& column_norms,
                                        patch& distances) const {
    unsigned pairs = 0;
    LOSSFOLD_UNROLL
    for (int i = 0; i < patch_side * patch_side; ++i) {
      const int r = i / patch_side;
      const int c = i % patch_side;
      if (!is_trusted(distances[r][c], r, column_norms[c])) pairs |= 1U << i;
    }
#pragma unroll 1
    for (; pairs != 0; pairs &= pairs - 1) {
      const int pair = __ffs(static_cast<int>(pairs)) - 1;
      const int row = first_row_ + pair / patch_side;
      const int c = pair % patch_side;
      const float exact = row < packed_.rows.count && tile.has(number, c)
                              ? points_.squared_distance(row, tile.first + patch_column(number, c))
                              : 1;
      LOSSFOLD_UNROLL
      for (int i = 0; i < patch_side * patch_side; ++i) {
        if (i == pair) distances[i / patch_side][i % patch_side] = exact;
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
  float norms_[patch_side];
  float least_trusted_[patch_side];
  row_chunk rows_;
  values<patch, tiles * tile_patches> dots_;
};

}  // namespace lossfold::detail
