//! The predictor kernel's method for at most one quad of columns.
//!
//! Such rows are too short to be worth staging in shared memory. Each thread loads a few whole rows, and
//! keeps all the sums of the gradient and the Hessian in its registers. The block reduces them at the end.
#pragma once

#include <lossfold/detail/linear/kernel.cuh>
#include <lossfold/detail/linear/matrix_tile.cuh>

namespace lossfold::detail {

//! The derivatives by one quad of coefficients, in the order of `coefficient_outputs`.
template <class T, int Order>
using thin_sums = values<T, quad_size + (Order == 2 ? quad_size * (quad_size + 1) / 2 : 0)>;

//! Calls `visit(entry, row, column)` for each entry of the Hessian's lower triangle in `thin_sums`.
template <class Visit>
LOSSFOLD_DEVICE void for_each_thin_pair(const Visit& visit) {
  int entry = quad_size;
  LOSSFOLD_UNROLL
  for (int row = 0; row < quad_size; ++row) {
    LOSSFOLD_UNROLL
    for (int column = 0; column <= row; ++column) visit(entry++, row, column);
  }
}

//! Adds a row, given the pass's `derivatives` at it. A dropped row is skipped, even if it holds NaN.
template <class Linear, class T, class Derivatives>
LOSSFOLD_DEVICE void add_thin_row(thin_sums<T, Linear::order>& sums, const packet<T, quad_size>& items,
                                  const Derivatives& derivatives) {
  if (const T slope = derivatives[Linear::slope]; !is_zero(slope)) {
    LOSSFOLD_UNROLL
    for (int k = 0; k < quad_size; ++k) sums[k] += slope * items[k];
  }
  if constexpr (Linear::order == 2) {
    if (const T curvature = derivatives[Linear::curvature]; !is_zero(curvature))
      for_each_thin_pair(
          [&](int entry, int row, int column) { sums[entry] += curvature * items[row] * items[column]; });
  }
}

//! Reduces the threads' `sums` into the block's `slots`. The whole block must call it.
template <int Order>
LOSSFOLD_DEVICE void store_thin_sums(const thin_sums<double, Order>& sums, double* slots) {
  using all = thin_sums<double, Order>;
  const all total =
      reduce_block<backend::shared_memory>(sums, [](const all& a, const all& b) { return a + b; });
  if (threadIdx.x == 0) {
    LOSSFOLD_UNROLL
    for (int k = 0; k < quad_size; ++k) slots[k] = total[k];
    if constexpr (Order == 2)
      for_each_thin_pair([&](int entry, int row, int column) {
        slots[quad_size + row * quad_size + column] = total[entry];
      });
  }
  __syncthreads();
}

//! Loads this thread's rows of the tile at `place`, and converts them from `Element` to `T`.
template <class T, class Element, int Steps>
LOSSFOLD_DEVICE values<packet<T, quad_size>, Steps> load_thin_rows(const predictor_geometry& geometry,
                                                                   const one_axis_place<Steps>& place) {
  const predictor_arrays& arrays = geometry.arrays;
  values<packet<T, quad_size>, Steps> rows{};
  const auto load_each = [&](const auto& read) {
    const Element* row =
        typed<const Element*>(arrays.matrix) + (place.first + threadIdx.x) * arrays.row_stride;
    LOSSFOLD_UNROLL
    for (int step = 0; step < Steps; ++step, row += tuning::block_threads * arrays.row_stride) {
      if (place.has(step, 0)) rows[step] = read(row);
    }
  };
  if (geometry.order == copy_order::quads) {
    load_each([](const Element* row) { return read_aligned_quad<T>(row); });
  } else {
    load_each([&](const Element* row) { return read_quad<T>(row, arrays.column_stride, arrays.columns, 0); });
  }
  return rows;
}

//! `Linear` is a `predictor_pass`.
template <class Linear>
struct thin_method {
  using T = typename Linear::pass::compute_type;
  using narrow_state = typename Linear::pass::sink_type::narrow_state;
  static constexpr int min_blocks = tuning::thin_predictor_min_blocks;
  static constexpr int steps = thin_rows(sizeof(T));
  static constexpr int tile_rows = steps * tuning::block_threads;

  static LOSSFOLD_DEVICE auto run(const typename Linear::pass& pass, const index_t* strides,
                                  const predictor_geometry& geometry,
                                  [[maybe_unused]] const partials<double>& sums) {
    const auto& sink = pass.sink;
    const auto coefficients = read_coefficients<T, typename Linear::coefficient>(geometry.arrays, 0);
    auto total = sink.identity();
    [[maybe_unused]] thin_sums<double, Linear::order> own_sums{};

#pragma unroll 1
    for (index_t first = index_t{blockIdx.x} * tile_rows; first < geometry.arrays.rows;
         first += index_t{gridDim.x} * tile_rows) {
      const auto count = static_cast<int>(least(geometry.arrays.rows - first, tile_rows));
      const predictor_cursor<Linear::array, steps> cursor{{{sink.ports, strides, first, count}}};
      auto operands = load_tile(pass, cursor);
      const auto rows = load_thin_rows<T, typename Linear::matrix, steps>(geometry, cursor);
      LOSSFOLD_UNROLL
      for (int step = 0; step < steps; ++step) {
        T& product = at<Linear::position>(operands).items[step][0];
        LOSSFOLD_UNROLL
        for (int k = 0; k < quad_size; ++k) product += rows[step][k] * coefficients[k];
      }

      auto tile_total = sink.template identity<narrow_state>();
      [[maybe_unused]] thin_sums<T, Linear::order> tile_sums{};
      evaluate_tile(pass, cursor, operands, [&]([[maybe_unused]] int step, const narrow_state* found) {
        tile_total = sink(tile_total, *found);
        if constexpr (Linear::order > 0) add_thin_row<Linear>(tile_sums, rows[step], found->derivatives);
      });
      total = sink(total, sink.widen(tile_total));
      own_sums = own_sums + static_cast<decltype(own_sums)>(tile_sums);
    }
    if constexpr (Linear::order > 0) store_thin_sums<Linear::order>(own_sums, sums.at(blockIdx.x, 0));
    return total;
  }
};

}  // namespace lossfold::detail
