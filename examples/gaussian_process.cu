// Learns a Gaussian process's hyperparameters from its marginal likelihood, and prints a slice of the fit.
#include <cmath>
#include <cstddef>
#include <vector>

#if defined(__CUDACC__)
#include <lossfold/lossfold.cuh>
#else
#include <lossfold/lossfold.hpp>
#endif

#include "support.hpp"

namespace lf = lossfold;

constexpr lf::index_t dim = 3;
constexpr double true_noise = 0.09;

//! The function to learn. It varies quickly along the first axis, slowly along the second, and not at all
//! along the third.
double truth(const float* p) { return std::sin(9.0 * p[0]) + std::cos(3.0 * p[1]); }

//! Maximises over a positive value by Rprop steps in its logarithm. They use only the gradient's sign, so
//! they need no learning rate and tolerate a noisy gradient.
struct climber {
  double value;
  double step = 0.3;
  double last_slope = 0;

  void follow(double slope) {
    step *= slope * last_slope < 0 ? 0.5 : 1.1;
    value *= std::exp(std::copysign(step, slope));
    last_slope = slope;
  }
};

template <class Executor>
void learn(const Executor& executor) {
  const lf::index_t n = Executor::on_device ? 100000 : 500;
  example::random_source random;
  const std::vector<float> points = random.uniform(n * dim, 0, 1);
  std::vector<float> targets = random.normal(n, std::sqrt(true_noise));
  for (lf::index_t i = 0; i < n; ++i) targets[i] += static_cast<float>(truth(&points[i * dim]));
  const example::buffer<float> x(executor, points), y(executor, targets), lengthscales(executor, dim);

  const auto kernel = lf::with_lengthscales(lf::matern52_kernel{}, lengthscales);
  lf::gaussian_process process(lf::kernel_matrix(kernel, x.as({n, dim}), x.as({n, dim})), y, 1.0, 1.0);

  std::printf("%ld points with noise of variance %.2f.\n", static_cast<long>(n), true_noise);
  std::printf("step  likelihood a point  variance  noise   lengthscales          iterations\n");
  climber variance{1}, noise{1};
  std::vector<climber> scales(dim, {0.5});
  for (int step = 0; step < 20; ++step) {
    std::vector<float> current;
    current.reserve(dim);
    for (const climber& scale : scales) current.push_back(static_cast<float>(scale.value));
    lengthscales.assign(current);
    process.variance = variance.value;
    process.noise = noise.value;

    const lf::likelihood fit = lf::log_marginal_likelihood(executor, process);
    std::printf("%4d  %8.4f +- %.4f  %8.3f  %.4f  %6.2f %6.2f %6.2f  %d\n", step,
                fit.value / static_cast<double>(n), fit.standard_error / static_cast<double>(n),
                process.variance, process.noise, current[0], current[1], current[2], fit.solves.iterations);
    variance.follow(fit.by_variance);
    noise.follow(fit.by_noise);
    // The first parameter is the kernel's own lengthscale, which stays 1.
    for (std::size_t d = 0; d < scales.size(); ++d) scales[d].follow(fit.by_parameters[1 + d]);
  }

  constexpr lf::index_t m = 14;
  std::vector<float> line(m * dim, 0.5F);
  for (lf::index_t i = 0; i < m; ++i) line[i * dim] = 0.1F * static_cast<float>(i);
  const example::buffer<float> new_points(executor, line), means(executor, m), variances(executor, m);
  lf::predict(executor, means, variances, process, new_points.as({m, dim}));

  std::printf("\nAlong the first axis, where the data end at 1:\n   x   truth    mean  deviation\n");
  const std::vector<float> centres = means.to_host(), spreads = variances.to_host();
  for (lf::index_t i = 0; i < m; ++i)
    std::printf("%4.1f  %6.3f  %6.3f  %6.3f\n", line[i * dim], truth(&line[i * dim]), centres[i],
                std::sqrt(spreads[i]));
}

int main() {
  return example::run_anywhere([](const auto& executor) { learn(executor); });
}
