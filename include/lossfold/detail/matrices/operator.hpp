//! The operator concept: what products, solvers and Gaussian processes require of their matrix.
//! `kernel_matrix` and `hierarchical_matrix` are the two models.
//!
//! An operator has `element_type`, `rows()`, `columns()` and `dimension()`, and overloads these functions:
//! - `exact_matrix(op)`: the `kernel_matrix` that it is, or approximates;
//! - `product_tolerance_of(op)`: the relative error of its products, apart from rounding;
//! - `bind_checked(executor, op, output, inputs...)`: checks a call's memory, and returns a bound operator.
//!
//! A bound operator is a `bound_matrix`, or derives from one and overloads these functions:
//! - `exact_part(bound)`: the `bound_matrix`, from which entries are read;
//! - `run_product`, `multiply_at` and `run_parameter_gradient`, as in sweeps/products.hpp;
//! - `allow_for_error`, as in solvers/linear_system.hpp.
#pragma once

#include <lossfold/matrices/matrix.hpp>

namespace lossfold {
template <class Executor, class Kernel, class T>
class hierarchical_matrix;
}

namespace lossfold::detail {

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

//! Throws unless every lengthscale is positive. It synchronizes the stream.
template <class Context, class T>
LOSSFOLD_LOCAL void check_lengthscales(const Context& context, const matrix_ref<const T>& lengthscales) {
  for (index_t axis = 0; axis < lengthscales.rows; ++axis) {
    const T lengthscale = context.fetch(&lengthscales(axis));
    if (!is_less(T(0), lengthscale)) reject("lengthscale ", axis, " must be positive, but is ", lengthscale);
  }
}

//! On a GPU it leaves the lengthscales unchecked, so as not to synchronize. A bad one then gives NaN.
template <int ByParameter = no_parameter, class Executor, class Kernel, class T, class... Layouts>
LOSSFOLD_LOCAL auto bind_checked(const Executor& executor, const kernel_matrix<Kernel, T>& matrix,
                                 const layout& output, const Layouts&... inputs) {
  const point_sets<T>& points = matrix_access::points(matrix);
  const matrix_ref<const T> lengthscales = lengthscales_of(matrix);
  check_memory(executor, output,
               {layout_of(points.rows, {"the set of row points"}),
                layout_of(points.columns, {"the set of column points"}),
                layout_of(lengthscales, {"the array of lengthscales"}), inputs...});
  if constexpr (!Executor::on_device) check_lengthscales(open_context(executor), lengthscales);
  return bind_matrix<ByParameter>(matrix.kernel,
                                  measured_points<T, is_scaled_kernel<Kernel>>{points, lengthscales});
}

template <class Operator>
void expect_square(const Operator& matrix, const char* call) {
  if (matrix.rows() == matrix.columns()) return;
  reject(call, " needs a square matrix, but this one is ", matrix.rows(), " x ", matrix.columns());
}

template <class Kernel, class T>
const kernel_matrix<Kernel, T>& exact_matrix(const kernel_matrix<Kernel, T>& matrix) {
  return matrix;  // NOLINT(bugprone-return-const-ref-from-parameter): operators outlive the call.
}
template <class Executor, class Kernel, class T>
const kernel_matrix<Kernel, T>& exact_matrix(const hierarchical_matrix<Executor, Kernel, T>& matrix) {
  return matrix.exact();
}

template <class Kernel, class T>
double product_tolerance_of(const kernel_matrix<Kernel, T>& /*matrix*/) {
  return 0;
}
template <class Executor, class Kernel, class T>
double product_tolerance_of(const hierarchical_matrix<Executor, Kernel, T>& matrix) {
  return matrix.order() > 0 ? matrix.tolerance() : 0;
}

}  // namespace lossfold::detail
