//! Builds a hierarchical matrix: it raises the order of interpolation until the measured error meets the
//! tolerance. Everything here synchronizes the stream.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include <lossfold/detail/matrices/tree/check.hpp>

namespace lossfold::detail {

template <class T>
inline constexpr double least_tolerance = std::is_same_v<T, float> ? 1e-5 : 1e-10;

template <class Executor, class T>
LOSSFOLD_LOCAL void check_finite(const Executor& executor, const matrix_ref<const T>& points,
                                 const char* noun) {
  if (points.rows == 0) return;
  const auto first = static_cast<index_t>(
      fold_columns<reducer::min>(executor, points.rows, 1, first_non_finite<T>{points})[0]);
  if (first < points.rows) {
    reject(noun, " point ", first,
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
  if (std::max(points.rows.rows, points.columns.rows) > tuning::matrices::most_tree_points)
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
                              int order) {
  constexpr int list_cost = 1 << 12;
  parts.spans = {};
  parts.rows.coordinates = parts.columns.coordinates = {};
  parts.rows = add_proxies(executor, parts.rows, points.rows, order);
  parts.columns =
      parts.has_one_tree() ? parts.rows : add_proxies(executor, parts.columns, points.columns, order);

  auto context = open_context(executor);
  const int nodes = parts.rows.node_count();
  list_sources<T> lists{{parts.rows.view, parts.columns.view, parts.scales, parts.least_gap},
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

enum class fit_outcome : std::uint8_t {
  met,
  missed,
  all_zero  //!< The pilot product is zero, so nothing shows which rows to check.
};

//! Raises the order until the error meets the tolerance with its margin; each order gains about a digit. If
//! an order does not halve the error, rounding may be the limit, so only the least margin is then required.
//! After `most_stalls` such orders in a row, it gives up.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL fit_outcome raise_order(const Executor& executor, hierarchy<T>& parts, const Matrix& matrix) {
  using namespace tuning::matrices;
  const auto digits = [](double ratio) {
    return static_cast<int>(std::lround(std::log10(std::min(ratio, 1e10))));
  };
  double mark = std::numeric_limits<double>::max();
  auto context = open_context(executor);
  item_change<T> pilots{allocate_columns<T>(context, matrix.rows(), 1),
                        allocate_columns<T>(context, matrix.rows(), 1)};
  const auto try_order = [&](int order) {
    set_order(executor, parts, matrix.points, order);
    std::swap(pilots.now, pilots.before);
    take_pilot_product(executor, pilots.now, matrix, parts);
  };
  int order = std::max(2, 1 + digits(1 / parts.tolerance));
  try_order(order > 2 ? order - 1 : order + 1);
  for (int stalls = 0;;) {
    try_order(order);
    const row_importance<T> importance = weigh_rows(executor, pilots);
    if (importance.norm == 0) return fit_outcome::all_zero;
    const checked_error found = check_error(executor, matrix, parts, importance);
    parts.error = found.error;
    stalls = parts.error < mark / 2 ? 0 : stalls + 1;
    if (stalls == 0) mark = parts.error;
    const bool is_final = stalls > 0 || order == most_order<T>;
    if ((is_final ? error_margin * found.error : found.for_other_vectors) <= parts.tolerance)
      return fit_outcome::met;
    if (stalls == most_stalls || order == most_order<T>) return fit_outcome::missed;
    order = std::min(order + std::clamp(digits(found.for_other_vectors / parts.tolerance / 2), 1, 2),
                     most_order<T>);
  }
}

//! Where a product comes from the kernel function's far tail, that is too steep to interpolate at any order
//! unless the boxes are smaller for their distance. So after a miss the required gap is doubled, for as long
//! as the blocks have few entries.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL fit_outcome meet_tolerance(const Executor& executor, hierarchy<T>& parts,
                                          const Matrix& matrix) {
  constexpr double widest_gap = 64;
  const auto few_entries =
      static_cast<double>(tuning::matrices::most_exact_extent * (matrix.rows() + matrix.columns()));
  for (;; parts.least_gap *= 2) {
    const fit_outcome outcome = raise_order(executor, parts, matrix);
    if (outcome != fit_outcome::missed) return outcome;
    const double entries =
        fold_columns(executor, parts.blocks.size, 1, block_entries{parts.blocks.data()})[0];
    if (entries > few_entries || 2 * parts.least_gap > widest_gap) {
      reject("a tolerance of ", parts.tolerance, " cannot be met: at order ", parts.order(),
             " the error is still ", parts.error,
             ". The kernel is not smooth away from 0, or rounding hides its products; raise the ",
             "tolerance, or use the kernel matrix itself");
    }
  }
}

//! `matrix` is a `bound_matrix`. `rows` and `columns` are the trees of its points, or are empty and are then
//! built. A small matrix, or one whose products are all zero, gets order 0.
template <class Executor, class Matrix, class T>
LOSSFOLD_LOCAL hierarchy<T> fit_hierarchy(const Executor& executor, const Matrix& matrix, double tolerance,
                                          const point_tree<T>& rows, const point_tree<T>& columns) {
  using namespace tuning::matrices;
  static_assert(!Matrix::takes_points,
                "lossfold: a hierarchical matrix needs a kernel of the squared distance");
  check_hierarchical(executor, matrix.points, tolerance);
  const matrix_ref<const T>& lengthscales = matrix.points.lengthscales;
  auto context = open_context(executor);
  check_lengthscales(context, lengthscales);

  hierarchy<T> parts;
  parts.tolerance = tolerance;
  parts.lengthscales = lasting_array<T>(executor, lengthscales.rows);
  assign(executor, parts.lengthscales.column(), lengthscales);
  for (int axis = 0; axis < least(lengthscales.rows, item_count<tree_point<T>>); ++axis)
    parts.scales[axis] /= context.fetch(parts.lengthscales.data() + axis);
  if (std::min(matrix.rows(), matrix.columns()) <= most_exact_extent ||
      matrix.rows() * matrix.columns() <= most_exact_entries)
    return parts;

  const auto tree_of = [&](const point_tree<T>& given, const matrix_ref<const T>& points) {
    return proxied_tree<T>{given.levels() > 0 ? given : build_tree(executor, points, parts.scales), {}, {}};
  };
  hierarchy<T> fitted = parts;
  fitted.rows = tree_of(rows, matrix.points.rows);
  fitted.columns = matrix.points.is_one_set() ? fitted.rows : tree_of(columns, matrix.points.columns);
  return meet_tolerance(executor, fitted, matrix) == fit_outcome::met ? fitted : parts;
}

//! The product with `points` in place of the row points. It builds and checks a hierarchy for them.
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
