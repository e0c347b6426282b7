//! The terms and actions of Gaussian processes and log-determinants.
#pragma once

#include <lossfold/detail/matrices/random.hpp>
#include <lossfold/detail/matrices/solvers/preconditioner_steps.hpp>

namespace lossfold::detail {

//! The term of `items * factor + offset`.
template <class Item>
struct affine_item {
  matrix_ref<const Item> items;
  double factor = 1;
  double offset = 0;

  LOSSFOLD_HD double operator()(index_t row, index_t column) const {
    return items(row, column) * factor + offset;
  }
};

template <class Item>
affine_item<stl::remove_const_t<Item>> items_of(const matrix_ref<Item>& items, double factor = 1,
                                                double offset = 0) {
  return {items.read_only(), factor, offset};
}

//! Stores the `wanted` part of a kernel matrix's entries. An item is an element of `output`.
template <class Matrix>
struct fill_entries {
  enum class part { all, diagonal, lower_with_shift, sample };

  Matrix matrix;
  matrix_ref<double> output;
  part wanted;
  diagonal_shift<double> shift{};

  LOSSFOLD_HD void operator()(index_t item) const {
    const index_t row = item % output.rows;
    const index_t place = item / output.rows;
    if (wanted == part::lower_with_shift && place > row) return;
    index_t column = wanted == part::diagonal ? row : place;
    // A sample has the diagonal, the entries beside it, and random ones.
    if (wanted == part::sample)
      column = (row + (place < 2 ? place : static_cast<index_t>(random_bits(0, item) >> 2U))) % output.rows;
    const double entry = matrix(row, column);
    output(row, place) = wanted == part::lower_with_shift && row == column ? entry + shift(row) : entry;
  }
};

//! The term of a hash of each row, whose sum is the array's fingerprint.
struct row_fingerprint {
  matrix_ref<const double> items;

  LOSSFOLD_HD double operator()(index_t row, index_t /*column*/) const {
    stl::uint64_t key = 0;
    for (index_t column = 0; column < items.columns; ++column) {
      stl::uint64_t bits = 0;
      const auto* const bytes = reinterpret_cast<const unsigned char*>(&items(row, column));
      for (int i = 0; i < 8; ++i) bits = bits << 8U | bytes[i];
      key = scramble(key ^ bits);
    }
    return uniform_draw(key, row) - 0.5;
  }
};

//! The term of `left / |whole|`: the fraction of each variance that is left.
struct variance_fraction {
  const double* left;
  const double* whole;

  LOSSFOLD_HD double operator()(index_t row, index_t /*column*/) const {
    return left[row] == 0 && whole[row] == 0 ? 1 : left[row] / lossfold::abs(whole[row]);
  }
};

//! The term of `aᵀ b` in column 0 and of `aᵀ Λ b` in column 1, over all sides. An empty `b` counts as ones.
struct diagonal_slope {
  matrix_ref<const double> a;
  matrix_ref<const double> b;
  diagonal_shift<double> shift;

  LOSSFOLD_HD double operator()(index_t row, index_t side) const {
    double sum = 0;
    for (index_t column = 0; column < a.columns; ++column)
      sum += a(row, column) * (b.rows > 0 ? b(row, column) : 1);
    return side == 0 ? sum : sum * shift(row);
  }
};

//! The term of the lower triangle of `(scale w wᵀ - A⁻¹) / 2`. Each element below the diagonal is doubled, to
//! count for its mirror image too.
struct likelihood_weight {
  matrix_ref<double> inverse;
  matrix_ref<const double> w;
  double scale;

  LOSSFOLD_HD double operator()(index_t row, index_t column) const {
    if (column > row) return 0;
    return (scale * w(row) * w(column) - inverse(row, column)) * (row == column ? 0.5 : 1);
  }
};

//! The `Weights` of sweeps/gradient_tasks.hpp for a dense array of weights.
struct stored_weights {
  static constexpr bool is_softmax = false;
  matrix_ref<const double> weights;

  static LOSSFOLD_HD index_t groups() { return 1; }
  [[nodiscard]] LOSSFOLD_HD index_t row_items(index_t row, index_t /*group*/) const {
    return row * weights.row_stride;
  }
  [[nodiscard]] LOSSFOLD_HD index_t column_items(index_t column, index_t /*group*/) const {
    return column * weights.column_stride;
  }
  [[nodiscard]] LOSSFOLD_HD double at(double /*entry*/, index_t row_offset, index_t column_offset) const {
    return weights.data[row_offset + column_offset];
  }
};

//! A prior variance minus the squares of a row of `explained`. They are subtracted one by one, so that the
//! rounding errors shrink with the remainder.
struct unexplained_variance {
  matrix_ref<const double> prior;
  matrix_ref<const double> explained;

  LOSSFOLD_HD double operator()(index_t row, index_t /*column*/) const {
    double left = prior(row);
    for (index_t k = 0; k < explained.columns; ++k) left -= explained(row, k) * explained(row, k);
    return left;
  }
};

//! Scales the variances. One that rounding has made negative becomes zero.
struct scaled_variance {
  const double* variances;
  double scale;

  LOSSFOLD_HD double operator()(index_t row, index_t /*column*/) const {
    return scale * lossfold::max(0.0, variances[row]);
  }
};

struct side_item {
  per_side items;

  LOSSFOLD_HD double operator()(index_t side, index_t /*column*/) const {
    return items[static_cast<int>(side)];
  }
};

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
