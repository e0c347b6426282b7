//! More accurate hierarchical products, with which a solver measures its residuals. The product with a
//! solution cancels heavily, so the tolerance of a hierarchical matrix, which was measured on random vectors,
//! does not hold for it. These products synchronize the stream.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>

#include <lossfold/detail/matrices/solvers/linear_system.hpp>
#include <lossfold/detail/matrices/tree/fit.hpp>

namespace lossfold::detail {

//! Computes each product at two consecutive orders, and raises both until the results agree.
template <bool MayBeWide, class Executor, class Matrix, class T = typename Matrix::number>
class LOSSFOLD_LOCAL refined_product {
 public:
  refined_product(const Executor& executor, const bound_hierarchy<Matrix>& matrix)
      : executor_(executor), matrix_(exact_part(matrix)), coarse_(*matrix.parts), fine_(*matrix.parts) {}

  //! The product at the lower order, which at first is the matrix's own.
  void multiply(const matrix_ref<T>& product, const matrix_ref<const T>& operand) const {
    multiply_by(coarse_, product, operand);
  }

  //! As in `linear_system`.
  per_side multiply_within(const matrix_ref<T>& product, const matrix_ref<const T>& operand,
                           const per_side& allowed) {
    if (coarse_.order() == most_order) coarse_ = at_order(most_order - 1);
    if (coarse_.order() == fine_.order()) fine_ = at_order(coarse_.order() + 1);
    auto context = open_context(executor_);
    const auto before = allocate_columns<T>(context, product.rows, product.columns);
    multiply(before, operand);
    double least_excess = std::numeric_limits<double>::max();
    for (int stalls = 0;;) {
      multiply_by(fine_, product, operand);
      const per_side change =
          fold_columns<two_norm>(executor_, product.rows, product.columns, item_change<T>{product, before});
      double excess = 0;
      for (int s = 0; s < product.columns; ++s) {
        if (is_less(allowed[s], change[s])) excess = std::max(excess, change[s] / allowed[s]);
      }
      if (excess == 0) return change;
      // Once orders stop helping, what is left is rounding.
      stalls = excess < least_excess / 2 ? 0 : stalls + 1;
      if (stalls == 0) least_excess = excess;
      has_ended_ = has_ended_ || stalls == most_stalls || fine_.order() == most_order;
      if (has_ended_) return change;
      coarse_ = std::exchange(fine_, at_order(fine_.order() + 1));
      assign(executor_, before, product.read_only());
    }
  }

 private:
  static constexpr int most_order = tuning::matrices::most_order<T>;
  static constexpr int most_stalls = 2;

  [[nodiscard]] hierarchy<T> at_order(int order) const {
    hierarchy<T> parts = fine_;
    parts.blocks = {};  // A copy shares this array with the original, and `set_order` would overwrite it.
    set_order(executor_, parts, matrix_.points, order);
    return parts;
  }

  void multiply_by(const hierarchy<T>& parts, const matrix_ref<T>& product,
                   const matrix_ref<const T>& operand) const {
    run_product<MayBeWide>(executor_, product, bound_hierarchy<Matrix>{matrix_, &parts}, operand);
  }

  const Executor& executor_;
  Matrix matrix_;
  hierarchy<T> coarse_;
  hierarchy<T> fine_;
  bool has_ended_ = false;  //!< No higher order is tried.
};

//! Makes `system`, which multiplies by `matrix`, measure the residuals of the exact matrix. If that needs
//! higher orders, later iterations use them too.
template <bool MayBeWide, class Executor, class Matrix, class T>
LOSSFOLD_LOCAL void allow_for_error(const Executor& executor, linear_system<T>& system,
                                    const bound_hierarchy<Matrix>& matrix) {
  if (matrix.parts->order() == 0) return;
  const auto refined = std::make_shared<refined_product<MayBeWide, Executor, Matrix>>(executor, matrix);
  system.multiply = [refined](const auto&... arrays) { refined->multiply(arrays...); };
  system.multiply_within = [refined](const auto&... given) { return refined->multiply_within(given...); };
  system.rounding = std::max(system.rounding, matrix.parts->tolerance);
}

}  // namespace lossfold::detail
