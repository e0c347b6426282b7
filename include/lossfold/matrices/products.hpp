//! Reductions along the rows of a kernel matrix: products, their derivatives by the points, and any reducer.
//!
//! Like all `_into` calls, they check their arguments before they write, throw `std::invalid_argument` for a
//! bad one, and do not synchronize the stream. Arrays may have any strides. "Sides" are right-hand sides.
#pragma once

#include <lossfold/detail/matrices/operator.hpp>
#include <lossfold/detail/matrices/sweeps/products.hpp>
#include <lossfold/matrices/index_reducers.hpp>

namespace lossfold {
namespace detail {

struct entry_alone {
  template <class T>
  LOSSFOLD_HD T operator()(T entry, T /*operand*/) const {
    return entry;
  }
};

template <class Executor, class Output, class Reducer, class Kernel, class T, class F>
LOSSFOLD_LOCAL void run_reduction(const Executor& executor, const Output& output, const Reducer& reducer,
                                  const kernel_matrix<Kernel, T>& matrix, const F& f,
                                  const matrix_ref<const T>& operand) {
  using element = typename Output::element_type;
  static_assert(accepts<F, T>(indices<0, 1>{}),
                "lossfold: the functor needs a const call operator that takes an entry and an operand");
  static_assert(is_reducer<Reducer, reduced_t<Reducer, F, T>>(),
                "lossfold: a reducer needs the const members identity() and combine(a, b)");
  static_assert(std::is_base_of_v<index_reducer, Reducer>
                    ? std::is_same_v<element, index_t>
                    : can_hold<element, answer_t<Reducer, reduced_t<Reducer, F, T>>>,
                "lossfold: the output's element type cannot hold the result; a number needs a floating-point "
                "type, and an index lossfold::index_t");

  const auto results = as_matrix(output, output_name);
  expect_shape(results, output_name, matrix.rows(), 1, "one result for each row of the matrix");
  auto bound =
      bind_checked(executor, matrix, layout_of(results, {output_name}), layout_of(operand, {"the operand"}));
  if (matrix.rows() == 0) return;
  sweep_rows(executor,
             reduction_task<decltype(bound), Reducer, F, element>{{bound, reducer, 1}, f, operand, results});
}

}  // namespace detail

//! `output = matrix * right`, for a kernel matrix or a hierarchical one. Their shapes are `{rows}` and
//! `{columns}`, or `{rows, sides}` and `{columns, sides}`.
template <class Executor, class Output, class Operator, class Right,
          class T = typename Operator::element_type>
LOSSFOLD_LOCAL void multiply_into(const Executor& executor, Output&& output, const Operator& matrix,
                                  Right&& right) {
  using namespace detail;
  const auto sides = right_hand_side(matrix, right);
  const auto product = output_matrix<T>(output, output_name);
  expect_shape(product, output_name, matrix.rows(), sides.columns,
               "the matrix's rows by the right-hand sides");
  const auto bound =
      bind_checked(executor, matrix, layout_of(product, {output_name}), layout_of(sides, {right_name}));
  run_product<may_be_wide<Right>>(executor, product, bound, sides);
}

//! The derivatives of `matrix * right` by the row points, with the column points held fixed. Row `i` of the
//! product depends only on point `i`, so `output` is `{rows, dimension}`, or `{rows, sides, dimension}`. For
//! a function of the squared distance, points that coincide contribute zero.
template <class Executor, class Output, class Kernel, class T, class Right>
LOSSFOLD_LOCAL void row_gradient_into(const Executor& executor, Output&& output,
                                      const kernel_matrix<Kernel, T>& matrix, Right&& right) {
  using namespace detail;
  require_elements<T, Output>();
  const auto sides = right_hand_side(matrix, right);
  const auto gradients = as_output(output);
  const layout array = layout_of(gradients, {output_name});
  check_layout(array);
  const dims shape{matrix.rows(), sides.columns, matrix.dimension()};
  const dims& strides = array.strides;
  matrix_ref<T> plane{};
  if (array.shape == shape) {
    plane = {gradients.data, shape[0], shape[2], strides[0], strides[2]};
  } else if (sides.columns == 1 && array.shape.rank() < 3) {
    plane = as_matrix(gradients, output_name);
    expect_shape(plane, output_name, shape[0], shape[2], "the shape of the row points");
  } else {
    reject(output_name, " has shape ", array.shape, ", but must have ", shape,
           ": rows, right-hand sides and the points' dimension");
  }
  auto bound = bind_checked(executor, matrix, array, layout_of(sides, {right_name}));
  run_point_gradient(executor, plane, sides.columns == 1 ? 0 : strides[1], bound, side_weights<T>{sides});
}

//! `output[i]` is row `i` reduced by `reducer`, which may also be `reducer::argmin` or `reducer::argmax`.
template <class Executor, class Output, class Reducer, class Kernel, class T>
LOSSFOLD_LOCAL void reduce_rows_into(const Executor& executor, Output&& output, const Reducer& reducer,
                                     const kernel_matrix<Kernel, T>& matrix) {
  detail::run_reduction(executor, detail::as_output(output), reducer, matrix, detail::entry_alone{},
                        detail::matrix_ref<const T>{});
}

//! `output[i]` is the reduction of `f(matrix[i][j], operand[j])` over all `j`.
template <class Executor, class Output, class Reducer, class Kernel, class T, class F, class Operand>
LOSSFOLD_LOCAL void reduce_rows_into(const Executor& executor, Output&& output, const Reducer& reducer,
                                     const kernel_matrix<Kernel, T>& matrix, const F& f, Operand&& operand) {
  detail::run_reduction(executor, detail::as_output(output), reducer, matrix, f,
                        detail::column_operand(matrix, operand));
}

}  // namespace lossfold
