//! The product of a hierarchical matrix: an H²-matrix with Chebyshev interpolation, as in the black-box fast
//! multipole method. The rows and the columns each have a tree, and a product has three passes:
//! - upward: the columns' weights are anterpolated onto the proxies of each node, from the leaves up;
//! - across: a sweep sums the kernel function between the representatives (nodes.hpp) of interacting nodes;
//! - downward: the sums at the rows' proxies are interpolated onto their children, from the root down.
#pragma once

#include <lossfold/detail/matrices/operator.hpp>
#include <lossfold/detail/matrices/sweeps/products.hpp>
#include <lossfold/detail/matrices/tree/list_steps.hpp>
#include <lossfold/detail/matrices/tree/tree.hpp>

namespace lossfold::detail {

//! Everything that a hierarchical matrix owns. Its type does not depend on the kernel function.
template <class T>
struct hierarchy {
  double tolerance = 0;
  double error = 0;
  double least_gap = tuning::matrices::least_gap;
  lasting_array<T> lengthscales;
  tree_point<T> scales{1, 1, 1};  //!< The reciprocals of the lengthscales.
  proxied_tree<T> rows;
  proxied_tree<T> columns;
  lasting_array<listed_block> blocks;  //!< One for each node of the rows' tree.
  lasting_array<column_span> spans;

  //! The order of interpolation, or 0 if products are exact.
  [[nodiscard]] int order() const { return rows.view.order; }
  [[nodiscard]] bool has_one_tree() const { return rows.nodes.data() == columns.nodes.data(); }

  [[nodiscard]] block_list list(const listed_block* some) const {
    return {some, blocks.size, std::max(rows.view.proxies, tuning::matrices::leaf_points)};
  }

  //! `matrix` with the representatives as its points.
  template <class Matrix>
  [[nodiscard]] Matrix extend(Matrix matrix) const {
    matrix.points.rows = rows.view.representatives;
    matrix.points.columns = columns.view.representatives;
    return matrix;
  }

  [[nodiscard]] index_t bytes() const {
    return lengthscales.bytes() + rows.bytes() + (has_one_tree() ? 0 : columns.bytes()) + blocks.bytes() +
           spans.bytes();
  }
};

//! `Width` numbers for each representative of a tree, in `context`'s scratch memory.
template <class T, int Width>
struct LOSSFOLD_LOCAL tree_vector {
  const proxied_tree<T>& tree;
  values<T, Width>* items;

  template <class Context>
  tree_vector(Context& context, const proxied_tree<T>& over)
      : tree(over), items(context.template allocate<values<T, Width>>(over.view.representatives.rows)) {}

  [[nodiscard]] matrix_ref<T> array() const {
    return {reinterpret_cast<T*>(items), tree.view.representatives.rows, Width, Width, 1};
  }
  [[nodiscard]] index_t node_cost() const { return index_t{tree.view.proxies} * tree.view.proxies; }

  //! Computes the proxies' weights from those of the points.
  template <class Executor>
  void upward_pass(const Executor& executor) const {
    for (int level = tree.levels() - 2; level >= 0; --level) {
      for_each_team(executor, tree.level_size(level), node_cost(),
                    anterpolate_weights<T, Width>{tree.view, tree.level_starts[level], items});
    }
  }

  template <class Executor>
  void load(const Executor& executor, const matrix_ref<const T>& sides) const {
    for_each_item(executor, sides.rows * Width, 1, gather_points<T>{sides, tree.order.data(), array()});
    upward_pass(executor);
  }
};

//! The passes across and downward. They leave the product in `sums`, for the points that `blocks` cover.
template <class Executor, class Matrix, class T, int Width>
LOSSFOLD_LOCAL void sum_blocks(const Executor& executor, const tree_vector<T, Width>& sums,
                               const Matrix& matrix, const hierarchy<T>& parts, const listed_block* blocks,
                               const tree_vector<T, Width>& weights) {
  sweep_blocks(
      executor,
      product_task<Matrix, Width>{{parts.extend(matrix), {}, 1}, weights.array().read_only(), sums.array()},
      parts.list(blocks));
  const proxied_tree<T>& tree = parts.rows;
  for (int level = 0; level < tree.levels() - 1; ++level) {
    for_each_team(executor, tree.level_size(level), sums.node_cost(),
                  interpolate_sums<T, Width>{tree.view, blocks, tree.level_starts[level], sums.items});
  }
}

//! A `bound_matrix` whose products go through `parts`.
template <class Matrix>
struct bound_hierarchy : Matrix {
  const hierarchy<typename Matrix::number>* parts;
};

template <class Matrix>
Matrix exact_part(const bound_hierarchy<Matrix>& matrix) {
  return matrix;
}

template <int Width, class Executor, class Matrix, class T>
LOSSFOLD_LOCAL void multiply_panels(const Executor& executor, const matrix_ref<T>& output,
                                    const bound_hierarchy<Matrix>& matrix, const matrix_ref<const T>& right) {
  const hierarchy<T>& parts = *matrix.parts;
  auto context = open_context(executor);
  const tree_vector<T, Width> weights(context, parts.columns);
  const tree_vector<T, Width> sums(context, parts.rows);
  for (index_t first = 0; first < right.columns; first += Width) {
    weights.load(executor, right.some_columns(first, Width));
    sum_blocks(executor, sums, exact_part(matrix), parts, parts.blocks.data(), weights);
    const matrix_ref<T> panel = output.some_columns(first, Width);
    for_each_item(executor, panel.rows * panel.columns, 1,
                  scatter_points<T>{sums.array().read_only(), parts.rows.order.data(), panel});
  }
}

template <bool MayBeWide, class Executor, class Matrix, class T>
LOSSFOLD_LOCAL void run_product(const Executor& executor, const matrix_ref<T>& output,
                                const bound_hierarchy<Matrix>& matrix, const matrix_ref<const T>& right) {
  if (matrix.parts->order() == 0) return run_product<MayBeWide>(executor, output, exact_part(matrix), right);
  if constexpr (MayBeWide) {
    if (right.columns > tuning::matrices::separate_sides)
      return multiply_panels<tuning::matrices::shared_sides<T>>(executor, output, matrix, right);
  }
  multiply_panels<1>(executor, output, matrix, right);
}

//! The downward pass is the transpose of the upward one. So `leftᵀ H right` is a sum over the blocks, after
//! an upward pass on both vectors.
template <class Executor, class Output, class Matrix, class T, int Width>
LOSSFOLD_LOCAL void run_parameter_gradient(const Executor& executor, const matrix_ref<Output>& output,
                                           const bound_hierarchy<Matrix>& matrix,
                                           const bilinear_weights<T, Width>& weights) {
  const hierarchy<T>& parts = *matrix.parts;
  if (parts.order() == 0 || weights.groups() == 0)
    return run_parameter_gradient(executor, output, exact_part(matrix), weights);
  auto context = open_context(executor);
  const tree_vector<T, Width> left(context, parts.rows);
  const tree_vector<T, Width> right(context, parts.columns);
  const auto panels = allocate_columns<double>(context, output.rows, weights.groups());
  for (index_t panel = 0; panel < panels.columns; ++panel) {
    left.load(executor, weights.left.some_columns(panel * Width, Width));
    right.load(executor, weights.right.some_columns(panel * Width, Width));
    sum_parameter_slopes(
        executor, panels.some_columns(panel, 1), parts.extend(exact_part(matrix)),
        bilinear_weights<T, Width>{left.array().read_only(), right.array().read_only()},
        [&](const auto& task) { sweep_blocks(executor, task, parts.list(parts.blocks.data())); });
  }
  join_slices<reducer::sum>(executor, output, panels);
}

}  // namespace lossfold::detail
