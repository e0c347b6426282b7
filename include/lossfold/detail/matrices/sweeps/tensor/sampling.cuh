//! The GPU kernel that judges from random pairs whether tensor cores suit a call. It counts the close pairs,
//! since many are slower to recompute than the whole matrix. For a product it also estimates the error. All
//! its atomics are on integers, so the judgement is the same on every run.
#pragma once

#include <lossfold/detail/matrices/random.hpp>
#include <lossfold/detail/matrices/sweeps/geometry.hpp>
#include <lossfold/detail/matrices/sweeps/tensor/packing.cuh>

namespace lossfold::detail {

//! Sums the entries that a block's threads have drawn, and their errors. The whole block must call it, and
//! thread 0 gets the result.
template <class Matrix>
LOSSFOLD_DEVICE sampled_error sum_samples(const Matrix& matrix, const packed_sets& packed, index_t row,
                                          index_t column, float distance) {
  const float error_ratio = distance >= packed.least_trusted[row] ? packed.error_ratios[row] : 0;
  sampled_error found;
  if (row != column) {
    found = sampled_error::of_pair(matrix.kernel, distance,
                                   packed.rows.norms[row] + packed.columns.norms[column], error_ratio);
  }
  // One set of points has an exact diagonal, which may be most of a row's sum. Every sample takes its share.
  if (packed.rows.norms == packed.columns.norms)
    found.entries += fabsf(matrix.kernel.at(0.0F)) / static_cast<float>(packed.columns.count);
  __syncthreads();
  return backend::shared_memory::reduce<tuning::block_threads>(found, sampled_error::merged);
}

//! Each thread draws one pair. One on the diagonal never counts as close: a warp recomputes those together.
template <class Matrix>
__global__ void __launch_bounds__(tuning::block_threads)
    sample_pairs(const __grid_constant__ Matrix matrix, const __grid_constant__ packed_sets packed,
                 bool is_for_product, tensor_status* status) {
  const auto& points = matrix.points;
  const index_t draw = index_t{blockIdx.x} * tuning::block_threads + threadIdx.x;
  const auto row = static_cast<index_t>(random_bits(0, draw) % points.rows.rows);
  const auto column = static_cast<index_t>(random_bits(1, draw) % points.columns.rows);
  const float distance = points.squared_distance(row, column);
  if (row != column && (isnan(packed.rows.norms[row] + packed.columns.norms[column]) ||
                        distance < packed.least_trusted[row])) {
    // The weight comes from a random row, since the row of a close pair is usually an outlier.
    const auto typical = static_cast<index_t>(random_bits(2, draw) % points.rows.rows);
    atomicAdd(&status->objections,
              close_sample_weight(packed.rows.norms[typical], packed.least_trusted[typical]));
  }
  if (!is_for_product) return;

  const float nearest = backend::shared_memory::reduce<tuning::block_threads>(
      row != column ? distance : scalar::nan<float>(), [](float a, float b) { return fminf(a, b); });
  const sampled_error of_all = sum_samples(matrix, packed, row, column, distance);

  // A row of small entries hardly shows in the whole result, so each block also samples one row by itself.
  const auto block_row = static_cast<index_t>(random_bits(3, blockIdx.x) % points.rows.rows);
  sampled_error of_row;
  if (!tolerates_all_errors(*packed.scale, packed.least_trusted[block_row]))
    of_row = sum_samples(matrix, packed, block_row, column, points.squared_distance(block_row, column));
  if (threadIdx.x != 0) return;

  // Floats that are not negative are ordered as their bits are.
  atomicMin(reinterpret_cast<unsigned*>(&packed.scale->nearest_sample), __float_as_uint(nearest));
  if (of_all.entries > 0)
    atomicMax(&status->heaviest_block,
              (__float_as_uint(of_all.entries) & ~1U) | (of_all.is_too_large() ? 1 : 0));
  if (of_all.is_too_large() || of_row.is_too_large())
    atomicAdd(&status->objections, tuning::matrices::inexact_sample_weight(static_cast<int>(gridDim.x)));
}

}  // namespace lossfold::detail
