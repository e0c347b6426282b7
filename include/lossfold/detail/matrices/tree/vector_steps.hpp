//! Actions that permute arrays into and out of a tree's order, and the random vectors of the error check.
#pragma once

#include <lossfold/detail/matrices/random.hpp>
#include <lossfold/detail/matrices/tree/nodes.hpp>

namespace lossfold::detail {

//! Row `i` of `to` becomes row `order[i]` of `from`, padded with zeros. An item is an element of `to`.
template <class T>
struct gather_points {
  matrix_ref<const T> from;
  const point_index* order;
  matrix_ref<T> to;

  LOSSFOLD_HD void operator()(index_t item) const {
    const index_t row = item / to.columns;
    const index_t column = item % to.columns;
    to(row, column) = column < from.columns ? from(order[row], column) : 0;
  }
};

//! The inverse permutation.
template <class T>
struct scatter_points {
  matrix_ref<const T> from;
  const point_index* order;
  matrix_ref<T> to;

  LOSSFOLD_HD void operator()(index_t item) const {
    const index_t row = item / to.columns;
    const index_t column = item % to.columns;
    to(order[row], column) = from(row, column);
  }
};

template <class Item>
struct copy_item {
  const Item* from;
  Item* to;

  LOSSFOLD_HD void operator()(index_t i) const { to[i] = from[i]; }
};

//! The term of a random vector, uniform from `low` to 1.
struct trial_item {
  stl::uint64_t key;
  double low;

  LOSSFOLD_HD double operator()(index_t row, index_t /*column*/) const {
    return low + (1 - low) * uniform_draw(key, row);
  }
};

}  // namespace lossfold::detail
