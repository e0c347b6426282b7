//! Newton's method, with standard errors. The library computes the gradient and the Hessian, and this file
//! does the small dense linear algebra on the host.
#pragma once

#include <cmath>
#include <numeric>
#include <utility>

#include "support.hpp"

namespace example {

struct fit_result {
  std::vector<double> estimates;
  std::vector<double> errors;  //!< Standard errors, from the inverse of the Hessian.
  double minimum = 0;
  int iterations = 0;
};

//! Inverts a positive definite matrix by Gauss-Jordan elimination, which then needs no pivoting.
inline std::vector<double> inverse(std::vector<double> matrix, std::size_t n) {
  for (std::size_t pivot = 0; pivot < n; ++pivot) {
    const double scale = 1 / std::exchange(matrix[pivot * n + pivot], 1);
    for (std::size_t column = 0; column < n; ++column) matrix[pivot * n + column] *= scale;
    for (std::size_t row = 0; row < n; ++row) {
      if (row == pivot) continue;
      const double factor = std::exchange(matrix[row * n + pivot], 0);
      for (std::size_t column = 0; column < n; ++column)
        matrix[row * n + column] -= factor * matrix[pivot * n + column];
    }
  }
  return matrix;
}

//! Minimises a negative log-likelihood that is convex around `start`. `evaluate(theta, gradient, hessian)`
//! returns its value and fills in its derivatives.
template <class Executor, class Evaluate>
fit_result newton(const Executor& executor, const std::vector<double>& start, const Evaluate& evaluate) {
  const std::size_t n = start.size();
  const buffer<double> theta(executor, start);
  const buffer<double> gradient(executor, n);
  const buffer<double> hessian(executor, n * n);
  fit_result fit{start, std::vector<double>(n), evaluate(theta, gradient, hessian)};
  while (++fit.iterations <= 100) {
    const std::vector<double> covariance = inverse(hessian.to_host(), n);
    const std::vector<double> slopes = gradient.to_host();
    std::vector<double> step(n);
    bool converged = true;
    for (std::size_t i = 0; i < n; ++i) {
      step[i] = std::inner_product(slopes.begin(), slopes.end(), &covariance[i * n], 0.0);
      fit.errors[i] = std::sqrt(covariance[i * n + i]);
      converged = converged && std::abs(step[i]) < 1e-7 * fit.errors[i];
    }
    if (converged) return fit;

    // Far from the minimum a full step can overshoot, so it is halved until the loss does not rise.
    const fit_result before = fit;
    for (int halvings = 0; halvings < 40; ++halvings) {
      for (std::size_t i = 0; i < n; ++i)
        fit.estimates[i] = before.estimates[i] - std::ldexp(step[i], -halvings);
      theta.assign(fit.estimates);
      fit.minimum = evaluate(theta, gradient, hessian);
      if (fit.minimum <= before.minimum + 1e-12 * std::abs(before.minimum)) break;
    }
  }
  throw std::runtime_error("Newton's method did not converge");
}

}  // namespace example
