//! Turns a pass's shapes into the fewest nested loops. Axes of extent 1 are dropped, axes that are contiguous
//! in every array are merged, and the rest are sorted by stride. Every elementwise planner starts here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include <lossfold/detail/elementwise/schedule.hpp>

namespace lossfold::detail {

struct loop_nest {
  struct array {
    std::uintptr_t address = 0;
    index_t element_size = 0;
    index_t strides[max_rank] = {};
    bool per_element = false;  //!< Whether it is read or stored at every element.
    bool stored = false;
    bool is_iterator = false;  //!< If so, it has no address.
  };

  int rank = 0;                    //!< At least 1. Axis 0 is the innermost, with the smallest strides.
  index_t extents[max_rank] = {};  //!< None is 1, unless there is just one element.
  bool reduced[max_rank] = {};     //!< True for all, unless the pass has `per_output` channels.
  bool has_per_output = false;
  std::vector<array> arrays;  //!< One for each port.

  [[nodiscard]] index_t size() const {
    index_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= extents[axis];
    return count;
  }

  //! Whether there is one loop, over which every array is contiguous or a single value.
  [[nodiscard]] bool is_flat() const {
    bool flat = rank == 1 && !has_per_output;
    for (const array& a : arrays) flat = flat && (a.strides[0] == 0 || a.strides[0] == 1);
    return flat;
  }

  LOSSFOLD_OUT_OF_LINE void swap_axes(int i, int j) {
    std::swap(extents[i], extents[j]);
    std::swap(reduced[i], reduced[j]);
    for (array& a : arrays) std::swap(a.strides[i], a.strides[j]);
  }

  void remove_axis(int axis) { swap_axes(axis, --rank); }

  //! Whether the two axes can merge: in every array, one step along `outer` spans the whole of `inner`.
  [[nodiscard]] bool continues(int inner, int outer) const {
    bool joined = inner != outer && reduced[inner] == reduced[outer];
    for (const array& a : arrays) joined = joined && a.strides[outer] == a.strides[inner] * extents[inner];
    return joined;
  }

  //! The sum of the strides along `axis`, in bytes, of the arrays that are read or stored at every element.
  [[nodiscard]] LOSSFOLD_OUT_OF_LINE index_t bytes_per_step(int axis) const {
    index_t bytes = 0;
    for (const array& a : arrays) bytes += a.per_element ? std::abs(a.strides[axis]) * a.element_size : 0;
    return bytes;
  }
};

//! Returns false if no two axes can merge.
inline bool merge_two_axes(loop_nest& nest) {
  for (int inner = 0; inner < nest.rank; ++inner) {
    for (int outer = 0; outer < nest.rank; ++outer) {
      if (!nest.continues(inner, outer)) continue;
      nest.extents[inner] *= nest.extents[outer];
      nest.remove_axis(outer);
      return true;
    }
  }
  return false;
}

inline loop_nest make_loop_nest(const call_arrays& call, const dims& space, const scheduled_pass& pass) {
  loop_nest nest;
  nest.rank = space.rank();
  nest.has_per_output = pass.reduced != 0;
  nest.arrays = std::vector<loop_nest::array>(call.outputs.size() + call.inputs.size());
  // With no elements only `per_output` channels have addresses, and the reduced axes merge into one.
  const bool empty = element_count(space) == 0;
  for (std::size_t i = 0; i < nest.arrays.size(); ++i) {
    const bool is_output = i < call.outputs.size();
    if (is_output ? pass.roles[i] == role::skip : empty) continue;
    const layout& source = is_output ? call.outputs[i] : call.inputs[i - call.outputs.size()];
    loop_nest::array& array = nest.arrays[i];
    array = {source.address(),
             source.element_size,
             {},
             is_output ? pass.roles[i] == role::store : source.is_array(),
             is_output && pass.roles[i] == role::store,
             source.is_iterator};
    for (int axis = 0; axis < nest.rank; ++axis)
      array.strides[axis] = aligned_stride(source, axis, nest.rank);
  }
  for (int axis = nest.rank - 1; axis >= 0; --axis) {
    nest.extents[axis] = space[axis];
    nest.reduced[axis] = !nest.has_per_output || (pass.reduced >> axis & 1U) != 0;
    if (space[axis] == 1) nest.remove_axis(axis);
  }
  while (merge_two_axes(nest)) {
  }
  if (nest.rank == 0) {
    nest.rank = 1;
    nest.extents[0] = 1;
    nest.reduced[0] = true;
  }
  for (int sorted = 1; sorted < nest.rank; ++sorted) {
    for (int axis = sorted; axis > 0 && nest.bytes_per_step(axis) < nest.bytes_per_step(axis - 1); --axis) {
      nest.swap_axes(axis, axis - 1);
    }
  }
  return nest;
}

}  // namespace lossfold::detail
