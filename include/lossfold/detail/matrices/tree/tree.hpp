//! Builds a k-d tree over a set of points, and places its proxies. Both steps synchronize the stream.
#pragma once

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include <lossfold/detail/matrices/columns.hpp>
#include <lossfold/detail/matrices/tree/interpolation_steps.hpp>
#include <lossfold/detail/matrices/tree/split_steps.hpp>
#include <lossfold/detail/matrices/tree/vector_steps.hpp>

namespace lossfold::detail {

//! The arrays of a stable sort of `count` items, whose keys are below `count`.
struct keyed_items {
  const point_index* keys;
  const point_index* items;
  point_index* sorted_keys;
  point_index* sorted_items;
  index_t count;
};

//! The host's counting sort. A GPU's executor overloads it.
template <class Executor>
void sort_by_key(const Executor& /*executor*/, const keyed_items& arrays) {
  static_assert(!Executor::on_device,
                "lossfold: for a hierarchical matrix on a GPU, include <lossfold/hierarchical.cuh>");
  std::vector<point_index> places(arrays.count + 1);
  for (index_t i = 0; i < arrays.count; ++i) ++places[arrays.keys[i] + 1];
  std::partial_sum(places.begin(), places.end(), places.begin());
  for (index_t i = 0; i < arrays.count; ++i) {
    const point_index place = places[arrays.keys[i]]++;
    arrays.sorted_keys[place] = arrays.keys[i];
    arrays.sorted_items[place] = arrays.items[i];
  }
}

//! A tree, which has no levels until it is built. `order` lists the points so that each node's are adjacent.
template <class T>
struct point_tree {
  lasting_array<point_index> order;
  lasting_array<tree_node<T>> nodes;
  std::vector<int> level_starts;  //!< Each level's first node, and then the number of nodes.

  [[nodiscard]] int levels() const { return std::max(0, static_cast<int>(level_starts.size()) - 1); }
  [[nodiscard]] int level_size(int level) const { return level_starts[level + 1] - level_starts[level]; }
  [[nodiscard]] int node_count() const { return level_starts.back(); }
};

template <class Executor, class T>
LOSSFOLD_LOCAL void fill_tiers(const Executor& executor, const box_tiers<T>& tiers) {
  const box<T>* below = nullptr;
  box<T>* tier = tiers.boxes;
  for (index_t size = tiers.points.rows / tiers.fan; size > 0; size /= tiers.fan) {
    for_each_item(executor, size, tiers.fan, fill_tier<T>{tiers, below, tier});
    below = std::exchange(tier, tier + size);
  }
}

//! Bisects each box along its longest edge, a level at a time, until it holds at most `leaf_points`. There
//! must be at least one point, and all must be finite.
template <class Executor, class T>
LOSSFOLD_LOCAL point_tree<T> build_tree(const Executor& executor, const matrix_ref<const T>& points,
                                        const tree_point<T>& scales) {
  constexpr int search_cost = 32;
  const index_t count = points.rows;
  point_tree<T> tree{{executor, count}, {executor, 1 + 4 * count / tuning::matrices::leaf_points}, {0, 1}};
  auto context = open_context(executor);
  auto* const keys = context.template allocate<point_index>(2 * count);
  auto* const boxes = context.template allocate<box<T>>(count / (box_tiers<T>::fan - 1));
  auto* const splits_before =
      context.template allocate<index_t>(2 + 2 * count / tuning::matrices::leaf_points);
  auto* spare = context.template allocate<point_index>(count);
  point_index* order = tree.order.data();

  for_each_item(executor, count, 1, make_root<T>{tree.nodes.data(), order, count});
  for (int depth = 0;; ++depth) {
    tree_level<T> level{tree.nodes.data(), tree.level_starts[depth], tree.level_size(depth), splits_before};
    const box_tiers<T> tiers{points, order, boxes};
    fill_tiers(executor, tiers);
    for_each_item(executor, level.count, search_cost, find_bounds<T>{level, tiers});
    const index_t nodes = tree.node_count() + 2 * accumulate_counts(executor, splits_before, level.count);
    if (nodes == tree.node_count()) break;
    if (nodes > tree.nodes.size) {
      const auto outgrown =
          std::exchange(tree.nodes, lasting_array<tree_node<T>>(executor, nodes / 2 * 3 + 1));
      level.nodes = tree.nodes.data();
      for_each_item(executor, tree.node_count(), 1, copy_item<tree_node<T>>{outgrown.data(), level.nodes});
    }
    for_each_item(executor, count, search_cost, choose_child<T>{level, tiers, scales, keys});
    sort_by_key(executor, keyed_items{keys, order, keys + count, spare, count});
    std::swap(order, spare);
    for_each_item(executor, level.count, search_cost, add_children<T>{level, keys + count});
    tree.level_starts.push_back(static_cast<int>(nodes));
  }
  if (order != tree.order.data()) for_each_item(executor, count, 1, copy_item<point_index>{order, spare});
  return tree;
}

//! Owns what an `interpolated_tree` refers to.
template <class T>
struct proxied_tree : point_tree<T> {
  lasting_array<index_t> grids_before;
  lasting_array<T> coordinates;
  interpolated_tree<T> view{};

  [[nodiscard]] index_t bytes() const {
    return this->order.bytes() + this->nodes.bytes() + grids_before.bytes() + coordinates.bytes();
  }
};

template <class Executor, class T>
LOSSFOLD_LOCAL proxied_tree<T> add_proxies(const Executor& executor, const point_tree<T>& tree,
                                           const matrix_ref<const T>& points, int order) {
  const index_t dimension = points.columns;
  const int nodes = tree.node_count();
  proxied_tree<T> result{tree, {executor, nodes + 1}, {}};
  index_t* const grids_before = result.grids_before.data();
  interpolated_tree<T>& view = result.view = {tree.nodes.data(), grids_before, {}, points.rows, order, 1};
  for (index_t axis = 0; axis < dimension; ++axis) view.proxies *= order;

  for_each_item(executor, nodes, 1, count_grids<T>{view, grids_before});
  const index_t count = points.rows + accumulate_counts(executor, grids_before, nodes) * view.proxies;
  if (count > std::numeric_limits<point_index>::max())
    reject(points.rows, " points need 2^32 or more proxies; split the matrix into blocks");
  result.coordinates = lasting_array<T>(executor, count * dimension);
  const matrix_ref<T> representatives{result.coordinates.data(), count, dimension, dimension, 1};
  view.representatives = representatives.read_only();
  for_each_item(executor, points.rows * dimension, 1,
                gather_points<T>{points, tree.order.data(), representatives});
  for_each_team(executor, nodes, view.proxies, place_proxies<T>{view, representatives});
  return result;
}

}  // namespace lossfold::detail
