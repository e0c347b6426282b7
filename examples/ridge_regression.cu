// Kernel ridge regression. The matrix is never stored; for the GPU's 100,000 points it would take 40 GB.
#include <cmath>

#if defined(__CUDACC__)
#include <lossfold/lossfold.cuh>
#else
#include <lossfold/lossfold.hpp>
#endif

#include "support.hpp"

namespace lf = lossfold;

constexpr lf::index_t dim = 3;

struct samples {
  example::buffer<float> points;
  example::buffer<float> targets;
};

template <class Executor>
samples draw(const Executor& executor, example::random_source& random, lf::index_t count, double noise) {
  const std::vector<float> points = random.uniform(count * dim, -1, 1);
  std::vector<float> targets = random.normal(count);
  for (lf::index_t i = 0; i < count; ++i) {
    const float* p = &points[i * dim];
    targets[i] =
        static_cast<float>(std::sin(5 * p[0]) * std::cos(4 * p[1]) + p[2] * p[2] + noise * targets[i]);
  }
  return {{executor, points}, {executor, targets}};
}

struct squared_difference {
  LOSSFOLD_HD float operator()(float a, float b) const { return (a - b) * (a - b); }
};

template <class Executor>
void regress(const Executor& executor) {
  const lf::index_t n = Executor::on_device ? 100000 : 2000;
  const lf::index_t m = n / 10;
  const lf::index_t rank = Executor::on_device ? 400 : 150;
  const double noise = 0.1;
  const double lambda = 0.1;
  example::random_source random;
  const auto [x, y] = draw(executor, random, n, noise);
  const auto [x_test, y_test] = draw(executor, random, m, 0);
  const example::buffer<float> weights(executor, n), storage(executor, n * rank), predictions(executor, m);
  std::printf("%ld points with noise %.2f; the test error is against the function itself.\n",
              static_cast<long>(n), noise);

  auto train = lf::kernel_matrix(lf::gaussian_kernel{0.5}, x.as({n, dim}), x.as({n, dim}));
  auto test = lf::kernel_matrix(train.kernel, x_test.as({m, dim}), x.as({n, dim}));
  const auto factor = lf::view(storage.data(), {n, rank}, {1, n});

  lf::solve_options options;
  options.tolerance = 1e-3;
  options.may_stop_short = true;  // A solve that fails is reported, and the next lengthscale is tried.
  options.progress = [](int iteration, double residual) {
    std::printf("  iteration %3d: residual %.1e\n", iteration, residual);
  };

  for (const double lengthscale : {0.5, 0.25, 0.35, 0.7, 1.0, 2.0}) {
    train.kernel = test.kernel = lf::gaussian_kernel{lengthscale};
    lf::pivoted_cholesky_into(executor, factor, train);
    const auto report = lf::conjugate_gradient(executor, weights, train, lambda, y, options, factor);
    lf::multiply_into(executor, predictions, test, weights);

    const double error = std::sqrt(lf::mean(executor, squared_difference{}, predictions, y_test));
    std::printf("lengthscale %.2f: %s in %3d iterations, residual %.1e, test error %.4f\n", lengthscale,
                report.converged ? "converged" : "did not converge", report.iterations, report.residual,
                error);
    options.progress = nullptr;  // Only the first solve prints its iterations.
  }
}

int main() {
  return example::run_anywhere([](const auto& executor) { regress(executor); });
}
