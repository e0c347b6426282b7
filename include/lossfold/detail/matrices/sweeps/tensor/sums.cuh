//! How `tensor_kernel` adds patches of entries to its rows.
#pragma once

#include <lossfold/detail/matrices/sweeps/tensor/tile.cuh>

namespace lossfold::detail {

//! Each thread reduces its own entries, with any reducer.
template <class Task>
class patch_sums : public row_accumulators<Task, patch_size> {
 public:
  //! What is staged beside a column's point.
  using column_type = column_items_t<Task>;
  struct storage {};

  using row_accumulators<Task, patch_size>::row_accumulators;

  static LOSSFOLD_DEVICE column_type read_column(const Task& task, int group, index_t column) {
    return task.column_items(column, group);
  }
  static LOSSFOLD_DEVICE void fetch(const Task& /*task*/, int /*group*/, const column_tile& /*tile*/) {}
  static LOSSFOLD_DEVICE void stage(storage& /*shared*/) {}

  LOSSFOLD_DEVICE void add_patch(const Task& task, const column_tile& tile, int number, const patch& entries,
                                 const patch_flags& is_added, const values<column_type, patch_size>& items,
                                 const storage& /*shared*/) {
    const no_items row_items[patch_size] = {};
    LOSSFOLD_UNROLL
    for (int c = 0; c < patch_size; ++c) {
      const int j = patch_column(number, c);
      if (is_added[c])
        this->add(task, [&](int r) { return entries[r][c]; }, row_items, items[c], tile.first + j);
    }
  }

  LOSSFOLD_DEVICE void end_tile(const Task& task) {
    terms_ = (terms_ + tile_patches * patch_size) % tuning::matrices::run_length;
    if (terms_ == 0) this->end_run(task);
  }

  static LOSSFOLD_DEVICE bool has_non_finite_sum(int /*r*/) { return false; }

 private:
  int terms_ = 0;
};

//! Tensor cores multiply the entries by many right-hand sides. After each tile, their sums are added to
//! totals with Kahan summation, whose rounding error starts the next tile's sum of small products.
template <class Matrix>
class patch_sums<wide_product_task<Matrix>> {
  using task = wide_product_task<Matrix>;
  static constexpr int side_fragments = tuning::matrices::shared_sides<float> / fragment_columns;

 public:
  using column_type = no_items;
  using storage = split_items[side_fragments][tuning::block_threads];

  explicit LOSSFOLD_DEVICE patch_sums(const task& /*product*/) {}

  static LOSSFOLD_DEVICE no_items read_column(const task& /*product*/, int /*group*/, index_t /*column*/) {
    return {};
  }

  //! Each warp fetches the weights of one fragment of columns.
  LOSSFOLD_DEVICE void fetch(const task& product, int group, const column_tile& tile) {
    const int thread = thread_index();
    const int column =
        tile.first + thread / tuning::warp_threads * fragment_columns + thread % quad_lanes * 2;
    LOSSFOLD_UNROLL
    for (int s = 0; s < side_fragments; ++s) {
      const index_t side = (index_t{group} * side_fragments + s) * fragment_columns +
                           thread % tuning::warp_threads / quad_lanes;
      const int end = side < product.right.columns ? tile.end : 0;
      const float* weight = &product.right(column, side);
      LOSSFOLD_UNROLL
      for (int i = 0; i < 2; ++i, weight += product.right.row_stride)
        weights_[s][i] = column + i < end ? __ldg(weight) : 0;
    }
  }

  LOSSFOLD_DEVICE void stage(storage& shared) const {
    LOSSFOLD_UNROLL
    for (int s = 0; s < side_fragments; ++s)
      shared[s][threadIdx.x] = tf32_pairs::split(weights_[s][0], weights_[s][1]);
  }

  LOSSFOLD_DEVICE void add_patch(const task& /*product*/, const column_tile& /*tile*/, int number,
                                 const patch& entries, const patch_flags& /*is_added*/,
                                 const values<no_items, patch_size>& /*items*/, const storage& shared) {
    LOSSFOLD_UNROLL
    for (int half = 0; half < 2; ++half) {
      LOSSFOLD_UNROLL
      for (int r = 0; r < patch_size; r += 2) {
        const split_items upper = tf32_pairs::split(entries[r][2 * half], entries[r][2 * half + 1]);
        const split_items lower = tf32_pairs::split(entries[r + 1][2 * half], entries[r + 1][2 * half + 1]);
        LOSSFOLD_UNROLL
        for (int s = 0; s < side_fragments; ++s) {
          const split_items weights = shared[s][fragment_slot(number, half)];
          add_small_products<tf32_pairs>(sums_[r / 2][s].small, upper, lower, weights);
          tf32_pairs::multiply_add(sums_[r / 2][s].large, upper.high, lower.high, weights.high);
        }
      }
    }
  }

  LOSSFOLD_DEVICE void end_tile(const task& /*product*/) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < patch_size * side_fragments * 2; ++i) {
      fragment& own = sums_[i / 4 / side_fragments][i / 4 % side_fragments];
      float& total = own.total.items[i / 2 % 2][i % 2];
      float& small = own.small.items[i / 2 % 2][i % 2];
      float& large = own.large.items[i / 2 % 2][i % 2];
      const float run = large + small;
      const float sum = total + run;
      small = run - (sum - total);
      large = 0;
      total = sum;
    }
  }

  static LOSSFOLD_DEVICE void end_run(const task& /*product*/) {}

  //! Zero for the right-hand sides that the quad's other lanes hold.
  [[nodiscard]] LOSSFOLD_DEVICE typename task::state total(int r) const {
    typename task::state sums;
    LOSSFOLD_UNROLL
    for (int side = 0; side < side_fragments * fragment_columns; ++side) {
      const fragment& own = sums_[r / 2][side / fragment_columns];
      const double sum =
          static_cast<double>(own.total.items[r % 2][side % 2]) + own.small.items[r % 2][side % 2];
      sums[side] = side % fragment_columns / 2 == quad_lane() ? sum : 0;
    }
    return sums;
  }

  //! Splitting an infinity gives NaN, so the exact sweep must redo a sum that is not finite.
  [[nodiscard]] LOSSFOLD_DEVICE bool has_non_finite_sum(int r) const {
    bool are_finite = true;
    LOSSFOLD_UNROLL
    for (int i = 0; i < 2 * side_fragments; ++i)
      are_finite &= isfinite(sums_[r / 2][i / 2].small.items[r % 2][i % 2]);
    return !are_finite;
  }

 private:
  struct fragment {
    mma_sums large;
    mma_sums small;
    mma_sums total;
  };

  fragment sums_[patch_size / 2][side_fragments] = {};
  float weights_[side_fragments][2] = {};
};

}  // namespace lossfold::detail
