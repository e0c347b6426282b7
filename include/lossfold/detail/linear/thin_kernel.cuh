//! The kernel for a `linear` operand of at most one quad of columns. Such rows are too short to repay a trip
//! through shared memory, so a thread loads a few whole rows, and keeps every sum in its own registers.
#pragma once

#include <lossfold/detail/linear/kernel.cuh>

namespace lossfold::detail {

//! The derivatives by one quad of coefficients, numbered as `coefficient_outputs` does.
template <class T, int Order>
using thin_sums = values<T, quad_size + (Order == 2 ? quad_size * (quad_size + 1) / 2 : 0)>;

//! Calls `visit(entry, row, column)` for the triangle of the Hessian in such sums.
template <class Visit>
LOSSFOLD_DEVICE void for_each_thin_pair(const Visit& visit) {
  int entry = quad_size;
  LOSSFOLD_UNROLL
  for (int row = 0; row < quad_size; ++row) {
    LOSSFOLD_UNROLL
    for (int column = 0; column <= row; ++column) visit(entry++, row, column);
  }
}

//! Adds a row, given the pass's `derivatives` at it. A dropped row is skipped, whatever it holds.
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

//! The whole block calls it, to leave the sum of its threads' `sums` in its slots.
template <int Order>
LOSSFOLD_DEVICE void store_thin_sums(const thin_sums<double, Order>& sums, double* slots) {
  using all = thin_sums<double, Order>;
  const all total = backend::shared_memory::reduce<tuning::block_threads>(
      sums, [](const all& a, const all& b) { return a + b; });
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

//! This thread's rows of the tile at `place`.
template <class T, class Element, int Steps>
LOSSFOLD_DEVICE values<packet<T, quad_size>, Steps> load_thin_rows(const predictor_geometry& geometry,
                                                                   const line_place<Steps>& place) {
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

//! It takes the parameters of `predictor_kernel`, and leaves the same results.
template <class Linear>
__global__ void __launch_bounds__(tuning::block_threads, tuning::thin_predictor_min_blocks)
    thin_predictor_kernel(const __grid_constant__ typename Linear::pass::functor_type f,
                          const __grid_constant__ typename Linear::pass::reducer_type reducer,
                          const __grid_constant__ values<port, Linear::pass::array_count> ports,
                          const __grid_constant__ values<index_t, Linear::pass::array_count> strides,
                          const __grid_constant__ predictor_geometry geometry,
                          const partials<typename Linear::pass::sink_type::state> totals,
                          const partials<double> sums) {
  using Pass = typename Linear::pass;
  using T = typename Pass::compute_type;
  using narrow_state = typename Pass::sink_type::narrow_state;
  constexpr int steps = thin_rows(sizeof(T));
  constexpr int tile_rows = steps * tuning::block_threads;
  const Pass pass = begin_pass<Pass>(f, reducer, ports);
  const auto& sink = pass.sink;
  const auto coefficients = read_coefficients<T, typename Linear::coefficient>(geometry.arrays, 0);
  auto total = sink.identity();
  [[maybe_unused]] thin_sums<double, Linear::order> own_sums{};

#pragma unroll 1
  for (index_t first = index_t{blockIdx.x} * tile_rows; first < geometry.arrays.rows;
       first += index_t{gridDim.x} * tile_rows) {
    const auto count = static_cast<int>(least(geometry.arrays.rows - first, tile_rows));
    const predictor_cursor<Linear::array, steps> cursor{{{ports.items, strides.items, first, count}}};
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
  if (sink.has(role::total)) end_block(sink, total, totals);
}

}  // namespace lossfold::detail
