//! From a task on a kernel matrix to kernel launches.
#pragma once

#include <lossfold/device/launch.cuh>
#include <lossfold/pairwise/device/chunked_kernel.cuh>
#include <lossfold/pairwise/device/planner.hpp>
#include <lossfold/pairwise/device/register_kernel.cuh>

namespace lossfold::detail {

//! A sweep, compiled for a GPU.
struct LOSSFOLD_LOCAL sweep_kernels {
  device_kernel sweep;
  device_kernel finalize;
  int thread_rows;
  int state_bytes;
};

LOSSFOLD_LOCAL inline void launch_sweep(device_context& context, const sweep_kernels& code, const void* task,
                                        const sweep_size& size, int lane_bits) {
  const sweep_geometry geometry =
      plan_sweep(size, code.thread_rows, lane_bits, code.state_bytes, context.resident_blocks(code.sweep));
  const partials<void> shares =
      context.allocate_partials(size.rows * size.groups, geometry.splits, code.state_bytes);
  context.launch(code.sweep, {dim3(geometry.strips, geometry.splits)}, {task, &geometry, &shares});
  if (shares.states == nullptr) return;
  const int lanes = tuning::finalize_lanes(geometry.splits, tuning::warp_threads);
  context.launch(code.finalize, {finalize_blocks(shares, lanes)}, {task, &shares, &lanes});
}

template <auto Kernel, int Rows, class Task>
LOSSFOLD_LOCAL void sweep_with(device_context& context, const Task& task, int lane_bits) {
  static const sweep_kernels code{device_kernel(Kernel), device_kernel(finalize_rows<Task>), Rows,
                                  sizeof(typename Task::state)};
  launch_sweep(context, code, &task, {task.matrix.rows(), task.matrix.columns(), task.groups}, lane_bits);
}

template <int Dimension, class Task>
LOSSFOLD_LOCAL void sweep_in_registers(device_context& context, const Task& task) {
  constexpr int rows = register_tile_of<Task, Dimension>.rows;
  sweep_with<register_kernel<Task, Dimension>, rows>(context, task,
                                                     choose_lane_bits(task.matrix.rows(), rows));
}

//! The register kernel for the first of `Dimensions` that the points fit, or else the chunked kernel.
template <class Task, int... Dimensions>
LOSSFOLD_LOCAL void sweep_distances(device_context& context, const Task& task,
                                    indices<Dimensions...> /*ascending*/) {
  const index_t dimension = task.matrix.points.dimension();
  if (((dimension <= Dimensions && (sweep_in_registers<Dimensions>(context, task), true)) || ...)) return;
  sweep_with<chunked_kernel<Task>, chunked_tile_of<Task>.rows>(context, task, chunk_lane_bits);
}

//! Reduces and writes every row of a task that has some.
template <class Backend, class Task>
LOSSFOLD_LOCAL void sweep_rows(const device_executor<Backend>& executor, const Task& task) {
  using namespace tuning::pairwise;
  auto context = open_context(executor);
  if constexpr (Task::takes_points) {
    sweep_in_registers<0>(context, task);
  } else if constexpr (is_light(sizeof(typename Task::number), sizeof(typename Task::state))) {
    sweep_distances(context, task, light_register_dimensions{});
  } else {
    sweep_distances(context, task, heavy_register_dimensions{});
  }
}

}  // namespace lossfold::detail
