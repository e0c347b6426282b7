//! Kernel matrices. One is described by its kernel function and its points, and its entries are never stored.
#pragma once

#include <type_traits>

#include <lossfold/detail/matrices/arrays.hpp>
#include <lossfold/matrices/kernel_algebra.hpp>

namespace lossfold {
namespace detail {
struct matrix_access;
}

//! The matrix `K[i][j] = kernel(row_points[i], column_points[j])`. Like a view, it owns no memory and is
//! cheap to copy. Every array in a call on it must have the element type `T`, and be where the executor runs.
template <class Kernel, class T>
class kernel_matrix {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>,
                "lossfold: a kernel matrix's points must be float or double");

 public:
  using element_type = T;

  //! Assign to it to change the parameters. A call, or a captured graph, keeps the copy it was given.
  Kernel kernel;

  //! Each set of points has the shape `{count, dimension}`, with any strides, or is a vector of points on a
  //! line. Throws `std::invalid_argument` if the dimensions differ.
  template <class Rows, class Columns>
  kernel_matrix(const Kernel& function, Rows&& row_points, Columns&& column_points)
      : kernel(function),
        points_{detail::input_matrix<T>(row_points, "the set of row points"),
                detail::input_matrix<T>(column_points, "the set of column points"), false} {
    static_assert(!detail::dangles<Rows> && !detail::dangles<Columns>,
                  "lossfold: a kernel matrix does not own its points, so they cannot be a temporary vector");
    if (points_.rows.columns != points_.columns.columns) {
      detail::reject("the row points have dimension ", points_.rows.columns,
                     ", but the column points have dimension ", points_.columns.columns);
    }
    check_dimension();
  }

  [[nodiscard]] index_t rows() const { return points_.rows.rows; }
  [[nodiscard]] index_t columns() const { return points_.columns.rows; }
  [[nodiscard]] index_t dimension() const { return points_.dimension(); }

  [[nodiscard]] kernel_matrix transposed() const {
    return {kernel, {points_.columns, points_.rows, !points_.swapped}};
  }

  //! The submatrix of that size whose first entry is `[first_row][first_column]`. Throws if out of range.
  [[nodiscard]] kernel_matrix block(index_t first_row, index_t first_column, index_t row_count,
                                    index_t column_count) const {
    return {kernel,
            {slice(points_.rows, first_row, row_count, "row"),
             slice(points_.columns, first_column, column_count, "column"), points_.swapped}};
  }

 private:
  friend detail::matrix_access;

  kernel_matrix(const Kernel& function, const detail::point_sets<T>& points)
      : kernel(function), points_(points) {
    check_dimension();
  }

  void check_dimension() const {
    constexpr index_t limit = detail::dimension_limit<Kernel>;
    if (dimension() <= limit) return;
    detail::reject("the points have dimension ", dimension(),
                   ", but the kernel is not positive definite beyond ", "dimension ", limit,
                   ". For a period in more dimensions, map that coordinate to its sine and ",
                   "cosine, and use a kernel that is not periodic");
  }

  static auto slice(detail::matrix_ref<const T> points, index_t first, index_t count, const char* noun) {
    if (first < 0 || count < 0 || count > points.rows - first) {
      detail::reject("cannot take ", count, " from ", noun, " ", first, " on: the matrix has ", points.rows,
                     " ", noun, "s");
    }
    if (count > 0 && points.columns > 0) points.data += first * points.row_stride;
    points.rows = count;
    return points;
  }

  detail::point_sets<T> points_;
};

template <class Kernel, class Rows, class Columns>
kernel_matrix(const Kernel&, Rows&&, Columns&&) -> kernel_matrix<Kernel, detail::element_of<Rows>>;

namespace detail {

struct matrix_access {
  template <class Kernel, class T>
  static const point_sets<T>& points(const kernel_matrix<Kernel, T>& matrix) {
    return matrix.points_;
  }

  template <class Kernel, class T>
  static kernel_matrix<Kernel, T> make(const Kernel& kernel, const point_sets<T>& points) {
    return {kernel, points};
  }
};

}  // namespace detail

//! `kernel` with a lengthscale for each dimension, by which that coordinate's difference is divided. `kernel`
//! is a function of the squared distance. `lengthscales` is a vector of positive numbers where the executor
//! runs; it is not copied.
template <class Kernel, class Lengthscales>
auto with_lengthscales(const Kernel& kernel, Lengthscales&& lengthscales) {
  using T = detail::element_of<Lengthscales>;
  static_assert(!detail::is_scaled_kernel<Kernel>, "lossfold: this kernel already has lengthscales");
  static_assert(!detail::dangles<Lengthscales>,
                "lossfold: a kernel does not own its lengthscales, so they cannot be a temporary vector");
  return detail::scaled_by(kernel, detail::input_matrix<T>(lengthscales, "the array of lengthscales"));
}

//! The matrix of the entries' derivatives with respect to `kernel.parameters()[Index]`.
template <int Index = 0, class Kernel, class T>
auto parameter_derivative(const kernel_matrix<Kernel, T>& matrix) {
  return detail::matrix_access::make(detail::slope_of<Index>(matrix.kernel),
                                     detail::matrix_access::points(matrix));
}

}  // namespace lossfold
