// Interpolates a million scattered samples of a terrain onto a grid, with a hierarchical kernel matrix.
#include <cmath>
#include <vector>

#if defined(__CUDACC__)
#include <lossfold/hierarchical.cuh>
#else
#include <lossfold/lossfold.hpp>
#endif

#include "support.hpp"

namespace lf = lossfold;

double terrain(const float* p) { return std::sin(7.0 * p[0]) * std::cos(5.0 * p[1]) + p[0] * p[1]; }

template <class Executor>
void interpolate(const Executor& executor) {
  const lf::index_t n = Executor::on_device ? 1000000 : 20000;
  const lf::index_t side = Executor::on_device ? 1000 : 100;
  const lf::index_t m = side * side;
  example::random_source random;
  const std::vector<float> places = random.uniform(2 * n, 0, 1);
  std::vector<float> heights(n), nodes;
  for (lf::index_t i = 0; i < n; ++i) heights[i] = static_cast<float>(terrain(&places[2 * i]));
  for (lf::index_t i = 0; i < m; ++i) {
    for (const lf::index_t step : {i % side, i / side})
      nodes.push_back(0.05F + 0.9F * static_cast<float>(step) / static_cast<float>(side));
  }
  const example::buffer<float> x(executor, places), y(executor, heights), grid(executor, nodes);
  const example::buffer<float> weights(executor, n), surface(executor, m);

  // A lengthscale of a few spacings, and a small ridge, keep the system well conditioned.
  const lf::gaussian_kernel kernel{4 / std::sqrt(static_cast<double>(n))};
  const auto K = lf::kernel_matrix(kernel, x.as({n, 2}), x.as({n, 2}));
  const auto H = lf::hierarchical(executor, K, 1e-5);
  const auto report = lf::conjugate_gradient(executor, weights, H, 0.1, y, {1e-3});
  std::printf("%ld points: order %d, error %.0e, %ld bytes a point; solved in %d iterations.\n",
              static_cast<long>(n), H.order(), H.error_estimate(), static_cast<long>(H.bytes() / n),
              report.iterations);

  const auto to_grid = lf::kernel_matrix(kernel, grid.as({m, 2}), x.as({n, 2}));
  lf::multiply_into(executor, surface, lf::hierarchical(executor, to_grid, 1e-5), weights);
  const std::vector<float> found = surface.to_host();
  double squares = 0;
  for (lf::index_t i = 0; i < m; ++i) squares += std::pow(found[i] - terrain(&nodes[2 * i]), 2);
  const double miss = std::sqrt(squares / static_cast<double>(m));
  std::printf("On a grid of %ld points it misses the terrain by %.1e (root mean square).\n",
              static_cast<long>(m), miss);
  if (std::isnan(miss) || miss > 0.01) throw std::runtime_error("the interpolant is wrong");
}

int main() {
  return example::run_anywhere([](const auto& executor) { interpolate(executor); });
}
