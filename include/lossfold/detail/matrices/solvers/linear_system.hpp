//! `K + Λ` as the solvers see it. They know `K` by its products alone.
#pragma once

#include <functional>
#include <limits>
#include <type_traits>

#include <lossfold/detail/core/option_value.hpp>
#include <lossfold/detail/matrices/solvers/columns.hpp>
#include <lossfold/detail/matrices/solvers/solver_steps.hpp>
#include <lossfold/matrices/products.hpp>

namespace lossfold::detail {

template <class T>
using product_function =
    std::function<void(const matrix_ref<T>& product, const matrix_ref<const T>& operand)>;

template <class T>
struct linear_system {
  index_t size;
  product_function<T> multiply;
  diagonal_shift<T> shift;
  //! If `multiply` is an approximation, this may be the true product, by which solutions are measured.
  product_function<T> multiply_exactly{};
  //! The relative error of the entries that `multiply` takes.
  double rounding = std::numeric_limits<T>::epsilon();
  //! Or the true product may only be approached: this tries to come within `allowed` of it in each side's
  //! 2-norm, and returns how near it came. It serves residuals that are measured in that norm.
  std::function<per_side(const matrix_ref<T>& product, const matrix_ref<const T>& operand,
                         const per_side& allowed)>
      multiply_within{};
};

//! An operator whose products are not exact overloads this.
template <bool MayBeWide, class Executor, class T, class Kernel, bool IsScaled>
void allow_for_error(const Executor& /*executor*/, linear_system<T>& /*system*/,
                     const bound_matrix<Kernel, T, IsScaled>& /*matrix*/) {}

//! Checks a square matrix, and the memory of a call that waits, and returns the matrix's product.
template <bool MayBeWide, class Executor, class Operator, class... Layouts>
LOSSFOLD_LOCAL auto bind_operator(const Executor& executor, const Operator& matrix, const char* call,
                                  const layout& output, const Layouts&... inputs) {
  using T = typename Operator::element_type;
  expect_square(matrix, call);
  const auto bound = bind_checked(executor, matrix, output, inputs...);
  const auto context = open_context(executor);
  context.check_can_wait();
  check_lengthscales(context, bound.points.lengthscales);
  return [&executor, bound](const matrix_ref<T>& product, const matrix_ref<const T>& operand) {
    run_product<MayBeWide>(executor, product, bound, operand);
  };
}

//! From a number, or an array with one for each of `size` points.
template <class T, class Lambda>
diagonal_shift<T> shift_of(Lambda& lambda, [[maybe_unused]] index_t size) {
  if constexpr (std::is_convertible_v<Lambda&, double>) {
    return {static_cast<double>(lambda)};
  } else {
    const auto items = input_matrix<T>(lambda, "lambda");
    expect_shape(items, "lambda", size, 1, "one item for each row of the matrix");
    return {0, items};
  }
}

//! Throws unless every item is finite, and positive or, if it `may_be_zero`, not negative. It may wait.
template <class Executor, class T>
LOSSFOLD_LOCAL void check_shift(const Executor& executor, const diagonal_shift<T>& shift, const char* name,
                                bool may_be_zero) {
  const auto check = [&](double item) {
    checked(name, item, may_be_zero ? item >= 0 : item > 0, may_be_zero ? "not negative" : "positive");
  };
  if (shift.items.rows == 0) return check(shift(0));
  check(fold_columns<reducer::min>(executor, shift.items.rows, 1, shift)[0]);
  check(fold_columns<reducer::max>(executor, shift.items.rows, 1, shift)[0]);
}

}  // namespace lossfold::detail
