//! The predictor kernel's method for any number of columns.
//!
//! A block copies a tile of rows to shared memory, and all its threads share the dot products. One thread for
//! each row then runs the pass, and leaves the derivatives by that row's product in shared memory. Last, the
//! threads read the tile again, now each for a few columns, and sum the rows weighted by those derivatives.
#pragma once

#include <lossfold/detail/linear/kernel.cuh>
#include <lossfold/detail/linear/matrix_tile.cuh>

namespace lossfold::detail {

//! Replaces `column_sums` for derivatives that the call does not ask for.
struct no_column_sums {
  LOSSFOLD_DEVICE no_column_sums(const predictor_geometry& /*geometry*/, double* /*sums*/) {}
  static LOSSFOLD_DEVICE void flush_if_due(bool /*is_last_tile*/) {}
};

//! @tparam Linear        A `predictor_pass`.
//! @tparam HessianQuads  The side, in quads, of the square of the Hessian that a thread sums: 1 or 2.
template <class Linear, int HessianQuads>
struct staged_method {
  using T = typename Linear::pass::compute_type;
  using sink_type = typename Linear::pass::sink_type;
  static constexpr int min_blocks = tuning::predictor_min_blocks(Linear::order, sizeof(T), HessianQuads);

  template <int Order, class Part>
  using sums_of = stl::conditional_t<(Linear::order >= Order), column_sums<T, Part>, no_column_sums>;

  static LOSSFOLD_DEVICE auto run(const typename Linear::pass& pass, const index_t* strides,
                                  const predictor_geometry& geometry, const partials<double>& sums) {
    constexpr int threads = tuning::block_threads;
    __shared__ T products[threads];
    __shared__ T weights[Linear::order > 0 ? Linear::order : 1][threads];
    const auto& sink = pass.sink;
    const int thread = thread_index();
    const int tile_rows = 1 << geometry.row_bits;

    matrix_tile<T, typename Linear::matrix, typename Linear::coefficient> tile(geometry);
    double* const own_sums = sums.at(blockIdx.x, 0);
#pragma unroll 1
    for (index_t slot = thread; slot < sums.outputs; slot += threads) own_sums[slot] = 0;
    sums_of<1, gradient_part> gradient(geometry, own_sums);
    sums_of<2, hessian_part<HessianQuads>> hessian(geometry,
                                                   own_sums + (Linear::order > 1 ? geometry.slots(1) : 0));
    auto total = sink.identity();

#pragma unroll 1
    for (index_t first = index_t{blockIdx.x} * tile_rows; first < geometry.arrays.rows;
         first += index_t{gridDim.x} * tile_rows) {
      const auto count = static_cast<int>(least(geometry.arrays.rows - first, tile_rows));
      if constexpr (Linear::reads_matrix) tile.start_loading(first, count);
      const predictor_cursor<Linear::array> cursor{{{sink.ports, strides, first, count}}};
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
        const typename sink_type::element found[] = {tile_elements(pass, cursor, operands)(0, 0)};
        store_step(sink, cursor, 0, found);
        total = sink(total, sink.widen(sink.lift(found[0])));
        if constexpr (Linear::order > 0) weights[0][thread] = found[0].derivatives[Linear::slope];
        if constexpr (Linear::order > 1) {
          weights[1][thread] = found[0].derivatives[Linear::curvature];
          // A dropped row must add nothing, but 0 times NaN or infinity is NaN. So such a row, which
          // shows in its product, is cleared.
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
    return total;
  }
};

}  // namespace lossfold::detail
