//! Divides a loop nest into tasks for the host. The division depends on the shapes alone, so the results do
//! not depend on the number of threads.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <lossfold/detail/elementwise/loop_nest.hpp>
#include <lossfold/detail/host/tuning.hpp>

namespace lossfold::detail {

//! Some of a nest's axes, with the first moving fastest. The vector axis's extent counts blocks.
struct axis_list {
  int count = 0;
  int axes[max_rank] = {};
  index_t extents[max_rank] = {};
  index_t size = 1;

  void add(int axis, index_t extent) {
    axes[count] = axis;
    extents[count++] = extent;
    size *= extent;
  }
};

//! The `reduced` indices are cut into `splits`, and a job reduces one split at one `kept` index. A task is a
//! run of jobs. Jobs are numbered with the kept index fastest, so that neighbours share cache lines.
struct host_plan {
  int vector_axis = 0;  //!< The axis along which blocks lie.
  //! If an array is transposed, the axis along which it is nearly contiguous. It is the first of `reduced`.
  int cross_axis = -1;
  axis_list kept;
  axis_list reduced;
  index_t splits = 1;
  index_t tasks = 1;
  int width = 1;  //!< The most outputs that one job has: more than 1 only if the vector axis is kept.

  [[nodiscard]] index_t jobs() const { return kept.size * splits; }
};

//! Whether each step `along` one axis reaches a new cache line, while steps `across` another stay within one.
inline bool is_transposed(const loop_nest::array& array, int along, int across) {
  const auto bytes = [&](int axis) { return std::abs(array.strides[axis]) * array.element_size; };
  const bool is_number = array.element_size <= 8 && (array.element_size & (array.element_size - 1)) == 0;
  return array.per_element && !array.is_iterator && is_number && bytes(along) >= host_cache_line &&
         bytes(across) > 0 && bytes(across) < host_cache_line;
}

//! Chooses the vector axis, which should be long, and a cross axis if one helps.
inline void choose_axes(host_plan& plan, const loop_nest& nest) {
  constexpr index_t shortest_vector = 16;
  for (int axis = 1; axis < nest.rank && nest.extents[plan.vector_axis] < shortest_vector; ++axis) {
    if (nest.extents[axis] > nest.extents[plan.vector_axis]) plan.vector_axis = axis;
  }
  if (nest.size() < host_task_elements) return;  // Everything fits in the cache, so panels would not help.

  const auto has_transposed = [&](int along, int across) {
    return std::any_of(nest.arrays.begin(), nest.arrays.end(),
                       [&](const loop_nest::array& array) { return is_transposed(array, along, across); });
  };
  for (int axis = 0; axis < nest.rank && plan.cross_axis < 0; ++axis) {
    if (!has_transposed(plan.vector_axis, axis)) continue;
    // A job walks only reduced axes, so the cross axis must be one. If need be, swap the two axes.
    if (nest.reduced[axis]) {
      plan.cross_axis = axis;
    } else if (nest.reduced[plan.vector_axis] && nest.extents[axis] >= shortest_vector) {
      plan.cross_axis = std::exchange(plan.vector_axis, axis);
    }
  }
}

inline host_plan plan_host(const loop_nest& nest) {
  constexpr index_t most_partials = index_t{1} << 16;
  constexpr index_t enough_jobs = 256;

  host_plan plan;
  choose_axes(plan, nest);
  if (plan.cross_axis >= 0) plan.reduced.add(plan.cross_axis, nest.extents[plan.cross_axis]);
  for (int axis = 0; axis < nest.rank; ++axis) {
    const index_t extent =
        axis == plan.vector_axis ? ceil_div(nest.extents[axis], host_block) : nest.extents[axis];
    if (axis != plan.cross_axis) (nest.reduced[axis] ? plan.reduced : plan.kept).add(axis, extent);
  }
  if (!nest.reduced[plan.vector_axis]) {
    plan.width = static_cast<int>(std::min<index_t>(nest.extents[plan.vector_axis], host_block));
  }

  if (plan.kept.size < enough_jobs) {
    const index_t room = most_partials / (plan.kept.size * plan.width);
    plan.splits = std::max<index_t>(1, std::min({nest.size() / (plan.kept.size * host_task_elements),
                                                 most_host_tasks, room, plan.reduced.size}));
  }
  plan.tasks = std::min(wanted_tasks(nest.size()), plan.jobs());
  return plan;
}

}  // namespace lossfold::detail
