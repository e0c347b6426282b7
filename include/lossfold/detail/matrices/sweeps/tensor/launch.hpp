//! Decides whether a sweep is worth trying on tensor cores, and launches it.
#pragma once

#include <algorithm>

#include <lossfold/detail/matrices/sweeps/launch_sweep.hpp>
#include <lossfold/detail/matrices/sweeps/tensor/geometry.hpp>

namespace lossfold::detail {

//! Tensor cores take products and row reductions in float, if their states leave registers for the fragments.
template <class Task>
inline constexpr bool suits_tensor_cores =
    stl::is_same_v<typename Task::number, float> && stl::is_same_v<row_items_t<Task>, no_items> &&
    (sizeof(typename Task::state) <= 16 || is_wide_product<Task>);

struct LOSSFOLD_LOCAL packing_kernels {
  const device_kernel& survey;
  const device_kernel& pack;
  const device_kernel& sample;
};

//! Allocates and packs the points. `matrix` is the `bound_matrix`, and `points` must be the base of its
//! `measured_points`. A small relative error in each entry is known to be harmless only if `is_for_product`.
LOSSFOLD_LOCAL inline packed_sets pack_sets(device_context& context, const packing_kernels& code,
                                            const void* matrix, const point_sets<float>& points,
                                            int chunk_steps, bool is_for_product, tensor_status* status) {
  const auto steps = static_cast<int>(ceil_div(points.dimension(), chunk_steps * step_axes) * chunk_steps);
  const auto& [rows, columns, swapped] = points;
  const bool is_one_set = points.is_one_set();
  const index_t first_column = is_one_set ? 0 : rows.rows;
  char* const items = context.allocate<char>((first_column + columns.rows) * steps * step_bytes);
  auto* const norms = context.allocate<float>(first_column + columns.rows);
  const packed_sets packed{
      {items, norms, static_cast<int>(rows.rows)},
      {items + first_column * steps * step_bytes, norms + first_column, static_cast<int>(columns.rows)},
      context.allocate<float>(rows.rows),
      context.allocate<float>(rows.rows),
      steps,
      chunk_steps,
      context.allocate<float>(points.dimension()),
      context.allocate<point_scale>(1)};

  const index_t blocks = ceil_div(std::max(rows.rows, columns.rows) * quad_lanes, tuning::block_threads);
  context.launch(code.survey, {1}, {matrix, &packed, &is_for_product});
  context.launch(code.pack, {dim3(static_cast<unsigned>(blocks), is_one_set ? 1 : 2)}, {&points, &packed});
  context.launch(code.sample,
                 {ceil_div(tuning::matrices::pair_samples(points.dimension()), tuning::block_threads)},
                 {matrix, &packed, &is_for_product, static_cast<const void*>(&status)});
  return packed;
}

//! Points are packed in chunks of `ChunkSteps` steps, unless that is 0.
template <class Distances, int ChunkSteps, class Executor, class Task>
LOSSFOLD_LOCAL sweep_gate sweep_on_tensor_cores(const Executor& executor, device_context& context,
                                                const Task& task) {
  const sweep_kernels code = find_sweep<on_tensor_cores<Task, Distances>, Task>(executor, patch_size);
  if (context.properties_of(code.sweep).architecture < 80) return {};
  using points_type = decltype(task.matrix.points);
  const points_type& points = task.matrix.points;
  auto* const status = context.allocate_zeros<tensor_status>(1);
  const workspace::frame reused = context.nested_frame();
  packed_sets packed{};
  if constexpr (ChunkSteps > 0) {
    const packing_kernels packers{find_kernel(executor, kernel_name<surveying<decltype(task.matrix)>>{}),
                                  find_kernel(executor, kernel_name<packing<points_type>>{}),
                                  find_kernel(executor, kernel_name<sampling<decltype(task.matrix)>>{})};
    packed = pack_sets(context, packers, &task.matrix, points, ChunkSteps, is_product<Task>, status);
  }
  const sweep_size size{task.matrix.rows(), task.matrix.columns(), task.groups,
                        tuning::matrices::fewest_tensor_splits(points.dimension())};
  launch_sweep(context, code, &task, size, quad_bits, sweep_gate{status, false}, &packed);
  return {status, true};
}

//! Launches the sweep on tensor cores if it may pay. Returns the gate of the exact sweep that must follow.
template <class Executor, class Task>
LOSSFOLD_LOCAL sweep_gate try_tensor_cores([[maybe_unused]] const Executor& executor,
                                           [[maybe_unused]] device_context& context,
                                           [[maybe_unused]] const Task& task) {
  if constexpr (suits_tensor_cores<Task>) {
    using points = decltype(task.matrix.points);
    constexpr bool is_wide = is_wide_product<Task>;
    const index_t dimension = task.matrix.points.dimension();
    if (!is_worth_tensor_cores(task.matrix.rows(), task.matrix.columns(), dimension, is_wide)) return {};
    if constexpr (is_wide) {
      if (dimension <= 3)
        return sweep_on_tensor_cores<exact_distances<points, 3>, 0>(executor, context, task);
      if (dimension <= 8)
        return sweep_on_tensor_cores<exact_distances<points, 8>, 0>(executor, context, task);
    }
    if (dimension <= step_axes)
      return sweep_on_tensor_cores<expanded_distances<points, 1>, 1>(executor, context, task);
    if constexpr (tuning::matrices::is_light(sizeof(float), row_bytes<Task>)) {
      if (dimension <= index_t{2} * step_axes)
        return sweep_on_tensor_cores<expanded_distances<points, 2>, 2>(executor, context, task);
      if (dimension <= index_t{4} * step_axes)
        return sweep_on_tensor_cores<expanded_distances<points, 4>, 4>(executor, context, task);
    }
    // Many right-hand sides leave neither registers nor shared memory for a second tile.
    return sweep_on_tensor_cores<expanded_distances<points, 2, is_wide ? 1 : 2>, 2>(executor, context, task);
  } else {
    return {};
  }
}

}  // namespace lossfold::detail
