//! The two GPU kernels that prepare points for expanded distances. `survey_matrix` chooses a centre and a
//! scale, and `pack_points` applies them and splits each coordinate for tensor cores. The centre and the
//! scale come from a sample: they decide how many pairs are trusted, but never a result's accuracy.
#pragma once

#include <lossfold/detail/device/finalize.cuh>
#include <lossfold/detail/matrices/binding.hpp>
#include <lossfold/detail/matrices/sweeps/tensor/mma.cuh>
#include <lossfold/detail/matrices/sweeps/tensor/trust.hpp>

namespace lossfold::detail {

LOSSFOLD_DEVICE split_items* packed_at(const packed_points& points, int step, int point, int lane) {
  return static_cast<split_items*>(points.items) + ((step * points.count + point) * quad_lanes + lane);
}

//! One block finds the centre, the scale and the kernel function's harmless error.
template <class Matrix>
__global__ void __launch_bounds__(tuning::block_threads)
    survey_matrix(const __grid_constant__ Matrix matrix, const __grid_constant__ packed_sets packed,
                  bool is_for_product) {
  static_assert(tuning::matrices::kernel_probes == tuning::block_threads, "each thread takes one probe");
  constexpr int samples = tuning::matrices::centre_samples;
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
  // With a rounded centre, small integer coordinates have exact distances, so ties stay ties.
  for (index_t axis = threadIdx.x; axis < points.dimension(); axis += tuning::block_threads) {
    if (!Matrix::points_type::is_scaled) packed.centre[axis] = rintf(packed.centre[axis] / grain) * grain;
  }
  if (!is_for_product) return;
  const float harmless_error = backend::shared_memory::reduce<tuning::block_threads>(
      probe_harmless_error(matrix.kernel, packed.scale->floor, thread_index()),
      [](float a, float b) { return fminf(a, b); });
  if (threadIdx.x != 0) return;
  packed.scale->harmless_error = harmless_error;
  packed.scale->nearest_sample = stl::numeric_limits<float>::max();
}

//! A quad packs each point. `blockIdx.y` is 0 for the row points, and 1 for the column points.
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
  constexpr float cut_loss = tuning::matrices::sm_90_cut_loss;
#else
  constexpr float cut_loss = tuning::matrices::other_cut_loss;
#endif
  const float error_ratio =
      error.ratio(static_cast<float>(squares), packed.steps / packed.chunk_steps, dimension, cut_loss);
  packed.error_ratios[point] = error_ratio;
  packed.least_trusted[point] = least_trusted(scale, norm, error_ratio);
}

}  // namespace lossfold::detail
