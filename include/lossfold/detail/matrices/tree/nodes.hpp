//! A binary tree of boxes over a set of points, as the steps see it.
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

  //! Of the longest edge, with each axis multiplied by its scale.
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
  point_index begin;  //!< Of its points, in the tree's order.
  point_index end;
  int parent;
  int first_child;  //!< 0 in a leaf.

  [[nodiscard]] LOSSFOLD_HD index_t points() const { return end - begin; }
};

struct stand_in_range {
  index_t first;
  int count;
};

//! A tree at one order of interpolation. Other nodes see a node through its stand-ins: its proxies, which are
//! a grid of `order` points along each axis of its box, or else its own points if those are as few.
template <class T>
struct interpolated_tree {
  const tree_node<T>* nodes;
  const index_t* grids_before;    //!< For each node.
  matrix_ref<const T> stand_ins;  //!< The points in the tree's order, and then the grids, first axis fastest.
  index_t points;
  int order;
  int proxies;  //!< In a grid.

  [[nodiscard]] LOSSFOLD_HD bool has_proxies(int node) const {
    return nodes[node].first_child != 0 && nodes[node].points() > proxies;
  }

  //! The nodes below one without proxies are not.
  [[nodiscard]] LOSSFOLD_HD bool is_used(int node) const {
    return node == 0 || has_proxies(nodes[node].parent);
  }

  [[nodiscard]] LOSSFOLD_HD stand_in_range stand_ins_of(int node) const {
    if (has_proxies(node)) return {points + grids_before[node] * proxies, proxies};
    return {nodes[node].begin, static_cast<int>(nodes[node].points())};
  }
};

}  // namespace lossfold::detail
