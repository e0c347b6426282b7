//! Derivatives by all of a kernel function's parameters at once, and by the points through `logsumexp`. These
//! calls do not synchronize the stream.
#pragma once

#include <lossfold/matrices/products.hpp>

namespace lossfold {

//! The gradient of `leftᵀ matrix right`, summed over the right-hand sides. `output` gets the derivatives by
//! `kernel.parameters()`, and then by the lengthscales of `with_lengthscales`. `left` is `{rows}` or
//! `{rows, sides}`, and `right` is `{columns}` or `{columns, sides}`.
template <class Executor, class Output, class Operator, class Left, class Right,
          class T = typename Operator::element_type>
LOSSFOLD_LOCAL void parameter_gradient_into(const Executor& executor, Output&& output, const Operator& matrix,
                                            Left&& left, Right&& right) {
  using namespace detail;
  const auto v = right_hand_side(matrix, right);
  const auto u = input_matrix<T>(left, "the left-hand side");
  expect_shape(u, "the left-hand side", matrix.rows(), v.columns,
               "the matrix's rows by the right-hand sides");
  const auto gradient = output_matrix<T>(output, output_name);
  auto bound =
      bind_checked<every_parameter>(executor, matrix, layout_of(gradient, {output_name}),
                                    layout_of(u, {"the left-hand side"}), layout_of(v, {right_name}));
  static_assert(own_parameter_count<decltype(bound)> > 0 || decltype(bound.points)::is_scaled,
                "lossfold: the kernel has no parameters; it lists them in a member parameters() that returns "
                "lossfold::values");
  expect_shape(gradient, output_name, all_parameter_count(bound), 1,
               "one item for each of the kernel's parameters and lengthscales");
  constexpr int width = may_be_wide<Right> ? tuning::matrices::shared_sides<T> : 1;
  run_parameter_gradient(executor, gradient, bound, bilinear_weights<T, width>{u, v});
}

//! The derivatives by the row points of `reduce_rows_into` with these arguments, into `{rows, dimension}`.
template <class Executor, class Output, class Kernel, class T, class F, class Operand>
LOSSFOLD_LOCAL void row_gradient_into(const Executor& executor, Output&& output,
                                      reducer::logsumexp /*reducer*/, const kernel_matrix<Kernel, T>& matrix,
                                      const F& f, Operand&& operand) {
  using namespace detail;
  static_assert(
      accepts<F, dual<T, 1, 1>>(indices<0, 1>{}),
      "lossfold: the functor needs a const call operator that is a template, and takes an entry and "
      "an operand");
  const auto items = column_operand(matrix, operand);
  const auto gradients = output_matrix<T>(output, output_name);
  expect_shape(gradients, output_name, matrix.rows(), matrix.dimension(), "the shape of the row points");
  auto bound =
      bind_checked(executor, matrix, layout_of(gradients, {output_name}), layout_of(items, {"the operand"}));
  run_point_gradient(executor, gradients, 0, bound, softmax_weights<T, F>{f, items});
}

}  // namespace lossfold
