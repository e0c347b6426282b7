//! Chooses and launches the GPU kernel for a row task, on any executor that has a `find_kernel`.
#pragma once

#include <type_traits>

#include <lossfold/detail/matrices/sweeps/block_list.hpp>
#include <lossfold/detail/matrices/sweeps/tensor/launch.hpp>

namespace lossfold::detail {

template <class Task>
sweep_size size_of(const Task& task) {
  return {task.matrix.rows(), task.matrix.columns(), task.groups};
}

template <int Dimension, class Executor, class Task>
LOSSFOLD_LOCAL void sweep_in_registers(const Executor& executor, device_context& context, const Task& task,
                                       const sweep_gate& gate) {
  constexpr int rows = register_tile_of<Task, Dimension>.rows;
  launch_sweep(context, find_sweep<in_registers<Task, Dimension>, Task>(executor, rows), &task, size_of(task),
               choose_lane_bits(task.matrix.rows(), rows), gate);
}

//! Launches `register_kernel` for the first of `Dimensions` that holds the points, or else `chunked_kernel`.
template <class Executor, class Task, int... Dimensions>
LOSSFOLD_LOCAL void sweep_distances(const Executor& executor, device_context& context, const Task& task,
                                    indices<Dimensions...> /*ascending*/) {
  const index_t dimension = task.matrix.points.dimension();
  const sweep_gate gate = try_tensor_cores(executor, context, task);
  if (((dimension <= Dimensions && (sweep_in_registers<Dimensions>(executor, context, task, gate), true)) ||
       ...))
    return;
  launch_sweep(context, find_sweep<in_chunks<Task>, Task>(executor, chunked_tile_of<Task>.rows), &task,
               size_of(task), chunk_lane_bits, gate);
}

//! Reduces and writes every row of a task, which has at least one row.
template <class Executor, class Task, class = std::enable_if_t<Executor::on_device>>
LOSSFOLD_LOCAL void sweep_rows(const Executor& executor, const Task& task) {
  using namespace tuning::matrices;
  auto context = open_context(executor);
  if constexpr (Task::takes_points) {
    sweep_in_registers<0>(executor, context, task, sweep_gate{});
  } else if constexpr (is_light(sizeof(typename Task::number), row_bytes<Task>)) {
    sweep_distances(executor, context, task, light_register_dimensions{});
  } else if constexpr (is_bulky(sizeof(typename Task::number), sizeof(column_items_t<Task>))) {
    sweep_distances(executor, context, task, bulky_register_dimensions{});
  } else {
    sweep_distances(executor, context, task, heavy_register_dimensions{});
  }
}

//! The same for listed blocks. The task has one group, and a kernel function of the squared distance.
template <class Executor, class Task, class = std::enable_if_t<Executor::on_device>>
LOSSFOLD_LOCAL void sweep_blocks(const Executor& executor, const Task& task, const block_list& list) {
  const dim3 grid(static_cast<unsigned>(list.count),
                  static_cast<unsigned>(ceil_div(list.most_rows, tuning::matrices::listed_rows)));
  const void* const blocks = static_cast<const void*>(&list.blocks);
  open_context(executor).launch(find_kernel(executor, kernel_name<in_listed_blocks<Task>>{}),
                                launch_shape(grid), {&task, blocks});
}

template <class Executor, class Action, class = std::enable_if_t<Executor::on_device>>
LOSSFOLD_LOCAL void for_each_team(const Executor& executor, index_t count, index_t /*cost*/,
                                  const Action& action) {
  open_context(executor).launch(find_kernel(executor, kernel_name<in_teams<Action>>{}), launch_shape(count),
                                {&action});
}

}  // namespace lossfold::detail
