//! A binary tree of bounding boxes over a set of points, in the plain form that actions take.
#pragma once

#include <lossfold/detail/matrices/matrix_ref.hpp>
#include <lossfold/detail/matrices/sweeps/block_list.hpp>
#include <lossfold/detail/matrices/tuning.hpp>
#include <lossfold/math.hpp>

namespace lossfold::detail {

inline constexpr int tree_axes = 3;

//! Points with fewer coordinates are padded with zeros.
template <class T>
using tree_point = values<T, tree_axes>;

template <class T>
struct box {
  tree_point<T> low;
  tree_point<T> high;

  LOSSFOLD_HD void include(const box& other) {
    LOSSFOLD_UNROLL
    for (int axis = 0; axis < tree_axes; ++axis) {
      low[axis] = other.low[axis] < low[axis] ? other.low[axis] : low[axis];
      high[axis] = other.high[axis] > high[axis] ? other.high[axis] : high[axis];
    }
  }

  //! The length of the longest edge, with each axis multiplied by its scale.
  [[nodiscard]] LOSSFOLD_HD T size(const tree_point<T>& scales) const {
    T longest = 0;
    LOSSFOLD_UNROLL
    for (int axis = 0; axis < tree_axes; ++axis) {
      const T edge = (high[axis] - low[axis]) * scales[axis];
      longest = edge > longest ? edge : longest;
    }
    return longest;
  }
};

//! Nodes are stored level by level, from the root at 0, so a first child has an odd index.
template <class T>
struct tree_node {
  box<T> bounds;      //!< As tight as its points allow.
  point_index begin;  //!< The range of its points, in the tree's order.
  point_index end;
  int parent;
  int first_child;  //!< 0 in a leaf.

  [[nodiscard]] LOSSFOLD_HD index_t points() const { return end - begin; }
};

struct point_range {
  index_t first;
  int count;
};

//! A tree at one order of interpolation. A node's proxies are a Chebyshev grid in its box, with `order`
//! points along each axis. Other nodes interact with a node's representatives: its proxies, or its own points
//! if it is a leaf or has no more points than a grid.
template <class T>
struct interpolated_tree {
  const tree_node<T>* nodes;
  const index_t* grids_before;  //!< For each node, how many earlier nodes have proxies.
  //! The points in the tree's order, and then the grids, each with its first axis varying fastest.
  matrix_ref<const T> representatives;
  index_t points;
  int order;
  int proxies;  //!< The points of a grid.

  [[nodiscard]] LOSSFOLD_HD bool has_proxies(int node) const {
    return nodes[node].first_child != 0 && nodes[node].points() > proxies;
  }

  //! The descendants of a node without proxies take no part in a product.
  [[nodiscard]] LOSSFOLD_HD bool is_used(int node) const {
    return node == 0 || has_proxies(nodes[node].parent);
  }

  [[nodiscard]] LOSSFOLD_HD point_range representatives_of(int node) const {
    if (has_proxies(node)) return {points + grids_before[node] * proxies, proxies};
    return {nodes[node].begin, static_cast<int>(nodes[node].points())};
  }
};

//! Binary search: the number of indices below `count` for which `holds` is true. They must come first.
template <class Predicate>
LOSSFOLD_HD index_t count_leading(index_t count, const Predicate& holds) {
  index_t low = 0;
  while (low < count) {
    const index_t middle = low + (count - low) / 2;
    if (holds(middle)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

}  // namespace lossfold::detail
