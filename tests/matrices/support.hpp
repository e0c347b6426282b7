//! Point sets, and their kernel matrices written out densely in double with none of the library's code.
#pragma once

#include <cmath>
#include <cstddef>

#if defined(__CUDACC__)
#include <lossfold/lossfold.cuh>
#else
#include <lossfold/lossfold.hpp>
#endif

#include "support/executors.hpp"

namespace lossfold::test {

//! A row-major matrix where the executor runs, and its rounded items on the host.
template <class T = float>
struct table {
  index_t rows;
  index_t columns;
  array<T> stored;
  numbers items;

  table(index_t row_count, index_t column_count, const numbers& given)
      : rows(row_count), columns(column_count), stored(given), items(stored.read()) {}

  static table poisoned(index_t rows, index_t columns) {
    return {rows, columns, numbers(rows * columns, array<T>::poison)};
  }

  static table uniform(example::random_source& random, index_t rows, index_t columns, double low,
                       double high) {
    return {rows, columns, random.uniform<double>(rows * columns, low, high)};
  }

  //! Points at distances of about 1 from each other, around `centre`.
  static table cloud(example::random_source& random, index_t count, index_t dimension, double centre = 0) {
    const double reach = 1 / std::sqrt(static_cast<double>(std::max<index_t>(dimension, 1)));
    return uniform(random, count, dimension, centre - reach, centre + reach);
  }

  [[nodiscard]] strided_view<T> all() const { return stored.as({rows, columns}); }
  double operator()(index_t row, index_t column) const { return items[row * columns + column]; }
};

//! `of_distance(|x[i] - y[j]|)` for all pairs.
template <class T, class Formula>
numbers dense(const table<T>& x, const table<T>& y, const Formula& of_distance,
              const numbers& lengthscales = {}) {
  numbers entries;
  entries.reserve(x.rows * y.rows);
  for (index_t i = 0; i < x.rows; ++i) {
    for (index_t j = 0; j < y.rows; ++j) {
      double sum = 0;
      for (index_t d = 0; d < x.columns; ++d) {
        const double difference = (x(i, d) - y(j, d)) / (lengthscales.empty() ? 1 : lengthscales[d]);
        sum += difference * difference;
      }
      entries.push_back(of_distance(std::sqrt(sum)));
    }
  }
  return entries;
}

template <class T>
numbers dense_product(const numbers& entries, index_t rows, const table<T>& right) {
  numbers product;
  for (index_t i = 0; i < rows; ++i) {
    for (index_t side = 0; side < right.columns; ++side) {
      long double sum = 0;
      for (index_t j = 0; j < right.rows; ++j) sum += entries[i * right.rows + j] * right(j, side);
      product.push_back(static_cast<double>(sum));
    }
  }
  return product;
}

inline auto gaussian(double lengthscale) {
  return [=](double distance) { return std::exp(-distance * distance / (2 * lengthscale * lengthscale)); };
}

inline double matern52(double distance, double lengthscale) {
  const double r = distance / lengthscale;
  return (1 + std::sqrt(5.0) * r + 5 * r * r / 3) * std::exp(-std::sqrt(5.0) * r);
}

template <class F>
double slope(const F& f, double at) {
  const double h = 1e-3;
  return (8 * (f(at + h) - f(at - h)) - (f(at + 2 * h) - f(at - 2 * h))) / (12 * h);
}

struct dense_solution {
  numbers solution;
  double log_determinant;
};

//! Gauss-Jordan elimination, which a positive definite matrix allows without pivoting.
inline dense_solution dense_solve(numbers matrix, numbers right) {
  const std::size_t size = right.size();
  double log_determinant = 0;
  for (std::size_t k = 0; k < size; ++k) {
    log_determinant += std::log(matrix[k * size + k]);
    for (std::size_t i = 0; i < size; ++i) {
      const double multiple = i == k ? 0 : matrix[i * size + k] / matrix[k * size + k];
      for (std::size_t j = k; j < size; ++j) matrix[i * size + j] -= multiple * matrix[k * size + j];
      right[i] -= multiple * right[k];
    }
  }
  for (std::size_t i = 0; i < size; ++i) right[i] /= matrix[i * size + i];
  return {right, log_determinant};
}

//! What `call` throws, which must be a `solve_error` with `text` in its message.
template <class Call>
solve_report failure_of(const char* text, const Call& call) {
  try {
    call();
  } catch (const solve_error& error) {
    CHECK_THAT(error.what(), Catch::Matchers::ContainsSubstring(text));
    CHECK_FALSE(error.report().converged);
    return error.report();
  }
  FAIL_CHECK("no solve_error says: " << text);
  return {};
}

//! Positive definite on a line, but not in a plane.
struct ring_kernel {
  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance) const {
    const T wave = lossfold::sin(T(3.141592653589793) * lossfold::sqrt(squared_distance));
    return lossfold::exp(-2 * wave * wave);
  }
};

//! A user's kernel, with a jump at the distance `reach` and the value `peak` at 0.
struct cut_kernel {
  float reach;
  float peak = 1;

  LOSSFOLD_HD float operator()(float squared_distance) const {
    return lf::select(squared_distance < reach * reach, 1 / (1 / peak + 50 * squared_distance), 0.0F);
  }
};

struct log_weight {
  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance, T potential) const {
    return potential - squared_distance;
  }
};

template <class T>
inline constexpr double product_tolerance = std::is_same_v<T, float> ? 2e-6 : 1e-13;

//! A kernel of two points that is not symmetric.
struct skewed_kernel {
  double offset;

  [[nodiscard]] lf::values<double, 1> parameters() const { return {offset}; }

  template <class T>
  LOSSFOLD_HD T operator()(lf::point<T> x, lf::point<T> y, T shift) const {
    T sum = shift;
    for (lf::index_t d = 0; d < x.size(); ++d) sum += x[d] * x[d] * y[d];
    return sum * sum;
  }
};

//! What `skewed_kernel` squares.
template <class T>
double skewed_root(const table<T>& x, index_t i, const table<T>& y, index_t j, double offset) {
  for (index_t d = 0; d < x.columns; ++d) offset += x(i, d) * x(i, d) * y(j, d);
  return offset;
}

}  // namespace lossfold::test

#if defined(__CUDACC__)
#include "matrices/unused_sweeps.cuh"
#endif
