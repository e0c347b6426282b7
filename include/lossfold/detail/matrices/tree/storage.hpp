//! What trees and dense factors need of an executor: lasting memory, a sort and teams. These are the host's.
#pragma once

#include <cstddef>
#include <memory>
#include <numeric>
#include <vector>

#include <lossfold/detail/matrices/sweeps/block_list.hpp>
#include <lossfold/detail/matrices/team.hpp>
#include <lossfold/host_executor.hpp>

namespace lossfold::detail {

template <class Executor>
std::shared_ptr<void> allocate_lasting(const Executor& /*executor*/, index_t bytes) {
  static_assert(!Executor::on_device, "lossfold: for a GPU, include <lossfold/lossfold.cuh>");
  return std::shared_ptr<std::byte[]>(new std::byte[static_cast<std::size_t>(bytes)]);
}

//! Its copies share its items.
template <class Item>
struct lasting_array {
  std::shared_ptr<void> memory;
  index_t size = 0;

  lasting_array() = default;
  template <class Executor>
  lasting_array(const Executor& executor, index_t count) : size(count) {
    if (count > 0) memory = allocate_lasting(executor, bytes());
  }

  [[nodiscard]] Item* data() const { return static_cast<Item*>(memory.get()); }
  [[nodiscard]] index_t bytes() const { return size * index_t{sizeof(Item)}; }
};

//! The arrays of a stable sort by keys that are below `count`.
struct keyed_items {
  const point_index* keys;
  const point_index* items;
  point_index* sorted_keys;
  point_index* sorted_items;
  index_t count;
};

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

//! As `for_each_item`.
template <class Action>
void for_each_team(const host_executor& executor, index_t count, index_t cost, const Action& action) {
  for_each_item(executor, count, cost, [&](index_t item) {
    typename Action::scratch scratch;
    action(item, scratch);
  });
}

//! Runs `prefix_sums`, and waits for the sum of all.
template <class Executor>
LOSSFOLD_LOCAL index_t accumulate_counts(const Executor& executor, index_t* counts, index_t count) {
  for_each_team(executor, 1, 1, prefix_sums{counts, count});
  return open_context(executor).fetch(counts + count);
}

}  // namespace lossfold::detail
