//! Poisson regression by Newton's method. Everything that touches the data is a lossfold call.
#pragma once

#include <cmath>

#include "support.hpp"

namespace example {

struct count_data {
  std::size_t terms = 0;
  std::vector<double> design;  //!< One row of `terms` for each count.
  std::vector<double> offsets;
  std::vector<double> counts;
};

struct poisson_fit {
  std::vector<double> coefficients;
  double log_likelihood = 0;
  int iterations = 0;
};

struct product {
  LOSSFOLD_HD double operator()(double a, double b, double c) const { return a * b * c; }
};

struct offset_poisson {
  template <class T>
  LOSSFOLD_HD T operator()(T linear, T offset, T count) const {
    return lossfold::poisson_nll<lossfold::link::log, lossfold::constant::exact>{}(linear + offset, count);
  }
};

//! Solves a small positive definite system by elimination.
inline std::vector<double> solve(std::vector<double> matrix, std::vector<double> right) {
  const std::size_t n = right.size();
  for (std::size_t pivot = 0; pivot < n; ++pivot) {
    for (std::size_t row = 0; row < n; ++row) {
      if (row == pivot) continue;
      const double factor = matrix[row * n + pivot] / matrix[pivot * n + pivot];
      for (std::size_t column = 0; column < n; ++column)
        matrix[row * n + column] -= factor * matrix[pivot * n + column];
      right[row] -= factor * right[pivot];
    }
  }
  for (std::size_t row = 0; row < n; ++row) right[row] /= matrix[row * n + row];
  return right;
}

template <class Executor>
poisson_fit fit_poisson(const Executor& executor, const count_data& data) {
  namespace lf = lossfold;
  const std::size_t n = data.counts.size();
  const std::size_t p = data.terms;
  const buffer<double> design(executor, data.design);
  const buffer<double> offsets(executor, data.offsets);
  const buffer<double> counts(executor, data.counts);
  const buffer<double> beta(executor, p);
  const buffer<double> linear(executor, n);
  const buffer<double> slope(executor, n);
  const buffer<double> curvature(executor, n);
  const buffer<double> gradient(executor, p);
  const buffer<double> hessian(executor, p * p);
  const buffer<double> one(executor, std::vector<double>{1});

  poisson_fit fit{std::vector<double>(p)};
  for (fit.iterations = 1; fit.iterations <= 100; ++fit.iterations) {
    beta.assign(fit.coefficients);
    lf::sum_into(executor, linear.as({n, 1}), product{}, design.as({n, p}), beta, one);
    fit.log_likelihood =
        -lf::sum(executor, offset_poisson{}, lf::with_hessian(linear, slope, curvature), offsets, counts);
    lf::sum_into(executor, gradient, product{}, design.as({n, p}), slope.as({n, 1}), one);
    lf::sum_into(executor, hessian.as({p, p}), product{}, design.as({n, p, 1}), design.as({n, 1, p}),
                 curvature.as({n, 1, 1}));

    const std::vector<double> step = solve(hessian.to_host(), gradient.to_host());
    double longest = 0;
    for (const double change : step) longest = lf::max(longest, std::abs(change));
    if (longest < 1e-10) return fit;
    // Far from the optimum a full step can overflow the exponential.
    for (std::size_t i = 0; i < p; ++i) fit.coefficients[i] -= step[i] / std::max(1.0, longest);
  }
  throw std::runtime_error("Newton's method did not converge");
}

}  // namespace example
