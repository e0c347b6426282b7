//! The kernel for a pass with a `linear` operand, which reads the matrix from DRAM once.
//!
//! The grid is one wave, and strides over tiles of the matrix's rows. For each row it takes the dot product
//! with the coefficients, runs the pass on that product, and adds the row, weighted by the derivatives, to
//! the gradient and the Hessian. Each block leaves its sums in scratch, for `finalize_coefficients`.
#pragma once

#include <lossfold/detail/device/finalize.cuh>
#include <lossfold/detail/device/one_axis_place.cuh>
#include <lossfold/detail/linear/column_sums.cuh>

namespace lossfold::detail {

//! Loads every array except number `Computed`, the predictor, which it leaves zero.
template <int Computed, int Steps = 1>
struct predictor_cursor : scalar_cursor<one_axis_place<Steps>> {
  using plain_cursor = scalar_cursor<one_axis_place<Steps>>;

  template <class Source>
  LOSSFOLD_DEVICE auto load(int array, Source source) const {
    decltype(plain_cursor::load(array, source)) loaded{};
    if (array != Computed) loaded = plain_cursor::load(array, source);
    return loaded;
  }
};

//! @tparam Pass    The `pass` inside a `predictor_pass`.
//! @tparam Method  `staged_method` or `thin_method`. It has `min_blocks`, the launch bound, and `run`,
//!                 which does the block's tiles, fills its slots of `sums`, and returns the thread's total.
template <class Pass, class Method>
__global__ void __launch_bounds__(tuning::block_threads, Method::min_blocks)
    predictor_kernel(const __grid_constant__ typename Pass::functor_type f,
                     const __grid_constant__ typename Pass::reducer_type reducer,
                     const __grid_constant__ values<port, Pass::array_count> ports,
                     const __grid_constant__ values<index_t, Pass::array_count> strides,
                     const __grid_constant__ predictor_geometry geometry,
                     const partials<typename Pass::sink_type::state> totals, const partials<double> sums) {
  const Pass pass = begin_pass<Pass>(f, reducer, ports);
  const auto total = Method::run(pass, strides.items, geometry, sums);
  if (pass.sink.has(role::total)) end_block(pass.sink, total, totals);
}

//! The part of a sink that `finish_outputs` needs, for sums of doubles.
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

//! Adds up the blocks' slots, and writes the gradient and the Hessian. `Argument` is the operand's
//! `operand_of`.
template <class Argument>
__global__ void __launch_bounds__(tuning::block_threads)
    finalize_coefficients(const __grid_constant__ predictor_geometry geometry, const partials<double> sums,
                          int lanes) {
  finish_outputs(
      double_sum{}, sums, lanes,
      [&](index_t slot) { return entry_in_slot(static_cast<int>(slot), geometry); },
      [&](index_t entry, double sum) { geometry.arrays.derivatives.put_entry<Argument>(entry, sum); });
}

}  // namespace lossfold::detail
