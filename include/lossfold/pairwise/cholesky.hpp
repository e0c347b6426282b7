//! Low-rank approximation by randomly pivoted Cholesky.
#pragma once

#include <lossfold/pairwise/host.hpp>
#include <lossfold/pairwise/matrix.hpp>
#include <lossfold/reduce.hpp>

namespace lossfold {
namespace detail {

//! A bijection in which every bit of the result depends on every bit of `x` (SplitMix64's).
LOSSFOLD_HD stl::uint64_t scramble(stl::uint64_t x) {
  x += 0x9e3779b97f4a7c15U;
  x = (x ^ x >> 30U) * 0xbf58476d1ce4e5b9U;
  x = (x ^ x >> 27U) * 0x94d049bb133111ebU;
  return x ^ x >> 31U;
}

//! The draw of an exponential variable of rate 1 that belongs to `index` under `key`.
LOSSFOLD_HD double exponential_draw(stl::uint64_t key, index_t index) {
  const auto bits = scramble(key + scramble(static_cast<stl::uint64_t>(index)));
  return -lossfold::log((static_cast<double>(bits >> 12U) + 0.5) * 0x1p-52);
}

//! Fills one row of the factor's next column, and enters that row in the race to be the pivot after. The row
//! arrives after an exponential time whose rate is its residual diagonal, so it is first with a probability
//! in proportion to that.
template <class Matrix, class T = typename Matrix::number>
struct cholesky_column {
  Matrix matrix;
  matrix_ref<T> factor;
  index_t column;  //!< -1 runs the first race.
  const index_t* pivot;
  stl::uint64_t key;
  double* arrivals;
  index_t* runners;

  LOSSFOLD_HD void operator()(index_t row) const {
    const double diagonal = matrix(row, row);
    const double residual = column < 0 ? diagonal : diagonal - fill(row);
    arrivals[row] =
        is_signal(residual, diagonal) ? exponential_draw(key, row) / residual : scalar::infinity<double>();
    runners[row] = row;
  }

  //! Dividing by a residual that is mostly rounding would magnify it.
  static LOSSFOLD_HD bool is_signal(double residual, double diagonal) {
    return is_less(64 * stl::numeric_limits<T>::epsilon() * lossfold::abs(diagonal), residual);
  }

  //! Returns the squared norm of the row so far.
  [[nodiscard]] LOSSFOLD_HD double fill(index_t row) const {
    const index_t chosen = *pivot;
    double own = 0;
    double shared = 0;
    double pivots = 0;
    for (index_t k = 0; k < column; ++k) {
      const double a = factor(row, k);
      const double b = factor(chosen, k);
      own += a * a;
      shared += a * b;
      pivots += b * b;
    }
    const double diagonal = matrix(chosen, chosen);
    const double residual = diagonal - pivots;
    const auto item = static_cast<T>(
        is_signal(residual, diagonal) ? (matrix(row, chosen) - shared) / lossfold::sqrt(residual) : 0);
    factor(row, column) = item;
    return own + static_cast<double>(item) * item;
  }
};

struct with_index {
  LOSSFOLD_HD indexed<double> operator()(double value, double index) const {
    return {value, static_cast<index_t>(index)};
  }
};

}  // namespace detail

//! Fills `factor`, which is `{rows, rank}`, so that `factor * transpose(factor)` approximates `matrix`, which
//! must be symmetric and positive semidefinite. It evaluates `rank` columns of the matrix, each chosen with a
//! probability in proportion to the diagonal that is still unexplained. Once only rounding is left, the
//! remaining columns are zero. A column-major factor is fastest on a GPU.
template <class Executor, class Factor, class Kernel, class T>
LOSSFOLD_LOCAL void pivoted_cholesky_into(const Executor& executor, Factor&& factor,
                                          const kernel_matrix<Kernel, T>& matrix,
                                          detail::stl::uint64_t seed = 0) {
  using namespace detail;
  expect_square(matrix, "pivoted_cholesky_into");
  const auto columns = output_matrix<T>(factor, "the factor");
  const index_t size = matrix.rows();
  expect_shape(columns, "the factor", size, columns.columns, "a row for each row of the matrix");
  auto bound = bind_checked(executor, matrix, layout_of(columns, {"the factor"}));
  if (size == 0) return;

  auto context = open_context(executor);
  auto* pivot = context.template allocate<index_t>(1);
  auto* arrivals = context.template allocate<double>(size);
  auto* runners = context.template allocate<index_t>(size);
  for (index_t column = -1; column < columns.columns; ++column) {
    if (column >= 0) {
      reduce_into(executor, view(pivot, 1), reducer::argmin{}, with_index{}, view(arrivals, size),
                  view(runners, size));
    }
    seed = scramble(seed);
    for_each_item(executor, size, 2 + column + matrix.dimension(),
                  cholesky_column<decltype(bound)>{bound, columns, column, pivot, seed, arrivals, runners});
  }
}

}  // namespace lossfold
