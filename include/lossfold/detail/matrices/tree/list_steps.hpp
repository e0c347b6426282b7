//! Builds the interaction lists, by a dual-tree traversal of the rows' tree and the columns' tree.
//!
//! A pair of nodes is a block of the matrix if their boxes are well separated, relative to the size of those
//! that have proxies. Otherwise the larger node is replaced by its children. The rule treats both trees
//! alike, so the approximation of a symmetric matrix is symmetric.
#pragma once

#include <lossfold/detail/matrices/tree/nodes.hpp>

namespace lossfold::detail {

template <class T>
struct dual_traversal {
  interpolated_tree<T> rows;
  interpolated_tree<T> columns;
  tree_point<T> scales;
  double least_gap;  //!< Between well separated boxes, as a fraction of the longest edge.

  //! Calls `visit(representatives)` for each column node that forms a block with the row node `target`, which
  //! must be used. It follows only the pairs on the path to `target`, and backtracks without a stack.
  template <class Visit>
  LOSSFOLD_HD void for_each_source(int target, const Visit& visit) const {
    int row = 0;
    int column = 0;
    for (;;) {
      const turn of_row = turn_of(rows, row);
      const turn of_column = turn_of(columns, column);
      const bool splits_row = !of_column.precedes(of_row);
      if (are_apart(row, column, splits_row ? of_row.size : of_column.size)) {
        if (row == target) visit(columns.representatives_of(column));
      } else if (!splits_row || row != target) {
        if (splits_row) row = child_towards(row, target);
        if (!of_row.precedes(of_column)) column = columns.nodes[column].first_child;
        continue;
      }
      while (column % 2 == 0) {
        if (column == 0) return;
        column = columns.nodes[column].parent;
      }
      const turn resumed = turn_of(columns, columns.nodes[column++].parent);
      while (row != 0 && resumed.precedes(turn_of(rows, rows.nodes[row].parent)))
        row = rows.nodes[row].parent;
    }
  }

 private:
  //! A node's priority for being split. A parent precedes its children, and one without proxies never splits.
  struct turn {
    T size;
    int node;

    [[nodiscard]] LOSSFOLD_HD bool precedes(const turn& other) const {
      return size > other.size || (size == other.size && node < other.node);
    }
  };

  [[nodiscard]] LOSSFOLD_HD turn turn_of(const interpolated_tree<T>& tree, int node) const {
    return {tree.has_proxies(node) ? tree.nodes[node].bounds.size(scales) : -1, node};
  }

  [[nodiscard]] LOSSFOLD_HD int child_towards(int row, int target) const {
    const int first = rows.nodes[row].first_child;
    return rows.nodes[target].begin < rows.nodes[first].end ? first : first + 1;
  }

  [[nodiscard]] LOSSFOLD_HD bool are_apart(int row, int column, T size) const {
    if (size <= 0) return true;  // Neither node is interpolated, or its box is a single point.
    const box<T>& a = rows.nodes[row].bounds;
    const box<T>& b = columns.nodes[column].bounds;
    const T unit = 1 / size;
    T squared_gap = 0;
    LOSSFOLD_UNROLL
    for (int axis = 0; axis < tree_axes; ++axis) {
      const T gap = a.low[axis] > b.low[axis] ? a.low[axis] - b.high[axis] : b.low[axis] - a.high[axis];
      const T relative = gap > 0 ? gap * scales[axis] * unit : 0;
      squared_gap += relative * relative;
    }
    return squared_gap >= T(least_gap * least_gap);
  }
};

//! Writes each row node's interaction list. If `blocks` is null, it only counts the node's spans into
//! `spans_before`. An item is a node.
template <class T>
struct list_sources {
  dual_traversal<T> traversal;
  index_t* spans_before;
  listed_block* blocks;
  column_span* spans;

  LOSSFOLD_HD void operator()(index_t item) const {
    const auto node = static_cast<int>(item);
    column_span* const list = blocks == nullptr ? nullptr : spans + spans_before[node];
    point_range rows{};
    index_t count = 0;
    point_index columns = 0;
    if (traversal.rows.is_used(node)) {
      rows = traversal.rows.representatives_of(node);
      traversal.for_each_source(node, [&](const point_range& source) {
        if (blocks != nullptr)
          list[count] = {columns + source.count, static_cast<point_index>(source.first) - columns};
        columns += source.count;
        ++count;
      });
    }
    if (blocks == nullptr) {
      spans_before[node] = count;
    } else {
      blocks[node] = {
          static_cast<point_index>(rows.first), static_cast<point_index>(rows.count), columns, {list}};
    }
  }
};

//! The term of the number of entries that a product evaluates for each node.
struct block_entries {
  const listed_block* blocks;

  LOSSFOLD_HD double operator()(index_t node, index_t /*column*/) const {
    return static_cast<double>(blocks[node].rows) * static_cast<double>(blocks[node].columns);
  }
};

}  // namespace lossfold::detail
