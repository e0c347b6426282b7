//! The vector updates and the terms of conjugate gradients. See panel_solver.hpp.
#pragma once

#include <lossfold/detail/matrices/actions.hpp>

namespace lossfold::detail {

//! The diagonal that is added to a matrix: `(offset + items[i]) * factor`. `items` may be empty.
template <class T>
struct diagonal_shift {
  double offset;
  matrix_ref<const T> items{};
  double factor = 1;

  LOSSFOLD_HD double operator()(index_t row, index_t /*column*/ = 0) const {
    return (items.rows > 0 ? offset + items(row) : offset) * factor;
  }
};

//! Bit `s` stands for side `s` of a panel.
using side_set = unsigned;

LOSSFOLD_HD bool has_side(side_set sides, index_t side) { return (sides >> side & 1U) != 0; }

template <class T>
struct item_magnitude {
  matrix_ref<const T> items;

  LOSSFOLD_HD double operator()(index_t row, index_t column) const {
    return lossfold::abs(items(row, column));
  }
};

//! The term of `rᵀΛ⁻¹r`.
template <class T>
struct square_over_shift {
  matrix_ref<const double> items;
  diagonal_shift<T> shift;

  LOSSFOLD_HD double operator()(index_t row, index_t column) const {
    return items(row, column) * items(row, column) / shift(row);
  }
};

//! The solver's vectors, and an action that applies one `update` to them. An item is one element.
//!
//! The vectors are in units of `scale`, a power of two near the largest element of `right`, so that their
//! squares neither overflow nor underflow. They are doubles, except for the product's operand and result.
template <class T>
struct krylov_vectors {
  enum class update {
    fill,
    start,
    turn,
    complete_image,
    advance,
    save,
    restore,
    round_estimate,
    measure,
    add_right,
    take_direction,
    take_magnitude
  };

  matrix_ref<T> solution;
  matrix_ref<const T> right;
  diagonal_shift<T> shift;
  double* estimate;
  double* residual;
  double* direction;
  double* image;  //!< `(K + Λ) direction`.
  T* operand;
  T* product;  //!< `K operand`.

  per_side scale{};
  update action{};
  side_set sides = 0;
  per_side factor{};
  const double* preconditioned = nullptr;
  matrix_ref<T> copy{};  //!< A saved iterate, rounded and scaled as the solution is.

  LOSSFOLD_HD void operator()(index_t i) const {
    const index_t row = i % right.rows;
    const auto side = static_cast<int>(i / right.rows);
    if (!has_side(sides, side)) return;
    switch (action) {
      case update::fill:
        solution(row, side) = static_cast<T>(factor[side]);
        estimate[i] = residual[i] = direction[i] = image[i] = operand[i] = 0;
        break;
      case update::start:
        estimate[i] = direction[i] = image[i] = operand[i] = 0;
        residual[i] = right(row, side) / scale[side];
        break;
      case update::turn:
        // The direction is rounded to T, so that the product is of exactly the direction that is taken.
        operand[i] =
            static_cast<T>(preconditioned[i] + (factor[side] == 0 ? 0 : factor[side] * direction[i]));
        direction[i] = operand[i];
        break;
      case update::complete_image:
        image[i] = product[i] + shift(row) * direction[i];
        break;
      case update::advance:
        estimate[i] += factor[side] * direction[i];
        residual[i] -= factor[side] * image[i];
        break;
      case update::save:
        copy(row, side) = static_cast<T>(estimate[i] * scale[side]);
        break;
      case update::restore:
        estimate[i] = copy(row, side) / scale[side];
        break;
      case update::round_estimate:
        solution(row, side) = static_cast<T>(estimate[i] * scale[side]);
        estimate[i] = solution(row, side) / scale[side];
        operand[i] = static_cast<T>(estimate[i]);
        break;
      case update::measure:
        residual[i] = right(row, side) / scale[side] - (product[i] + shift(row) * estimate[i]);
        break;
      case update::add_right:
        image[i] = residual[i] + right(row, side) / scale[side];
        break;
      case update::take_direction:
        operand[i] = static_cast<T>(direction[i]);
        break;
      case update::take_magnitude:
        direction[i] = operand[i] = static_cast<T>(lossfold::abs(direction[i]));
        break;
    }
  }
};

}  // namespace lossfold::detail
