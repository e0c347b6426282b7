//! Prepares points for expanded distances: centres, scales and splits them, and finds how often they cancel.
//! The centre and the scale come from a sample. They decide how many pairs are trusted, never a result's
//! accuracy.
#pragma once

#include <lossfold/device/finalize.cuh>
#include <lossfold/pairwise/detail/binding.hpp>
#include <lossfold/pairwise/detail/random.hpp>
#include <lossfold/pairwise/device/geometry.hpp>
#include <lossfold/pairwise/device/tensor/mma.cuh>

namespace lossfold::detail {

//! The least squared distance from a row point that does not need exact differences.
LOSSFOLD_DEVICE float least_trusted(const point_scale& scale, float row_norm) {
  return fmaxf(tuning::pairwise::least_trusted_share * row_norm, scale.floor);
}

LOSSFOLD_DEVICE split_items* packed_at(const packed_points& points, int step, int point, int lane) {
  return static_cast<split_items*>(points.items) + ((step * points.count + point) * quad_lanes + lane);
}

//! One block.
template <class Points>
__global__ void __launch_bounds__(tuning::block_threads)
    centre_points(const __grid_constant__ Points points, const __grid_constant__ packed_sets packed) {
  constexpr int samples = tuning::pairwise::centre_samples;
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
    *packed.scale = {1 / unit, -2 * unit * unit, dimension * unit * unit};
    grain = 4 * unit;
  }
  __syncthreads();
  // From a round centre, small integers have exact distances, and so equal ones stay equal.
  for (index_t axis = threadIdx.x; axis < points.dimension(); axis += tuning::block_threads) {
    if (!Points::is_scaled) packed.centre[axis] = rintf(packed.centre[axis] / grain) * grain;
  }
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
  double norm = 0;
  for (int step = 0; step < packed.steps && point < to.count; ++step) {
    unsigned short parts[2][lane_axes];
    LOSSFOLD_UNROLL
    for (int i = 0; i < lane_axes; ++i) {
      const int axis = step * step_axes + i * quad_lanes + lane;
      float coordinate = axis < from.columns
                             ? (from(point, axis) - packed.centre[axis]) * points.scale(axis) * scale.factor
                             : 0;
      half_pairs::split(coordinate, parts[0][i], parts[1][i]);
      norm += static_cast<double>(coordinate) * coordinate;
    }
    *packed_at(to, step, point, lane) = same_bits<split_items>(parts);
  }
  norm = reduce_in_warp(norm, quad_lanes, [](double a, double b) { return a + b; }) * scale.by_dot / -2;
  if (lane == 0 && point < to.count)
    to.norms[point] = norm < 0x1p125 ? static_cast<float>(norm) : scalar::nan<float>();
}

//! Each thread draws one pair. A diagonal does not count, as a warp mends its pairs together.
template <class Points>
__global__ void __launch_bounds__(tuning::block_threads)
    sample_pairs(const __grid_constant__ Points points, const __grid_constant__ packed_sets packed,
                 tensor_verdict* verdict) {
  const index_t draw = index_t{blockIdx.x} * tuning::block_threads + threadIdx.x;
  const auto row = static_cast<index_t>(random_bits(0, draw) % points.rows.rows);
  const auto column = static_cast<index_t>(random_bits(1, draw) % points.columns.rows);
  if (row == column) return;
  const float row_norm = packed.rows.norms[row];
  if (isnan(row_norm + packed.columns.norms[column]) ||
      points.squared_distance(row, column) < least_trusted(*packed.scale, row_norm))
    atomicAdd(&verdict->close_samples, 1);
}

}  // namespace lossfold::detail
