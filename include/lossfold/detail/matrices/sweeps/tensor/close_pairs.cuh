//! How `tensor_kernel` handles close pairs, whose expanded distances are not trusted. The whole warp calls:
//! - `filter` on each patch of distances. It returns which of the thread's columns are to be added now;
//! - `end_tile` after each tile. After the last tile, every column has been added.
#pragma once

#include <lossfold/detail/matrices/sweeps/tensor/sums.cuh>

namespace lossfold::detail {

//! A thread skips a column that is close to any of its rows, and puts it in the warp's queue. Recomputing it
//! at once would keep the whole block waiting for one thread's loads, whereas from the queue each lane takes
//! one column. The queue's order depends only on the input, so results are reproducible.
template <class Task>
class close_pairs {
  static constexpr int capacity = tuning::matrices::queued_columns;
  struct queue {
    int columns[capacity];
    unsigned char owners[capacity];  //!< The lane that queued each column.
  };

 public:
  using storage = queue[tuning::block_threads / tuning::warp_threads];

  explicit LOSSFOLD_DEVICE close_pairs(storage& shared) : shared_(shared) {}

  template <class Distances, class Columns>
  LOSSFOLD_DEVICE patch_flags filter(const Distances& source, const column_tile& tile, int number,
                                     const Columns& /*columns*/, patch& distances) {
    patch_flags is_added;
    LOSSFOLD_UNROLL
    for (int c = 0; c < patch_size; ++c) {
      const bool is_trusted = source.trusts_column(distances, c);
      if (!is_trusted) left_out_ |= 1U << (number * patch_size + c);
      is_added[c] = is_trusted && tile.has(number, c);
      // The kernel function runs even where its value is dropped, and must not see a negative distance.
      LOSSFOLD_UNROLL
      for (int r = 0; r < patch_size; ++r) distances[r][c] = fabsf(distances[r][c]);
    }
    return is_added;
  }

  template <class Rows>
  LOSSFOLD_DEVICE void end_tile(const Task& task, const column_tile& tile, Rows& own) {
    // All warps empty their queues after the same tiles, so that they seldom wait for each other.
    const bool is_due = tile.next().first >= tile.end ||
                        tile.next().first % tuning::matrices::queueing_columns < tensor_tile_columns;
    if (!__any_sync(~0U, left_out_ != 0 || is_due)) return;
    for (bool is_done = false; !is_done;) {
      enqueue_next(tile);
      is_done = __all_sync(~0U, left_out_ == 0);
      if (count_ > capacity - tuning::warp_threads || (is_done && is_due)) add_queued(task, own);
    }
  }

 private:
  static LOSSFOLD_DEVICE int lane() { return static_cast<int>(threadIdx.x % tuning::warp_threads); }
  [[nodiscard]] LOSSFOLD_DEVICE queue& own_queue() const {
    return shared_[threadIdx.x / tuning::warp_threads];
  }

  //! Each lane queues the first column that it left out, if that is in the matrix.
  LOSSFOLD_DEVICE void enqueue_next(const column_tile& tile) {
    const int bit = __ffs(static_cast<int>(left_out_)) - 1;
    const bool is_queued = left_out_ != 0 && tile.has(bit / patch_size, bit % patch_size);
    const unsigned lanes = __ballot_sync(~0U, is_queued);
    if (is_queued) {
      const int place = count_ + __popc(lanes & ((1U << lane()) - 1));
      own_queue().columns[place] = tile.first + patch_column(bit / patch_size, bit % patch_size);
      own_queue().owners[place] = static_cast<unsigned char>(lane());
    }
    count_ += __popc(lanes);
    left_out_ &= left_out_ - 1;
  }

  //! A bit for each lane whose `owner` is this lane. The whole warp must call it.
  static LOSSFOLD_DEVICE unsigned lanes_owned(int owner) {
    unsigned lanes = ~0U;
    LOSSFOLD_UNROLL
    for (int bit = 1; bit < tuning::warp_threads; bit *= 2) {
      const unsigned with_bit = __ballot_sync(~0U, (owner & bit) != 0);
      lanes &= (lane() & bit) != 0 ? with_bit : ~with_bit;
    }
    return lanes;
  }

  template <class Rows>
  LOSSFOLD_DEVICE void add_queued(const Task& task, Rows& own) {
    const queue& queued = own_queue();
    __syncwarp();
    own.end_run();
#pragma unroll 1
    for (int first = 0; first < count_; first += tuning::warp_threads) {
      const int batch = ::min(count_ - first, tuning::warp_threads);
      const int taken = first + ::min(lane(), batch - 1);
      const int first_row = __shfl_sync(~0U, static_cast<int>(own.first_row()), queued.owners[taken]);
      const auto items = task.column_items(queued.columns[taken], own.group());
      const auto distances = measure_exactly(task.matrix.points, first_row, queued.columns[taken]);
      // All owners add their first column at once, then their second, and so on.
      unsigned sources = lanes_owned(queued.owners[taken]) & ~0U >> (tuning::warp_threads - batch);
#pragma unroll 1
      for (; __any_sync(~0U, sources != 0); sources &= sources - 1) {
        const int source = ::max(__ffs(static_cast<int>(sources)) - 1, 0);
        const auto its_distances = shuffle_from(distances, source);
        const auto its_items = shuffle_from(items, source);
        if (sources != 0)
          own.add([&](int r) { return its_distances[r]; }, its_items, queued.columns[first + source]);
      }
      own.end_run();
    }
    __syncwarp();
    count_ = 0;
  }

  //! The exact squared distances from `column` to a thread's rows. One loop for all loads the column once.
  template <class Points>
  static LOSSFOLD_DEVICE values<float, patch_size> measure_exactly(const Points& points, int first_row,
                                                                   int column) {
    const int last_row = static_cast<int>(points.rows.rows) - 1;
    values<float, patch_size> sums{};
#pragma unroll 8
    for (int axis = 0; axis < static_cast<int>(points.dimension()); ++axis) {
      const float coordinate = points.columns(column, axis);
      const float scale = points.scale(axis);
      LOSSFOLD_UNROLL
      for (int r = 0; r < patch_size; ++r)
        sums[r] += Points::square(points.rows(::min(first_row + r, last_row), axis) - coordinate, scale);
    }
    return sums;
  }

  storage& shared_;
  unsigned left_out_ = 0;  //!< A bit for each of the thread's columns in this tile.
  int count_ = 0;
};

//! With many right-hand sides, tensor cores cannot skip a column, so close pairs are recomputed at once.
template <class Matrix>
class close_pairs<wide_product_task<Matrix>> {
 public:
  struct storage {};

  explicit LOSSFOLD_DEVICE close_pairs(storage& /*shared*/) {}

  template <class Distances, class Columns>
  static LOSSFOLD_DEVICE patch_flags filter(const Distances& source, const column_tile& tile, int number,
                                            const Columns& columns, patch& distances) {
    source.recompute_close_pairs(tile, number, columns, distances);
    return {true, true, true, true};
  }

  template <class Rows>
  static LOSSFOLD_DEVICE void end_tile(const wide_product_task<Matrix>& /*product*/,
                                       const column_tile& /*tile*/, Rows& /*own*/) {}
};

}  // namespace lossfold::detail
