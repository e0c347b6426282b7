//! Chooses the rows on which a hierarchical matrix's error is measured, by stratified importance sampling.
//!
//! A few rows may hold most of a product, or of its error, and a uniform sample would miss them. So a row is
//! more likely to be drawn the larger its element of a pilot product is, and the more that element changes
//! with the order of interpolation. Each draw is weighted to undo that bias.
#pragma once

#include <lossfold/detail/matrices/actions.hpp>
#include <lossfold/detail/matrices/random.hpp>
#include <lossfold/detail/matrices/tree/nodes.hpp>

namespace lossfold::detail {

//! A reducer that gives the 2-norm, without overflow or underflow.
struct two_norm {
  template <class T>
  static LOSSFOLD_HD T identity() {
    return 0;
  }

  static LOSSFOLD_HD double combine(double a, double b) { return ::hypot(a, b); }
};

template <class T>
struct item_change {
  matrix_ref<T> now;
  matrix_ref<T> before;

  LOSSFOLD_HD double operator()(index_t row, index_t column) const {
    return static_cast<double>(now(row, column)) - before(row, column);
  }
};

//! The row's fraction of all rows, plus that of the product's squared norm, plus that of the change's.
template <class T>
struct row_importance {
  item_change<T> product;
  double norm;
  double change_norm;

  LOSSFOLD_HD double operator()(index_t row, index_t /*column*/ = 0) const {
    const double size = product.now(row) / norm;
    const double change = change_norm > 0 ? product(row, 0) / change_norm : 0;
    return 1 / static_cast<double>(product.now.rows) + size * size + change * change;
  }
};

//! An item is a draw. Each has its own equal stratum of the total importance, so the rows come out sorted.
template <class T>
struct draw_row {
  row_importance<T> importance;
  row_slices slices;          //!< Each is contiguous.
  matrix_ref<double> totals;  //!< The importance of each slice.
  stl::uint64_t key;
  point_index* rows;
  matrix_ref<double> weights;  //!< How many rows each draw stands for.

  LOSSFOLD_HD void operator()(index_t draw) const {
    double part = 0;
    for (index_t slice = 0; slice < slices.count; ++slice) part += totals(0, slice);
    part /= static_cast<double>(weights.rows);

    double rest = (static_cast<double>(draw) + uniform_draw(key, draw)) * part;
    index_t slice = 0;
    while (slices.end(slice) < slices.rows && rest >= totals(0, slice)) rest -= totals(0, slice++);
    index_t row = slices.first(slice);
    while (row + 1 < slices.end(slice) && rest >= importance(row)) rest -= importance(row++);
    rows[draw] = static_cast<point_index>(row);
    weights(draw) = part / importance(row);
  }
};

//! Copies the blocks, and empties those of the nodes that hold no drawn point. An item is a node.
template <class T>
struct keep_sampled {
  const tree_node<T>* nodes;
  const listed_block* all;
  const point_index* drawn;  //!< Sorted.
  int draws;
  listed_block* kept;

  LOSSFOLD_HD void operator()(index_t node) const {
    const index_t first = count_leading(draws, [&](index_t draw) { return drawn[draw] < nodes[node].begin; });
    kept[node] = all[node];
    if (first == draws || drawn[first] >= nodes[node].end) kept[node].rows = 0;
  }
};

}  // namespace lossfold::detail
