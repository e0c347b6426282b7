//! Prepares points for expanded distances: centres, scales and splits them, and finds how often they are in
//! doubt. The centre and the scale come from a sample. They decide how many pairs are trusted, never a
//! result's accuracy.
#pragma once

#include <lossfold/detail/device/finalize.cuh>
#include <lossfold/detail/matrices/binding.hpp>
#include <lossfold/detail/matrices/random.hpp>
#include <lossfold/detail/matrices/sweeps/geometry.hpp>
#include <lossfold/detail/matrices/sweeps/tensor/mma.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/trust.hpp>

namespace lossfold::detail {

LOSSFOLD_DEVICE split_items* packed_at(const packed_points& points, int step, int point, int lane) {
  return static_cast<split_items*>(points.items) + ((step * points.count + point) * quad_lanes + lane);
}

//! One block finds the centre, the scale and the kernel's leeway.
template <class Matrix>
__global__ void __launch_bounds__(tuning::block_threads)
    survey_matrix(const __grid_constant__ Matrix matrix, const __grid_constant__ packed_sets packed,
                  bool is_for_product) {
  static_assert(tuning::pairwise::kernel_probes == tuning::block_threads, "each thread takes one probe");
  constexpr int samples = tuning::pairwise::centre_samples;
  const auto& points = matrix.points;
  __shared__ float grain;
  float squares = 0;
  for (index_t axis = threadIdx.x; axis < points.dimension(); axis += tuning::block_threads) {
    float items[samples];
    float mean = 0;
    LOSSFOLD_UNROLL
    for (int i = 0; i < samples; ++i) {
      items[i] = points.columns(i * (points.columns.rows / samples), axis);
      mean += isfinite(items[i]) ? items[i] / samples : 0;
    }
    const float scale = points.scale(axis);
    LOSSFOLD_UNROLL
    for (const float item : items) squares += isfinite(item) ? points.square(item - mean, scale) : 0;
    packed.centre[axis] = mean;
  }
  squares =
      backend::shared_memory::reduce<tuning::block_threads>(squares, [](float a, float b) { return a + b; });
  if (threadIdx.x == 0) {
    const auto dimension = static_cast<float>(points.dimension());
    const float unit =
        ldexpf(1, ilogbf(fminf(fmaxf(sqrtf(squares / samples / dimension), 0x1p-35F), 0x1p45F)) - 5);
    *packed.scale = {1 / unit, -2 * unit * unit, dimension * unit * unit, 0};
    grain = 4 * unit;
  }
  __syncthreads();
  // From a round centre, small integers have exact distances, and so equal ones stay equal.
  for (index_t axis = threadIdx.x; axis < points.dimension(); axis += tuning::block_threads) {
    if (!Matrix::points_type::is_scaled) packed.centre[axis] = rintf(packed.centre[axis] / grain) * grain;
  }
  if (!is_for_product) return;
  const float leeway = backend::shared_memory::reduce<tuning::block_threads>(
      probe_leeway(matrix.kernel, packed.scale->floor, static_cast<int>(threadIdx.x)),
      [](float a, float b) { return fminf(a, b); });
  if (threadIdx.x == 0) packed.scale->leeway = leeway;
}

//! A quad packs each point, of the columns if `blockIdx.y` is 1.
template <class Points>
__global__ void __launch_bounds__(tuning::block_threads)
    pack_points(const __grid_constant__ Points points, const __grid_constant__ packed_sets packed) {
  constexpr int lane_axes = step_axes / quad_lanes;
  const matrix_ref<const float>& from = blockIdx.y == 0 ? points.rows : points.columns;
  const packed_points& to = blockIdx.y == 0 ? packed.rows : packed.columns;
  const auto point =
      static_cast<int>(blockIdx.x * (tuning::block_threads / quad_lanes) + threadIdx.x / quad_lanes);
  const auto lane = static_cast<int>(threadIdx.x % quad_lanes);
  const point_scale scale = *packed.scale;
  const auto dimension = static_cast<int>(from.columns);
  double squares = 0;
  expansion_error error;
  for (int step = 0; step < packed.steps && point < to.count; ++step) {
    unsigned short parts[2][lane_axes];
    LOSSFOLD_UNROLL
    for (int i = 0; i < lane_axes; ++i) {
      const int axis = step * step_axes + i * quad_lanes + lane;
      float coordinate = axis < dimension
                             ? (from(point, axis) - packed.centre[axis]) * points.scale(axis) * scale.factor
                             : 0;
      half_pairs::split(coordinate, parts[0][i], parts[1][i]);
      squares += static_cast<double>(coordinate) * coordinate;
      error.add(coordinate, step, packed.chunk_steps, dimension);
    }
    *packed_at(to, step, point, lane) = same_bits<split_items>(parts);
  }
  squares = reduce_in_warp(squares, quad_lanes, [](double a, double b) { return a + b; });
  error = reduce_in_warp(error, quad_lanes, expansion_error::merged);
  if (lane != 0 || point >= to.count) return;
  const double wide_norm = squares * scale.by_dot / -2;
  const float norm = wide_norm < 0x1p125 ? static_cast<float>(wide_norm) : scalar::nan<float>();
  to.norms[point] = norm;
  if (blockIdx.y != 0) return;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
  constexpr float cut_loss = tuning::pairwise::sm_90_cut_loss;
#else
  constexpr float cut_loss = tuning::pairwise::other_cut_loss;
#endif
  const float error_share =
      error.share(static_cast<float>(squares), packed.steps / packed.chunk_steps, dimension, cut_loss);
  packed.error_shares[point] = error_share;
  packed.least_trusted[point] = least_trusted(scale, norm, error_share);
}

//! Whether tensor cores would spoil the sum of the entries that a block's threads have drawn. The whole block
//! must call it, and thread 0 gets the answer.
template <class Matrix>
LOSSFOLD_DEVICE bool is_sample_inexact(const Matrix& matrix, const packed_sets& packed, index_t row,
                                       index_t column, float distance) {
  const float error_share = distance >= packed.least_trusted[row] ? packed.error_shares[row] : 0;
  auto found = sampled_error::of_pair(matrix.kernel, distance,
                                      packed.rows.norms[row] + packed.columns.norms[column], error_share);
  // A sample would miss the diagonal, which is exact and may be most of a row's sum.
  if (packed.rows.norms == packed.columns.norms)
    found.entries += fabsf(matrix.kernel.at(0.0F)) / static_cast<float>(packed.columns.count);
  __syncthreads();
  return backend::shared_memory::reduce<tuning::block_threads>(found, sampled_error::merged).is_too_large();
}

//! Each thread draws one pair, and counts it if it is close. A diagonal does not count, as a warp mends its
//! pairs together. For a product, each block also estimates the error of the whole result and of one row.
template <class Matrix>
__global__ void __launch_bounds__(tuning::block_threads)
    sample_pairs(const __grid_constant__ Matrix matrix, const __grid_constant__ packed_sets packed,
                 bool is_for_product, tensor_verdict* verdict) {
  const auto& points = matrix.points;
  const index_t draw = index_t{blockIdx.x} * tuning::block_threads + threadIdx.x;
  const auto row = static_cast<index_t>(random_bits(0, draw) % points.rows.rows);
  const auto column = static_cast<index_t>(random_bits(1, draw) % points.columns.rows);
  const float distance = points.squared_distance(row, column);
  if (row != column && (isnan(packed.rows.norms[row] + packed.columns.norms[column]) ||
                        distance < packed.least_trusted[row])) {
    // Not `row`, since close pairs are mostly those of outliers.
    const auto typical = static_cast<index_t>(random_bits(2, draw) % points.rows.rows);
    atomicAdd(&verdict->close_samples,
              close_sample_weight(packed.rows.norms[typical], packed.least_trusted[typical]));
  }
  if (!is_for_product) return;

  bool is_inexact = is_sample_inexact(matrix, packed, row, column, distance);
  // A row of small entries hardly shows in the whole. At the floor, the kernel tolerates any of its errors.
  const auto block_row = static_cast<index_t>(random_bits(3, blockIdx.x) % points.rows.rows);
  if (packed.least_trusted[block_row] > packed.scale->floor) {
    is_inexact |=
        is_sample_inexact(matrix, packed, block_row, column, points.squared_distance(block_row, column));
  }
  if (threadIdx.x == 0 && is_inexact)
    atomicAdd(&verdict->close_samples, tuning::pairwise::inexact_sample_weight(static_cast<int>(gridDim.x)));
}

}  // namespace lossfold::detail
