//! Hierarchical approximations of kernel matrices, whose products take near-linear time and meet a tolerance.
#pragma once

#include <memory>
#include <utility>

#include <lossfold/detail/matrices/tree/refine.hpp>

namespace lossfold {
namespace detail {
struct hierarchy_access;
}

//! Takes the place of a kernel matrix in products, solvers and Gaussian processes. It is immutable, and its
//! copies share its memory. The matrix's points must outlive it, and must not change.
//!
//! `with_kernel`, `transposed` and `parameter_derivative` check the error of their result as `hierarchical`
//! does. They run on the executor that built this matrix, and synchronize its stream.
template <class Executor, class Kernel, class T>
class hierarchical_matrix {
 public:
  using element_type = T;

  [[nodiscard]] index_t rows() const { return matrix_.rows(); }
  [[nodiscard]] index_t columns() const { return matrix_.columns(); }
  [[nodiscard]] index_t dimension() const { return matrix_.dimension(); }

  //! The matrix that this one approximates. It refers to a copy of any `with_lengthscales` array.
  [[nodiscard]] const kernel_matrix<Kernel, T>& exact() const { return matrix_; }

  [[nodiscard]] double tolerance() const { return parts_->tolerance; }
  //! The relative error of a product in the 2-norm, as measured when it was built.
  [[nodiscard]] double error_estimate() const { return parts_->error; }
  //! The number of interpolation points along each axis, or 0 if the matrix is small and so is exact.
  [[nodiscard]] int order() const { return parts_->order(); }
  //! The memory that it holds where the executor runs.
  [[nodiscard]] index_t bytes() const { return parts_->bytes(); }

  //! The same approximation of another kernel function, or of other parameters. It reuses the trees.
  template <class Other>
  [[nodiscard]] LOSSFOLD_LOCAL hierarchical_matrix<Executor, Other, T> with_kernel(
      const Other& kernel) const {
    return hierarchical_matrix<Executor, Other, T>::fit(
        executor_, detail::matrix_access::make(kernel, detail::matrix_access::points(matrix_)), tolerance(),
        parts_->rows, parts_->columns);
  }

  [[nodiscard]] LOSSFOLD_LOCAL hierarchical_matrix transposed() const {
    if (detail::matrix_access::points(matrix_).is_one_set()) return *this;
    return fit(executor_, matrix_.transposed(), tolerance(), parts_->columns, parts_->rows);
  }

 private:
  template <class, class, class>
  friend class hierarchical_matrix;
  friend detail::hierarchy_access;

  hierarchical_matrix(const Executor& executor, const kernel_matrix<Kernel, T>& matrix,
                      std::shared_ptr<const detail::hierarchy<T>> parts)
      : executor_(executor), matrix_(matrix), parts_(std::move(parts)) {
    if constexpr (detail::is_scaled_kernel<Kernel>) {
      if (parts_->lengthscales.size > 0)
        matrix_.kernel.lengthscales = parts_->lengthscales.column().read_only();
    }
  }

  LOSSFOLD_LOCAL static hierarchical_matrix fit(const Executor& executor,
                                                const kernel_matrix<Kernel, T>& matrix, double tolerance,
                                                const detail::point_tree<T>& rows,
                                                const detail::point_tree<T>& columns) {
    using namespace detail;
    const auto bound = bind_checked(executor, matrix, absent_output<T>());
    return {executor, matrix,
            std::make_shared<const hierarchy<T>>(fit_hierarchy(executor, bound, tolerance, rows, columns))};
  }

  Executor executor_;
  kernel_matrix<Kernel, T> matrix_;
  std::shared_ptr<const detail::hierarchy<T>> parts_;
};

namespace detail {

struct hierarchy_access {
  template <class Executor, class Kernel, class T>
  static const std::shared_ptr<const hierarchy<T>>& parts(
      const hierarchical_matrix<Executor, Kernel, T>& matrix) {
    return matrix.parts_;
  }

  //! `parts` must have been fitted to `matrix`.
  template <class Executor, class Kernel, class T>
  static hierarchical_matrix<Executor, Kernel, T> make(const Executor& executor,
                                                       const kernel_matrix<Kernel, T>& matrix,
                                                       std::shared_ptr<const hierarchy<T>> parts) {
    return {executor, matrix, std::move(parts)};
  }

  template <class Executor, class Kernel, class T>
  LOSSFOLD_LOCAL static auto fit(const Executor& executor, const kernel_matrix<Kernel, T>& matrix,
                                 double tolerance, const hierarchy<T>& trees) {
    return hierarchical_matrix<Executor, Kernel, T>::fit(executor, matrix, tolerance, trees.rows,
                                                         trees.columns);
  }
};

template <int ByParameter = no_parameter, class Executor, class Builder, class Kernel, class T,
          class... Layouts>
LOSSFOLD_LOCAL auto bind_checked(const Executor& executor,
                                 const hierarchical_matrix<Builder, Kernel, T>& matrix, const layout& output,
                                 const Layouts&... inputs) {
  static_assert(
      Executor::on_device == Builder::on_device,
      "lossfold: a hierarchical matrix can be used only where it was built, on a GPU or on the host");
  const hierarchy<T>& parts = *hierarchy_access::parts(matrix);
  auto bound = bind_checked<ByParameter>(
      executor, matrix.exact(), output,
      layout_of(parts.rows.view.representatives, {"the hierarchical matrix"}), inputs...);
  return bound_hierarchy<decltype(bound)>{bound, &parts};
}

}  // namespace detail

//! Approximates `matrix` so that products are within a relative `tolerance`, in the 2-norm. The points have 1
//! to 3 dimensions. The kernel function takes the squared distance, and is smooth away from 0.
//!
//! The call synchronizes the stream, and throws `std::invalid_argument` if the tolerance cannot be met. On a
//! GPU it needs `<lossfold/hierarchical.cuh>`.
template <class Executor, class Kernel, class T>
LOSSFOLD_LOCAL hierarchical_matrix<Executor, Kernel, T> hierarchical(const Executor& executor,
                                                                     const kernel_matrix<Kernel, T>& matrix,
                                                                     double tolerance) {
  return detail::hierarchy_access::fit(executor, matrix, tolerance, detail::hierarchy<T>{});
}

//! The matrix of derivatives by parameter `Index`, on the same trees. The tolerance is of its own products.
template <int Index = 0, class Executor, class Kernel, class T>
LOSSFOLD_LOCAL auto parameter_derivative(const hierarchical_matrix<Executor, Kernel, T>& matrix) {
  return matrix.with_kernel(detail::slope_of<Index>(matrix.exact().kernel));
}

}  // namespace lossfold
