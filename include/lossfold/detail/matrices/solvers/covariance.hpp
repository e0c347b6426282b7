//! The covariance `K + Λ` of a Gaussian process or a log-determinant. It holds the matrix in double, whatever
//! the type of its points, beside the operator's own faster product.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <lossfold/detail/matrices/solvers/cholesky.hpp>
#include <lossfold/detail/matrices/solvers/dense.hpp>
#include <lossfold/detail/matrices/solvers/linear_system.hpp>
#include <lossfold/detail/matrices/solvers/process_steps.hpp>

namespace lossfold::detail {

//! `Matrix` is a `bound_matrix` of doubles.
template <class Matrix>
struct covariance {
  Matrix matrix;
  //! The system whose `multiply` is the operator's own product: in the points' type, or hierarchical.
  linear_system<double> native;
  bool is_hierarchical;
  double least_shift;
  double trace;  //!< Of `K`.

  [[nodiscard]] index_t size() const { return native.size; }
  [[nodiscard]] const diagonal_shift<double>& shift() const { return native.shift; }
  [[nodiscard]] const matrix_ref<const double>& points() const { return matrix.points.rows; }
};

//! `items * factor + offset` in the type `To`, column-major in `context`'s scratch memory.
template <class To, class Executor, class Context, class From>
LOSSFOLD_LOCAL matrix_ref<To> converted(const Executor& executor, Context& context,
                                        const matrix_ref<From>& items, double factor = 1, double offset = 0) {
  const auto copy = allocate_columns<To>(context, items.rows, items.columns);
  assign(executor, copy, items_of(items, factor, offset));
  return copy;
}

//! The points in double. They are row-major, which the sweeps read fastest.
template <class Executor, class Context, class T>
LOSSFOLD_LOCAL matrix_ref<const double> widened_points(const Executor& executor, Context& context,
                                                       const matrix_ref<const T>& points) {
  return converted<double>(executor, context, points.transposed()).transposed().read_only();
}

//! A hash of an array's contents. It synchronizes the stream.
template <class Executor>
LOSSFOLD_LOCAL double fingerprint(const Executor& executor, const matrix_ref<const double>& items) {
  return fold_columns(executor, items.rows, 1, row_fingerprint{items})[0];
}

//! Reduces a vector. It synchronizes the stream.
template <class Reducer = reducer::sum, class Executor, class Item>
LOSSFOLD_LOCAL double fold_items(const Executor& executor, const matrix_ref<Item>& items) {
  return fold_columns<Reducer>(executor, items.rows, 1, items_of(items))[0];
}

//! Copies a vector to the host. It synchronizes the stream.
template <class Executor>
LOSSFOLD_LOCAL std::vector<double> fetch_items(const Executor& executor, const matrix_ref<double>& vector) {
  auto context = open_context(executor);
  std::vector<double> items(vector.rows);
  context.fetch(converted<double>(executor, context, vector).data, vector.rows, items.data());
  return items;
}

//! `matrix` with other points, and the same kernel function.
template <class Matrix, class T>
Matrix with_points(Matrix matrix, const matrix_ref<const T>& rows, const matrix_ref<const T>& columns) {
  matrix.points.rows = rows;
  matrix.points.columns = columns;
  return matrix;
}

template <class Executor, class Matrix>
LOSSFOLD_LOCAL void fill(const Executor& executor, const matrix_ref<double>& output, const Matrix& matrix,
                         typename fill_entries<Matrix>::part part, const diagonal_shift<double>& shift = {}) {
  for_each_item(executor, output.rows * output.columns, 8 + matrix.points.dimension(),
                fill_entries<Matrix>{matrix, output, part, shift});
}

template <class Kernel>
inline constexpr bool takes_float_points_alone =
    std::is_invocable_v<const Kernel&, point<float>, point<float>> &&
    !std::is_invocable_v<const Kernel&, point<double>, point<double>>;

//! Binds `matrix`'s kernel function in double. `points` are its points, converted to double.
template <int ByParameter = no_parameter, class Kernel, class T, class Points>
auto bind_in_double(const kernel_matrix<Kernel, T>& matrix, const Points& points) {
  static_assert(!takes_float_points_alone<Kernel>,
                "lossfold: a Gaussian process or a log-determinant calls its kernel in double; make the call "
                "operator a template");
  return bind_matrix<ByParameter>(matrix.kernel, points);
}

//! A product of doubles through `multiply`, which takes arrays of `T`.
template <class T, class Executor, class Multiply>
LOSSFOLD_LOCAL void multiply_rounded([[maybe_unused]] const Executor& executor,
                                     const matrix_ref<double>& product,
                                     const matrix_ref<const double>& operand, const Multiply& multiply) {
  if constexpr (std::is_same_v<T, double>) {
    multiply(product, operand);
  } else {
    auto context = open_context(executor);
    const auto rounded = allocate_columns<T>(context, product.rows, product.columns);
    multiply(rounded, converted<T>(executor, context, operand).read_only());
    assign(executor, product, items_of(rounded));
  }
}

//! `system` is that of `matrix`; it has been checked, and is not empty. The copies in double are in
//! `context`'s scratch memory.
template <class Executor, class Context, class Operator, class T>
LOSSFOLD_LOCAL auto make_covariance(const Executor& executor, Context& context, const Operator& matrix,
                                    const linear_system<T>& system) {
  const auto& exact = exact_matrix(matrix);
  const point_sets<T>& sets = matrix_access::points(exact);
  const auto points = widened_points(executor, context, sets.rows);
  if (!sets.is_one_set() &&
      fingerprint(executor, widened_points(executor, context, sets.columns)) != fingerprint(executor, points))
    reject("a covariance is symmetric, so the matrix's row points must equal its column points");
  constexpr bool is_scaled = is_scaled_kernel<decltype(exact.kernel)>;
  const auto lengthscales = converted<double>(executor, context, lengthscales_of(exact)).read_only();
  auto wide =
      bind_in_double(exact, measured_points<double, is_scaled>{{points, points, sets.swapped}, lengthscales});

  const diagonal_shift<double> shift{system.shift.offset,
                                     converted<double>(executor, context, system.shift.items).read_only(),
                                     system.shift.factor};
  const auto multiply = [&executor, own = system.multiply](const matrix_ref<double>& product,
                                                           const matrix_ref<const double>& operand) {
    multiply_rounded<T>(executor, product, operand, own);
  };
  const auto diagonal = allocate_columns<double>(context, system.size, 1);
  fill(executor, diagonal, wide, fill_entries<decltype(wide)>::part::diagonal);
  const double trace = fold_items(executor, diagonal);
  if (!is_finite(trace)) fail(solve_failure::not_finite);
  const double tolerance = product_tolerance_of(matrix);
  return covariance<decltype(wide)>{wide,
                                    {system.size, multiply, shift, {}, std::max(system.rounding, tolerance)},
                                    tolerance > 0,
                                    fold_columns<reducer::min>(executor, system.size, 1, shift)[0],
                                    trace};
}

//! A randomly pivoted Cholesky factor, with no column of zeros.
struct pivoted_factor {
  matrix_ref<const double> columns;
  const index_t* pivots;
  //! The least element of the residual's diagonal, as a fraction of the matrix's.
  double least_residual;
};

//! Stops early once no row has more than `fraction` of its diagonal left. The factor is `context`'s scratch.
template <class Executor, class Context, class Matrix>
LOSSFOLD_LOCAL pivoted_factor factor_by_pivots(const Executor& executor, Context& context,
                                               const Matrix& matrix, index_t rank, double fraction,
                                               stl::uint64_t seed) {
  const index_t rows = matrix.rows();
  auto arrays = allocate_cholesky(context, allocate_columns<double>(context, rows, least(rank, rows)));
  if (rank == 0) return {arrays.factor.read_only(), arrays.pivots, 0};
  arrays.least_fraction = std::max(arrays.least_fraction, fraction);
  run_cholesky(executor, arrays, matrix, seed, true);
  const cholesky_progress progress = context.fetch(arrays.progress);
  return {
      arrays.factor.some_columns(0, progress.filled + progress.accepted).read_only(), arrays.pivots,
      fold_columns<reducer::min>(executor, rows, 1, variance_fraction{arrays.residual, arrays.diagonal})[0]};
}

//! Throws if a low-rank factor leaves a negative residual variance, which shows that `K` is indefinite. With
//! enough noise `K + Λ` could still be solved, but the results would be meaningless. Only large pivots are
//! taken, so that rounding cannot be the cause.
template <class Executor, class Matrix>
LOSSFOLD_LOCAL void check_definite(const Executor& executor, const covariance<Matrix>& system) {
  constexpr double least_pivot = 1e-4;
  auto context = open_context(executor);
  const double residual =
      factor_by_pivots(executor, context, system.matrix, tuning::process::checked_rank, least_pivot, 0)
          .least_residual;
  if (lossfold::isnan(residual)) fail(solve_failure::not_finite);
  if (residual < -least_pivot) fail(solve_failure::not_positive_definite);
}

//! Writes the Cholesky factor of `K + Λ` to `lower`'s lower triangle, and returns the log-determinant.
template <class Executor, class Matrix>
LOSSFOLD_LOCAL double factor_exactly(const Executor& executor, const matrix_ref<double>& lower,
                                     const covariance<Matrix>& system) {
  fill(executor, lower, system.matrix, fill_entries<Matrix>::part::lower_with_shift, system.shift());
  factor_lower(executor, lower);

  // No pivot is below the least shift, unless `K` is indefinite or the shift is lost in its rounding.
  const double rounding = 16 * std::numeric_limits<double>::epsilon() * system.trace;
  double log_determinant = 0;
  for (const double root : fetch_items(executor, diagonal_of(lower))) {
    if (!is_less(std::sqrt(0.9 * system.least_shift), root)) {
      if (system.least_shift < rounding) fail(solve_failure::out_of_precision);
      fail(is_finite(root) ? solve_failure::not_positive_definite : solve_failure::not_finite);
    }
    log_determinant += 2 * std::log(root);
  }
  return log_determinant;
}

//! Replaces `vector` by `(K + Λ)⁻¹ vector`, given the factor from `factor_exactly`.
template <class Executor>
LOSSFOLD_LOCAL void solve_exactly(const Executor& executor, const matrix_ref<double>& vector,
                                  const matrix_ref<double>& lower) {
  solve_lower(executor, vector.transposed(), lower);
  solve_transposed(executor, vector.transposed(), lower);
}

}  // namespace lossfold::detail
