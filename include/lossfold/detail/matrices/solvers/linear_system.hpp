//! The linear system `K + Λ`, for a diagonal `Λ` that is called the shift. It type-erases the operator: the
//! solvers know `K` only by its products.
#pragma once

#include <functional>
#include <limits>
#include <type_traits>

#include <lossfold/detail/matrices/operator.hpp>
#include <lossfold/detail/matrices/solvers/solver_steps.hpp>
#include <lossfold/detail/matrices/sweeps/products.hpp>
#include <lossfold/matrices/solve_options.hpp>

namespace lossfold::detail {

//! The report of a solve that needed no iteration.
inline constexpr solve_report solved_exactly{0, 0, true};

//! Throws if the solve failed, unless the caller accepts that kind of failure.
inline void check_solved(const solve_report& report, bool may_stop_short) {
  if (!report.converged && (!may_stop_short || report.cause == solve_failure::not_positive_definite))
    throw solve_error(report);
}

//! Throws for a failure that is found without iterating.
[[noreturn]] inline void fail(solve_failure cause) { throw solve_error({0, 0, false, cause}); }

template <class T>
using product_function =
    std::function<void(const matrix_ref<T>& product, const matrix_ref<const T>& operand)>;

template <class T>
struct linear_system {
  index_t size;
  product_function<T> multiply;  //!< `product = K operand`, without the shift. The iterations use this.
  diagonal_shift<T> shift;
  //! Optional, if `multiply` is approximate: the exact product, which measures the residuals of solutions.
  product_function<T> multiply_exactly{};
  //! The relative error of the entries that `multiply` uses.
  double rounding = std::numeric_limits<T>::epsilon();
  //! Optional, in place of `multiply_exactly`: a product that tries to be within `allowed` of the exact one,
  //! in each side's 2-norm, and returns its estimated error. It suits only residuals in that norm.
  std::function<per_side(const matrix_ref<T>& product, const matrix_ref<const T>& operand,
                         const per_side& allowed)>
      multiply_within{};
};

//! Lets an approximate bound operator set the system's optional members. An exact one sets none.
template <bool MayBeWide, class Executor, class T, class Kernel, bool IsScaled>
void allow_for_error(const Executor& /*executor*/, linear_system<T>& /*system*/,
                     const bound_matrix<Kernel, T, IsScaled>& /*matrix*/) {}

//! Checks the matrix and the memory of a call that synchronizes, and returns a `product_function`.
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

//! The shift that `lambda` stands for, which is a number or an array of `size` numbers.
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

//! Throws unless every element is finite and positive, or zero if `may_be_zero`. It may synchronize.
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
