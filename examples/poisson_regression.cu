// Draws counts from a known model, and recovers its coefficients, with their standard errors.
#include "poisson_regression.hpp"

int main() {
  return example::run_anywhere([](const auto& executor) {
    const std::vector<double> truth{0.5, -0.3, 0.2, 0.1};
    constexpr std::size_t rows = 100000;
    example::random_source random;
    example::count_data data{
        truth.size(), random.normal<double>(rows * truth.size()), std::vector<double>(rows), {}};
    for (std::size_t row = 0; row < rows; ++row) {
      double* terms = &data.design[row * data.terms];
      terms[0] = 1;
      double log_rate = 0;
      for (std::size_t i = 0; i < data.terms; ++i) log_rate += terms[i] * truth[i];
      data.counts.push_back(random.poisson(std::exp(log_rate)));
    }

    const example::fit_result fit = example::fit_poisson(executor, data);
    std::printf("log-likelihood %.3f after %d iterations\n", -fit.minimum, fit.iterations);
    for (std::size_t i = 0; i < data.terms; ++i)
      std::printf("true %+.3f, fitted %+.4f +- %.4f\n", truth[i], fit.estimates[i], fit.errors[i]);
  });
}
