//! Launches one sweep over a kernel matrix, and the GPU kernel that combines its splits. It is type-erased.
#pragma once

#include <lossfold/detail/device/context.hpp>
#include <lossfold/detail/matrices/sweeps/kernel_names.hpp>
#include <lossfold/detail/matrices/sweeps/planner.hpp>

namespace lossfold::detail {

//! The GPU kernels of one sweep, and what the planner must know of them.
struct LOSSFOLD_LOCAL sweep_kernels {
  const device_kernel& sweep;
  const device_kernel& finalize;
  int thread_rows;
  int state_bytes;
};

template <class Name, class Task, class Executor>
LOSSFOLD_LOCAL sweep_kernels find_sweep(const Executor& executor, int thread_rows) {
  return {find_kernel(executor, kernel_name<Name>{}),
          find_kernel(executor, kernel_name<joining_splits<Task>>{}), thread_rows,
          sizeof(typename Task::state)};
}

//! `extra` is the GPU kernel's fourth argument, if it has one.
LOSSFOLD_LOCAL inline void launch_sweep(device_context& context, const sweep_kernels& code, const void* task,
                                        const sweep_size& size, int lane_bits, const sweep_gate& gate,
                                        const void* extra = nullptr) {
  const workspace::frame reused = context.nested_frame();
  sweep_geometry geometry =
      plan_sweep(size, code.thread_rows, lane_bits, code.state_bytes, context.resident_blocks(code.sweep));
  geometry.gate = gate;
  const partials<void> partial_states =
      context.allocate_partials(size.rows * size.groups, geometry.splits, code.state_bytes);
  context.launch(code.sweep, {dim3(geometry.strips, geometry.splits)},
                 {task, &geometry, &partial_states, extra});
  if (partial_states.states == nullptr) return;
  const int lanes = tuning::finalize_lanes(geometry.splits, tuning::warp_threads);
  context.launch(code.finalize, {finalize_blocks(partial_states, lanes)},
                 {task, &partial_states, &lanes, &gate});
}

}  // namespace lossfold::detail
