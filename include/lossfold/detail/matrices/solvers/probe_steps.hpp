//! The terms and actions of the estimates from random probes.
#pragma once

#include <lossfold/detail/matrices/random.hpp>
#include <lossfold/detail/matrices/solvers/preconditioner_steps.hpp>

namespace lossfold::detail {

//! The term of probes with covariance `F Fᵀ + Λ`: each is `F s + √Λ t`, for random sign vectors `s` and `t`.
struct probe_item {
  matrix_ref<const double> factor;
  diagonal_shift<double> shift;
  stl::uint64_t seed;
  index_t first_probe;

  LOSSFOLD_HD double operator()(index_t row, index_t side) const {
    constexpr index_t word_bits = 64;
    const stl::uint64_t key = random_bits(seed, first_probe + side);
    double sum = lossfold::sqrt(shift(row)) * sign_draw(key, row);
    for (index_t first = 0; first < factor.columns; first += word_bits) {
      stl::uint64_t signs = random_bits(~key, first);
      for (index_t k = first; k < least(first + word_bits, factor.columns); ++k, signs >>= 1U)
        sum += (signs & 1U) == 0 ? factor(row, k) : -factor(row, k);
    }
    return sum;
  }
};

//! The term of some chosen rows of an array.
struct chosen_item {
  matrix_ref<const double> items;
  const index_t* rows;

  LOSSFOLD_HD double operator()(index_t i, index_t column) const { return items(rows[i], column); }
};

//! Turns a row of `F (Fᵀ W F + unit I)⁻¹` into that row of `P⁻¹F`, and finds the same row's element of the
//! diagonal of `P⁻¹`. An item is a row of `solved`, whose first is row `first_row` of `F`.
struct finish_solved_factor {
  matrix_ref<double> solved;
  matrix_ref<const double> factor;
  inverse_shift<double> weights;
  index_t first_row;
  matrix_ref<double> diagonal;

  LOSSFOLD_HD void operator()(index_t i) const {
    const index_t row = first_row + i;
    const double weight = weights(row);
    double left = 1;
    for (index_t k = 0; k < factor.columns; ++k) {
      solved(i, k) *= weight;
      left -= solved(i, k) * factor(row, k);
    }
    diagonal(row) = left / weights.shift(row);
  }
};

}  // namespace lossfold::detail
