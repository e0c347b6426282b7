//! Kernel matrices, which are described and never stored.
#pragma once

#include <type_traits>

#include <lossfold/detail/matrices/arrays.hpp>
#include <lossfold/detail/matrices/binding.hpp>
#include <lossfold/matrices/kernel_algebra.hpp>

namespace lossfold {
namespace detail {
struct matrix_access;
}

//! `K[i][j] = kernel(rows[i], columns[j])`. Like a view, it owns nothing and is cheap to copy.
template <class Kernel, class T>
class kernel_matrix {
  static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>,
                "lossfold: a kernel matrix's points must be float or double");

 public:
  using element_type = T;

  //! Assign to it to change the parameters. A call, or a captured graph, uses the kernel that it saw.
  Kernel kernel;

  //! Each set is `{points, dimension}`, with any strides, or a vector of points on a line.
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

  //! The part of that size whose first entry is `[first_row][first_column]`.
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

  static auto slice(detail::matrix_ref<const T> points, index_t first, index_t count, const char* side) {
    if (first < 0 || count < 0 || count > points.rows - first) {
      detail::reject("cannot take ", count, " from ", side, " ", first, " on: the matrix has ", points.rows,
                     " ", side, "s");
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

template <class Kernel, class T>
matrix_ref<const T> lengthscales_of([[maybe_unused]] const kernel_matrix<Kernel, T>& matrix) {
  if constexpr (is_scaled_kernel<Kernel>) {
    static_assert(std::is_same_v<decltype(matrix.kernel.lengthscales), matrix_ref<const T>>,
                  "lossfold: the lengthscales must have the element type of the kernel matrix's points");
    expect_shape(matrix.kernel.lengthscales, "the array of lengthscales", matrix.dimension(), 1,
                 "one for each of the points' coordinates");
    return matrix.kernel.lengthscales;
  } else {
    return {};
  }
}

//! Throws unless each is positive. On a GPU it waits.
template <class Context, class T>
LOSSFOLD_LOCAL void check_lengthscales(const Context& context, const matrix_ref<const T>& lengthscales) {
  for (index_t axis = 0; axis < lengthscales.rows; ++axis) {
    const T lengthscale = context.fetch(&lengthscales(axis));
    if (!is_less(T(0), lengthscale)) reject("lengthscale ", axis, " must be positive, but is ", lengthscale);
  }
}

//! The matrix in the form that executors run, once the memory of the call has passed its checks. An operator
//! stands for a matrix by overloading this, and for what it returns `exact_part`, `run_product`,
//! `multiply_at` and `run_parameter_gradient`.
template <int Varied = -1, class Executor, class Kernel, class T, class... Layouts>
LOSSFOLD_LOCAL auto bind_checked(const Executor& executor, const kernel_matrix<Kernel, T>& matrix,
                                 const layout& output, const Layouts&... inputs) {
  const point_sets<T>& points = matrix_access::points(matrix);
  const matrix_ref<const T> lengthscales = lengthscales_of(matrix);
  check_memory(executor, output,
               {layout_of(points.rows, {"the set of row points"}),
                layout_of(points.columns, {"the set of column points"}),
                layout_of(lengthscales, {"the array of lengthscales"}), inputs...});
  if constexpr (!Executor::on_device) check_lengthscales(open_context(executor), lengthscales);
  const auto kernel = bind_kernel<T, Varied>(matrix.kernel);
  return bound_matrix<std::remove_const_t<decltype(kernel)>, T, is_scaled_kernel<Kernel>>{
      kernel, {points, lengthscales}};
}

template <int Index, class Kernel>
parameter_slope<Kernel, Index> slope_of(const Kernel& kernel) {
  static_assert(Index >= 0 && Index < parameter_count<Kernel>,
                "lossfold: the kernel has no such parameter; it lists them in a member parameters() that "
                "returns lossfold::values");
  return {kernel};
}

template <int Index, class Kernel, class T>
scaled_kernel<parameter_slope<Kernel, Index>, T> slope_of(const scaled_kernel<Kernel, T>& scaled) {
  return {slope_of<Index>(scaled.kernel), scaled.lengthscales};
}

template <class Operator>
void expect_square(const Operator& matrix, const char* call) {
  if (matrix.rows() == matrix.columns()) return;
  reject(call, " needs a square matrix, but this one is ", matrix.rows(), " x ", matrix.columns());
}

}  // namespace detail

//! A kernel of the squared distance, with each coordinate's difference divided by its own lengthscale. These
//! are a vector where the executor runs, which is not copied.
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
