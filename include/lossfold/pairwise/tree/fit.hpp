//! Finds the lowest order of interpolation that meets a tolerance. Everything here waits.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include <lossfold/pairwise/tree/hierarchy.hpp>

namespace lossfold::detail {

template <class T>
inline constexpr double least_tolerance = std::is_same_v<T, float> ? 1e-5 : 1e-10;

template <class Executor, class T>
LOSSFOLD_LOCAL void check_finite(const Executor& executor, const matrix_ref<const T>& points,
                                 const char* side) {
  if (points.rows == 0) return;
  const auto first =
      static_cast<index_t>(fold_columns<reducer::min>(executor, points.rows, 1, unless_finite<T>{points})[0]);
  if (first < points.rows) {
    reject(side, " point ", first,
           " is not finite, so no box holds it; leave it out, or use the kernel matrix itself");
  }
}

template <class Executor, class T>
LOSSFOLD_LOCAL void check_hierarchical(const Executor& executor, const point_sets<T>& points,
                                       double tolerance) {
  open_context(executor).check_can_wait();
  if (points.dimension() < 1 || points.dimension() > tree_axes) {
    reject("a hierarchical matrix takes points in 1 to 3 dimensions, not ", points.dimension(),
           "; use the kernel matrix itself");
  }
  if (std::max(points.rows.rows, points.columns.rows) > tuning::pairwise::most_tree_points)
    reject("a hierarchical matrix takes at most 2^30 rows and columns; split it into blocks");
  checked("the tolerance", tolerance, tolerance > 0 && tolerance < 1, "between 0 and 1");
  if (static_cast<float>(tolerance) < static_cast<float>(least_tolerance<T>)) {
    reject("a tolerance of ", tolerance, " cannot be met, as the least for these points is ",
           least_tolerance<T>, "; use ", std::is_same_v<T, float> ? "points in double, or " : "",
           "the kernel matrix itself");
  }
  check_finite(executor, points.rows, "row");
  if (!points.is_one_set()) check_finite(executor, points.columns, "column");
}

//! Gives both trees proxies of that order, and lists the blocks between them.
template <class Executor, class T>
LOSSFOLD_LOCAL void set_order(const Executor& executor, hierarchy<T>& parts, const point_sets<T>& points,
                              const tree_point<T>& scales, int order) {
  constexpr int list_cost = 1 << 12;
  parts.spans = {};
  parts.rows.coordinates = parts.columns.coordinates = {};
  parts.rows = add_proxies(executor, parts.rows, points.rows, order);
  parts.columns =
      parts.has_one_tree() ? parts.rows : add_proxies(executor, parts.columns, points.columns, order);

  auto context = open_context(executor);
  const int nodes = parts.rows.node_count();
  list_sources<T> lists{{parts.rows.view, parts.columns.view, scales},
                        context.template allocate<index_t>(nodes + 1),
                        nullptr,
                        nullptr};
  for_each_item(executor, nodes, list_cost, lists);
  parts.spans = lasting_array<column_span>(executor, accumulate_counts(executor, lists.spans_before, nodes));
  if (parts.blocks.size == 0) parts.blocks = lasting_array<listed_block>(executor, nodes);
  lists.blocks = parts.blocks.data();
  lists.spans = parts.spans.data();
  for_each_item(executor, nodes, list_cost, lists);
}

//! The relative error of rows spread evenly through the tree: the greater of that for a few signed random
//! vectors together, and that for a positive one. It stops once it is above the tolerance.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL double sampled_error(const Executor& executor, const Matrix& matrix,
                                    const hierarchy<T>& parts) {
  // An odd stride does not keep to one corner of the leaves of a lattice.
  const index_t stride = std::max<index_t>(1, matrix.rows() / tuning::pairwise::checked_rows - 1) | 1;
  const auto every_sample = [&](matrix_ref<const T> rows) {
    rows.rows = ceil_div(matrix.rows(), stride);
    rows.row_stride *= stride;
    return rows;
  };
  Matrix sampled = parts.extend(matrix);
  sampled.points.rows = every_sample(sampled.points.rows);
  sampled.points.columns.rows = matrix.columns();

  auto context = open_context(executor);
  const tree_vector<T, 1> weights(context, parts.columns);
  const tree_vector<T, 1> sums(context, parts.rows);
  const auto both = allocate_columns<T>(context, sampled.rows(), 2);
  auto* const blocks = context.template allocate<listed_block>(parts.blocks.size);
  for_each_item(executor, parts.blocks.size, 1,
                keep_sampled<T>{parts.rows.nodes.data(), parts.blocks.data(), stride, blocks});

  const matrix_ref<T> trial = weights.array().some_rows(0, matrix.columns());
  std::vector<T> found(2 * both.rows);
  double errors[2] = {};
  double norms[2] = {};
  const auto relative = [&](int kind) { return errors[kind] == 0 ? 0 : errors[kind] / norms[kind]; };
  for (int i = 0; i <= tuning::pairwise::signed_trials && relative(1) <= parts.tolerance; ++i) {
    const int is_signed = i < tuning::pairwise::signed_trials ? 1 : 0;
    assign(executor, trial, trial_item{random_bits(parts.order(), i), -static_cast<double>(is_signed)});
    run_product<false>(executor, both.some_columns(0, 1), sampled, trial.read_only());
    weights.lift(executor);
    sum_blocks(executor, sums, matrix, parts, blocks, weights);
    assign(executor, both.some_columns(1, 1), every_sample(sums.array().read_only()));
    context.fetch(both.data, 2 * both.rows, found.data());
    for (index_t row = 0; row < both.rows; ++row) {
      if (!is_finite(found[row]) || !is_finite(found[both.rows + row]))
        reject(
            "the matrix's products are not finite; give the kernel a finite value at every distance, 0 too");
      norms[is_signed] = std::hypot(norms[is_signed], found[row]);
      errors[is_signed] = std::hypot(errors[is_signed], double{found[both.rows + row]} - found[row]);
    }
  }
  return std::max(relative(0), relative(1));
}

//! An order gains about a digit. It gives up once several in a row have not halved the error.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL void raise_order(const Executor& executor, hierarchy<T>& parts, const Matrix& matrix,
                                const tree_point<T>& scales) {
  using namespace tuning::pairwise;
  const double goal = parts.tolerance / error_margin;
  const auto digits = [](double ratio) { return static_cast<int>(std::log10(std::min(ratio, 1e10)) + 0.5); };
  double mark = std::numeric_limits<double>::max();
  for (int order = std::max(2, digits(1 / parts.tolerance)), stalls = 0;;) {
    set_order(executor, parts, matrix.points, scales, order);
    parts.error = sampled_error(executor, matrix, parts);
    if (parts.error <= goal) return;
    stalls = parts.error < mark / 2 ? 0 : stalls + 1;
    if (stalls == 0) mark = parts.error;
    if (stalls == most_stalls || order == most_order<T>) {
      reject("a tolerance of ", parts.tolerance, " cannot be met: at order ", order, " the error is still ",
             parts.error,
             ". The kernel is not smooth away from 0, or rounding hides its products; raise the ",
             "tolerance, or use the kernel matrix itself");
    }
    order = std::min(order + std::clamp(digits(parts.error / goal / 2), 1, 2), most_order<T>);
  }
}

//! For a `bound_matrix`. Each tree is of the matrix's points on that side, or is still to be built.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL hierarchy<T> fit_hierarchy(const Executor& executor, const Matrix& matrix, double tolerance,
                                          const point_tree<T>& rows, const point_tree<T>& columns) {
  using namespace tuning::pairwise;
  static_assert(!Matrix::takes_points,
                "lossfold: a hierarchical matrix needs a kernel of the squared distance");
  check_hierarchical(executor, matrix.points, tolerance);
  const matrix_ref<const T>& lengthscales = matrix.points.lengthscales;
  auto context = open_context(executor);
  check_lengthscales(context, lengthscales);

  hierarchy<T> parts;
  parts.tolerance = tolerance;
  parts.lengthscales = lasting_array<T>(executor, lengthscales.rows);
  assign(executor, matrix_ref<T>{parts.lengthscales.data(), lengthscales.rows, 1, 1, 0}, lengthscales);
  tree_point<T> scales{1, 1, 1};
  for (int axis = 0; axis < lengthscales.rows; ++axis)
    scales[axis] /= context.fetch(parts.lengthscales.data() + axis);
  if (std::min(matrix.rows(), matrix.columns()) <= most_exact_side ||
      matrix.rows() * matrix.columns() <= most_exact_entries)
    return parts;

  const auto tree_of = [&](const point_tree<T>& given, const matrix_ref<const T>& points) {
    return proxied_tree<T>{given.levels() > 0 ? given : build_tree(executor, points, scales), {}, {}};
  };
  parts.rows = tree_of(rows, matrix.points.rows);
  parts.columns = matrix.points.is_one_set() ? parts.rows : tree_of(columns, matrix.points.columns);
  raise_order(executor, parts, matrix, scales);
  return parts;
}

//! The product with other points as the rows.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL void multiply_at(const Executor& executor, const matrix_ref<T>& output,
                                bound_hierarchy<Matrix> matrix, const matrix_ref<const T>& points,
                                const matrix_ref<const T>& right) {
  if (matrix.parts->order() == 0) return multiply_at(executor, output, exact_part(matrix), points, right);
  matrix.points.rows = points;
  const hierarchy<T> parts = fit_hierarchy(executor, exact_part(matrix), matrix.parts->tolerance,
                                           point_tree<T>{}, matrix.parts->columns);
  matrix.parts = &parts;
  run_product<false>(executor, output, matrix, right);
}

}  // namespace lossfold::detail
