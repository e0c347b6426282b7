//! The actions that add a level to a tree: they bound its nodes, partition their points and add children.
#pragma once

#include <lossfold/detail/matrices/tree/nodes.hpp>

namespace lossfold::detail {

//! A term whose minimum is the index of the first point that is not finite, or else the number of points.
template <class T>
struct first_non_finite {
  matrix_ref<const T> points;

  LOSSFOLD_HD index_t operator()(index_t row, index_t /*column*/) const {
    for (index_t axis = 0; axis < points.columns; ++axis) {
      if (!is_finite(points(row, axis))) return row;
    }
    return points.rows;
  }
};

//! A segment tree of bounding boxes, which gives the box of any range of the points in a few steps. Tier 0 is
//! the points, and each box of a later tier bounds `fan` boxes of the tier before.
template <class T>
struct box_tiers {
  static constexpr int fan = 16;

  matrix_ref<const T> points;
  const point_index* order;
  box<T>* boxes;  //!< The tiers from 1 on, in turn.

  [[nodiscard]] LOSSFOLD_HD tree_point<T> point(index_t i) const {
    return read_items<tree_axes>(points, order[i], 0);
  }

  //! `tier` is null for the points.
  [[nodiscard]] LOSSFOLD_HD box<T> item(const box<T>* tier, index_t i) const {
    if (tier != nullptr) return tier[i];
    const tree_point<T> corner = point(i);
    return {corner, corner};
  }

  [[nodiscard]] LOSSFOLD_HD box<T> around(index_t begin, index_t end) const {
    const box<T>* tier = nullptr;
    box<T> found = item(tier, begin);
    for (index_t size = points.rows; begin < end; begin /= fan, end /= fan, size /= fan) {
      for (; begin < end && begin % fan != 0; ++begin) found.include(item(tier, begin));
      for (; begin < end && end % fan != 0; --end) found.include(item(tier, end - 1));
      tier = tier == nullptr ? boxes : tier + size;
    }
    return found;
  }
};

template <class T>
struct fill_tier {
  box_tiers<T> tiers;
  const box<T>* below;
  box<T>* tier;

  LOSSFOLD_HD void operator()(index_t i) const {
    box<T> found = tiers.item(below, i * tiers.fan);
    for (int part = 1; part < tiers.fan; ++part) found.include(tiers.item(below, i * tiers.fan + part));
    tier[i] = found;
  }
};

//! The tree's deepest level so far. Its nodes are in the order of their points.
template <class T>
struct tree_level {
  tree_node<T>* nodes;
  int first;
  int count;
  index_t* splits_before;

  static LOSSFOLD_HD bool is_split(const tree_node<T>& node) {
    return node.points() > tuning::matrices::leaf_points;
  }
};

//! An item is a point.
template <class T>
struct make_root {
  tree_node<T>* root;
  point_index* order;
  index_t points;

  LOSSFOLD_HD void operator()(index_t i) const {
    order[i] = static_cast<point_index>(i);
    if (i == 0) *root = {{}, 0, static_cast<point_index>(points), 0, 0};
  }
};

//! An item is a node of the level.
template <class T>
struct find_bounds {
  tree_level<T> level;
  box_tiers<T> tiers;

  LOSSFOLD_HD void operator()(index_t i) const {
    tree_node<T>& node = level.nodes[level.first + i];
    node.bounds = tiers.around(node.begin, node.end);
    level.splits_before[i] = level.is_split(node) ? 1 : 0;
  }
};

//! Gives each point a sort key, so that a stable sort partitions every node at the middle of its longest
//! edge. The key is the node's first position for the first child, and its last for the second. A node of
//! coincident points is halved by position. A point in a leaf keeps its own position. An item is a point.
template <class T>
struct choose_child {
  tree_level<T> level;
  box_tiers<T> tiers;
  tree_point<T> scales;
  point_index* keys;

  LOSSFOLD_HD void operator()(index_t i) const {
    const tree_node<T>* const nodes = level.nodes + level.first;
    const index_t at = count_leading(level.count, [&](index_t node) { return nodes[node].end <= i; });
    keys[i] = static_cast<point_index>(i);
    if (at == level.count || nodes[at].begin > i || !level.is_split(nodes[at])) return;

    const tree_node<T> node = nodes[at];
    const tree_point<T> point = tiers.point(i);
    bool is_second = i - node.begin >= node.points() / 2;
    T longest = 0;
    LOSSFOLD_UNROLL
    for (int axis = 0; axis < tree_axes; ++axis) {
      const T low = node.bounds.low[axis];
      const T high = node.bounds.high[axis];
      if ((high - low) * scales[axis] <= longest) continue;
      longest = (high - low) * scales[axis];
      // The middle may round to either end.
      is_second = point[axis] > low && (point[axis] > low / 2 + high / 2 || point[axis] == high);
    }
    keys[i] = is_second ? node.end - 1 : node.begin;
  }
};

//! An item is a node of the level.
template <class T>
struct add_children {
  tree_level<T> level;
  const point_index* sorted_keys;

  LOSSFOLD_HD void operator()(index_t i) const {
    const int parent = level.first + static_cast<int>(i);
    tree_node<T>& node = level.nodes[parent];
    if (!level.is_split(node)) return;
    const auto middle =
        static_cast<point_index>(node.begin + count_leading(node.points(), [&](index_t place) {
                                   return sorted_keys[node.begin + place] == node.begin;
                                 }));
    node.first_child = level.first + level.count + 2 * static_cast<int>(level.splits_before[i]);
    level.nodes[node.first_child] = {{}, node.begin, middle, parent, 0};
    level.nodes[node.first_child + 1] = {{}, middle, node.end, parent, 0};
  }
};

}  // namespace lossfold::detail
