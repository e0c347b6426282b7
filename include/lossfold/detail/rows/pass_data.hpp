//! What an executor receives of a pass over rows: a tag to compile, and type-erased data to run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <utility>
#include <vector>

#include <lossfold/detail/plan/pass_data.hpp>
#include <lossfold/detail/rows/nest.hpp>
#include <lossfold/detail/rows/shapes.hpp>

namespace lossfold::detail {

//! An array of a pass over rows.
struct row_array {
  layout where;
  role part;
  bool is_row;  //!< Whether it is an operand with whole rows, or the gradient by one.
};

//! Sorts the axes across the rows by their strides, the smallest first. The axes that a gradient is `summed`
//! over come last, so that all the rows of one task add to the same elements of that gradient.
inline std::vector<int> order_axes(const std::vector<row_array>& arrays, const dims& rows, axis_set summed) {
  const auto cost = [&](int axis) {
    index_t bytes = 0;
    for (const row_array& array : arrays) {
      if (array.is_row)
        bytes += std::abs(aligned_stride(array.where, axis, rows.rank())) * array.where.element_size;
    }
    return std::pair{summed >> axis & 1U, bytes};
  };
  std::vector<int> order;
  for (int axis = rows.rank() - 1; axis >= 0; --axis) {
    if (rows[axis] == 1) continue;
    order.insert(
        std::find_if(order.begin(), order.end(), [&](int other) { return cost(axis) < cost(other); }), axis);
  }
  return order;
}

template <class Pass>
struct row_pass_tag {};

struct row_pass_data : pass_data {
  row_nest nest;
  std::vector<row_array> arrays;
  std::vector<row_strides> strides;

  //! Merges the axes in `order` wherever they are contiguous in every array.
  row_pass_data(const stage_data& stage, std::vector<row_array> all, const row_shapes& shapes,
                const std::vector<int>& order, index_t tasks)
      : pass_data(stage),
        nest{shapes.space[shapes.axis], element_count(shapes.rows), tasks, 0, shapes.short_length, {1}},
        arrays(std::move(all)) {
    const auto stride = [&](std::size_t i, int axis) {
      return arrays[i].where.has_elements() ? aligned_stride(arrays[i].where, axis, shapes.space.rank()) : 0;
    };
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      ports.push_back(port_of(arrays[i].where, arrays[i].part, false));
      strides.push_back({stride(i, shapes.axis), {}});
    }
    for (const int axis : order) {
      const int last = nest.rank - 1;
      bool continues = last >= 0;
      for (std::size_t i = 0; continues && i < arrays.size(); ++i)
        continues = stride(i, axis) == strides[i].across[last] * nest.extents[last];
      if (continues) {
        nest.extents[last] *= shapes.rows[axis];
      } else {
        for (std::size_t i = 0; i < arrays.size(); ++i) strides[i].across[nest.rank] = stride(i, axis);
        nest.extents[nest.rank++] = shapes.rows[axis];
      }
    }
    nest.rank = std::max(nest.rank, 1);
  }

  //! Whether the gradient by some row operand has this role.
  [[nodiscard]] bool has_row_gradient(role wanted) const {
    return std::any_of(arrays.begin(), arrays.end(),
                       [&](const row_array& array) { return array.part == wanted && array.is_row; });
  }

  //! Whether an output is also an input. `of_rows` checks the gradients by whole rows, and false the rest.
  [[nodiscard]] bool overwrites(bool of_rows) const {
    bool found = false;
    for (const row_array& output : arrays) {
      if (output.part == role::skip || output.is_row != of_rows) continue;
      for (const row_array& other : arrays)
        found |= &other != &output && other.where.data == output.where.data;
    }
    return found;
  }
};

}  // namespace lossfold::detail
