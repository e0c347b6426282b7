//! Items of the arrays that stochastic estimates are made from.
#pragma once

#include <lossfold/pairwise/detail/random.hpp>
#include <lossfold/pairwise/detail/solver_steps.hpp>

namespace lossfold::detail {

//! Probes whose covariance is `F Fᵀ + Λ`: `F` and the root of `Λ`, each times random signs.
template <class T>
struct probe_item {
  matrix_ref<const T> factor;
  diagonal_shift<T> shift;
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

template <class Item>
struct scaled_item {
  matrix_ref<Item> items;
  double factor;

  LOSSFOLD_HD double operator()(index_t row, index_t side) const { return items(row, side) * factor; }
};

//! The term of `aᵀ Λ b`.
template <class T>
struct shifted_product {
  item_product<T> product;
  diagonal_shift<T> shift;

  LOSSFOLD_HD double operator()(index_t row, index_t side) const { return product(row, side) * shift(row); }
};

//! What is left of the variance `scale * matrix(i, i)`, for a panel of points.
template <class Matrix>
struct posterior_variance {
  Matrix matrix;
  index_t first;
  per_side explained;
  double scale;

  LOSSFOLD_HD double operator()(index_t i, index_t /*column*/) const {
    return scale * lossfold::max(0.0, matrix(first + i, first + i) - explained[static_cast<int>(i)]);
  }
};

}  // namespace lossfold::detail
