//! Divides a loop nest into tasks for the host. The division depends on the shapes alone, so the results do
//! not depend on the number of threads.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <lossfold/detail/elementwise/loop_nest.hpp>
#include <lossfold/detail/host/tuning.hpp>

namespace lossfold::detail {

//! Some of a nest's axes, with the first moving fastest. Their extents count blocks.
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
  //! If above 1, the vector axis is a short axis 0, and a block holds this many whole lines of it, end to
  //! end. They are neighbours along axis 1.
  int lines = 1;
  int output_axis = -1;  //!< The kept axis along which a block has several outputs, if there is one.
  axis_list kept;
  axis_list reduced;
  index_t splits = 1;
  index_t tasks = 1;
  int width = 1;  //!< The most outputs that one job has.

  [[nodiscard]] index_t jobs() const { return kept.size * splits; }

  //! The most indices of `axis` that one block covers.
  [[nodiscard]] int span(int axis) const {
    return axis == vector_axis ? host_block : (axis == 1 ? lines : 1);
  }
};

//! Whether an array can be copied through a panel (host_panels.hpp).
inline bool fits_panel(const loop_nest::array& array) {
  const bool is_number = array.element_size <= 8 && (array.element_size & (array.element_size - 1)) == 0;
  return array.per_element && !array.is_iterator && is_number;
}

//! Whether each step `along` one axis reaches a new cache line, while steps `across` another stay within one.
inline bool is_transposed(const loop_nest::array& array, int along, int across) {
  const auto bytes = [&](int axis) { return std::abs(array.strides[axis]) * array.element_size; };
  return fits_panel(array) && bytes(along) >= host_cache_line && bytes(across) > 0 &&
         bytes(across) < host_cache_line;
}

//! Whether one stride does not lead from the end of each line along axis 0 to the start of the next.
inline bool has_broken_lines(const loop_nest& nest, const loop_nest::array& array) {
  return array.per_element && array.strides[1] != array.strides[0] * nest.extents[0];
}

//! The plan's `lines`. A block costs as much as about a hundred elements, so short lines should share one.
inline int lines_of_block(const loop_nest& nest) {
  constexpr index_t least_block = 32;
  constexpr index_t longest_line = host_block / 4;
  if (nest.rank < 2 || nest.size() == 0 || nest.extents[0] > longest_line) return 1;
  if (!nest.reduced[0] && !nest.reduced[1]) return 1;  // A block's outputs must lie along one axis.
  const index_t lines = std::min(host_block / nest.extents[0], nest.extents[1]);
  const auto can_join_lines = [&](const loop_nest::array& array) {
    return !has_broken_lines(nest, array) ||
           (!array.stored && fits_panel(array) && !is_transposed(array, 0, 1));
  };
  const bool pays = lines * nest.extents[0] >= least_block;
  return pays && std::all_of(nest.arrays.begin(), nest.arrays.end(), can_join_lines) ? static_cast<int>(lines)
                                                                                     : 1;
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
  plan.lines = lines_of_block(nest);
  if (plan.lines == 1) choose_axes(plan, nest);
  if (plan.cross_axis >= 0) plan.reduced.add(plan.cross_axis, nest.extents[plan.cross_axis]);
  for (int axis = 0; axis < nest.rank; ++axis) {
    if (axis == plan.cross_axis) continue;
    const int span = plan.span(axis);
    (nest.reduced[axis] ? plan.reduced : plan.kept).add(axis, ceil_div(nest.extents[axis], span));
    if (span > 1 && !nest.reduced[axis]) {
      plan.output_axis = axis;
      plan.width = static_cast<int>(std::min<index_t>(nest.extents[axis], span));
    }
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
