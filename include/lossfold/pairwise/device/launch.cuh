//! From a task on a kernel matrix to kernel launches.
#pragma once

#include <algorithm>

#include <lossfold/device/executor.cuh>
#include <lossfold/pairwise/device/chunked_kernel.cuh>
#include <lossfold/pairwise/device/register_kernel.cuh>

namespace lossfold::detail {

template <auto Kernel, class Backend, class Task>
LOSSFOLD_LOCAL void launch_sweep(const launcher<Backend>& grids, const Task& task, int thread_rows,
                                 int lane_bits) {
  using state = typename Task::state;
  static kernel_cache cache;
  const sweep_geometry geometry = plan_sweep(
      {task.matrix.rows(), task.matrix.columns(), task.groups}, thread_rows, lane_bits, sizeof(state),
      cache.get(reinterpret_cast<const void*>(Kernel), grids.device).resident_blocks);
  const index_t outputs = task.matrix.rows() * task.groups;
  state* partials =
      geometry.splits > 1 ? grids.scratch.template allocate<state>(outputs * geometry.splits) : nullptr;
  grids.launch(Kernel, dim3(geometry.strips, geometry.splits), false, task, geometry, partials);
  if (partials == nullptr) return;

  const int lanes = tuning::finalize_lanes(geometry.splits, tuning::warp_threads);
  grids.launch(finalize_rows<Task>, static_cast<unsigned>(ceil_div(outputs * lanes, tuning::block_threads)),
               false, task, partials, geometry.splits, lanes);
}

template <int Dimension, class Backend, class Task>
LOSSFOLD_LOCAL void launch_register_sweep(const launcher<Backend>& grids, const Task& task) {
  constexpr int rows = register_tile_of<Task, Dimension>.rows;
  launch_sweep<register_kernel<Task, Dimension>>(grids, task, rows,
                                                 choose_lane_bits(task.matrix.rows(), rows));
}

//! The register kernel for the first of `Dimensions` that the points fit, or else the chunked kernel.
template <class Backend, class Task, int... Dimensions>
LOSSFOLD_LOCAL void launch_distance_sweep(const launcher<Backend>& grids, const Task& task,
                                          indices<Dimensions...> /*ascending*/) {
  const index_t dimension = task.matrix.points.dimension();
  if (((dimension <= Dimensions && (launch_register_sweep<Dimensions>(grids, task), true)) || ...)) return;
  launch_sweep<chunked_kernel<Task>>(grids, task, chunked_tile_of<Task>.rows, chunk_lane_bits);
}

//! Reduces and writes every row of a task that has some.
template <class Backend, class Task>
LOSSFOLD_LOCAL void sweep_rows(const device_executor<Backend>& executor, const Task& task) {
  using namespace tuning::pairwise;
  auto context = open_context(executor);
  if constexpr (Task::takes_points) {
    launch_register_sweep<0>(context.grids(), task);
  } else if constexpr (is_light(sizeof(typename Task::number), sizeof(typename Task::state))) {
    launch_distance_sweep(context.grids(), task, light_register_dimensions{});
  } else {
    launch_distance_sweep(context.grids(), task, heavy_register_dimensions{});
  }
}

template <class Step>
__global__ void __launch_bounds__(tuning::block_threads, 1)
    item_kernel(const __grid_constant__ Step step, index_t count) {
  require_device_functors(step);
  const index_t threads = index_t{gridDim.x} * tuning::block_threads;
  for (index_t i = index_t{blockIdx.x} * tuning::block_threads + threadIdx.x; i < count; i += threads)
    step(i);
}

//! Calls `step(i)` for every `i` below `count`, in any order.
template <class Backend, class Step>
LOSSFOLD_LOCAL void for_each_item(const device_executor<Backend>& executor, index_t count, index_t /*cost*/,
                                  const Step& step) {
  if (count == 0) return;
  static kernel_cache cache;
  auto context = open_context(executor);
  const auto grids = context.grids();
  const auto kernel = item_kernel<Step>;
  const index_t blocks =
      std::min<index_t>(ceil_div(count, tuning::block_threads),
                        cache.get(reinterpret_cast<const void*>(kernel), grids.device).resident_blocks);
  grids.launch(kernel, static_cast<unsigned>(blocks), false, step, count);
}

}  // namespace lossfold::detail
