//! The kernel for a pass with a `linear` operand. A block holds a tile of the matrix's rows, multiplies it by
//! the coefficients, runs the pass on the products, and sweeps the tile again for the derivatives.
#pragma once

#include <lossfold/detail/device/finalize.cuh>
#include <lossfold/detail/device/line_place.cuh>
#include <lossfold/detail/linear/column_sums.cuh>
#include <lossfold/detail/linear/matrix_tile.cuh>

namespace lossfold::detail {

//! Loads every array but the one that is `Computed`.
template <int Computed, int Steps = 1>
struct predictor_cursor : scalar_cursor<line_place<Steps>> {
  using plain_cursor = scalar_cursor<line_place<Steps>>;

  template <class Source>
  LOSSFOLD_DEVICE auto load(int array, Source source) const {
    decltype(plain_cursor::load(array, source)) loaded{};
    if (array != Computed) loaded = plain_cursor::load(array, source);
    return loaded;
  }
};

//! Stands for the sums of an order that is not wanted.
struct no_column_sums {
  LOSSFOLD_DEVICE no_column_sums(const predictor_geometry& /*geometry*/, double* /*sums*/) {}
  static LOSSFOLD_DEVICE void flush_if_due(bool /*is_last_tile*/) {}
};

template <class Linear, int HessianQuads = 1>
__global__ void __launch_bounds__(tuning::block_threads,
                                  tuning::predictor_min_blocks(Linear::order,
                                                               sizeof(typename Linear::pass::compute_type),
                                                               HessianQuads))
    predictor_kernel(const __grid_constant__ typename Linear::pass::functor_type f,
                     const __grid_constant__ typename Linear::pass::reducer_type reducer,
                     const __grid_constant__ values<port, Linear::pass::array_count> ports,
                     const __grid_constant__ values<index_t, Linear::pass::array_count> strides,
                     const __grid_constant__ predictor_geometry geometry,
                     const partials<typename Linear::pass::sink_type::state> totals,
                     const partials<double> sums) {
  using Pass = typename Linear::pass;
  using T = typename Pass::compute_type;
  constexpr int threads = tuning::block_threads;
  __shared__ T products[threads];
  __shared__ T weights[Linear::order > 0 ? Linear::order : 1][threads];
  const Pass pass = begin_pass<Pass>(f, reducer, ports);
  const auto& sink = pass.sink;
  const int thread = static_cast<int>(threadIdx.x);
  const int tile_rows = 1 << geometry.row_bits;

  matrix_tile<T, typename Linear::matrix, typename Linear::coefficient> tile(geometry);
  double* const own_sums = sums.at(blockIdx.x, 0);
#pragma unroll 1
  for (index_t slot = thread; slot < sums.outputs; slot += threads) own_sums[slot] = 0;
  stl::conditional_t<(Linear::order > 0), column_sums<T, gradient_part>, no_column_sums> gradient(geometry,
                                                                                                  own_sums);
  stl::conditional_t<(Linear::order > 1), column_sums<T, hessian_part<HessianQuads>>, no_column_sums> hessian(
      geometry, own_sums + (Linear::order > 1 ? geometry.slots(1) : 0));
  auto total = sink.identity();

#pragma unroll 1
  for (index_t first = index_t{blockIdx.x} * tile_rows; first < geometry.arrays.rows;
       first += index_t{gridDim.x} * tile_rows) {
    const auto count = static_cast<int>(least(geometry.arrays.rows - first, tile_rows));
    if constexpr (Linear::reads_matrix) tile.start_loading(first, count);
    const predictor_cursor<Linear::array> cursor{{{ports.items, strides.items, first, count}}};
    auto operands = load_tile(pass, cursor);

    if constexpr (Linear::reads_matrix) {
      wait_for_copies();
      __syncthreads();
      products[thread] = tile.partial_product(count);
      __syncthreads();
    }
    if (thread < count) {
      T& product = at<Linear::position>(operands).items[0][0];
      if constexpr (Linear::reads_matrix) {
#pragma unroll 4
        for (int share = thread; share < threads; share += tile_rows) product += products[share];
      }
      const typename Pass::sink_type::element found[] = {tile_elements(pass, cursor, operands)(0, 0)};
      store_step(sink, cursor, 0, found);
      total = sink(total, sink.widen(sink.lift(found[0])));
      if constexpr (Linear::order > 0) weights[0][thread] = found[0].derivatives[Linear::slope];
      if constexpr (Linear::order > 1) {
        weights[1][thread] = found[0].derivatives[Linear::curvature];
        // A row that holds NaN or an infinity shows in its product. If it is dropped, it must add nothing.
        if (!is_finite(product) && is_zero(weights[0][thread]) && is_zero(weights[1][thread]))
          tile.clear_row(thread);
      }
    }
    if constexpr (Linear::order > 0) {
      __syncthreads();
      tile.template with_quads<Linear::order == 1>([&](const auto& quad_of) {
        gradient.add(weights[0], count, quad_of);
        if constexpr (Linear::order > 1) hessian.add(weights[1], count, quad_of);
      });
      __syncthreads();
      const bool is_last = first + index_t{gridDim.x} * tile_rows >= geometry.arrays.rows;
      gradient.flush_if_due(is_last);
      hessian.flush_if_due(is_last);
    }
  }
  if (sink.has(role::total)) end_block(sink, total, totals);
}

//! Adds doubles, as `reduce_lanes` and `partials` want it.
struct double_sum {
  using backend_type = backend::shared_memory;
  using state = double;

  template <class State = double>
  static LOSSFOLD_DEVICE State identity() {
    return 0;
  }
  static LOSSFOLD_DEVICE double widen(double sum) { return sum; }
  LOSSFOLD_DEVICE double operator()(double a, double b) const { return a + b; }
};

//! Combines the blocks' sums of each derivative. `lanes` threads, a power of two, share a slot.
template <class Argument>
__global__ void __launch_bounds__(tuning::block_threads)
    finalize_predictor(const __grid_constant__ predictor_geometry geometry, const partials<double> sums,
                       int lanes) {
  const int per_block = tuning::block_threads / lanes;
  const int lane = static_cast<int>(threadIdx.x) / per_block;
  const int slot = static_cast<int>(blockIdx.x) * per_block + static_cast<int>(threadIdx.x) % per_block;
  const int entry = slot < sums.outputs ? entry_in_slot(slot, geometry) : -1;
  let_successor_start();
  wait_for_predecessor();
  const double share = entry < 0 ? 0 : sums.combined(double_sum{}, slot, lane, lanes);
  const double sum = reduce_lanes(double_sum{}, share, lane, lanes, per_block);
  if (lane == 0 && entry >= 0) geometry.arrays.derivatives.put_entry<Argument>(entry, sum);
}

}  // namespace lossfold::detail
