//! A Gaussian process with a Matérn 5/2 kernel and a lengthscale for each dimension, for pairwise.py.
#include <algorithm>

#include "bridge.cuh"

namespace {

// Tensors: points, targets, lengthscales; then, on the host and in double, the variance, the noise and the
// seed, and room for the value, its error, the iterations, the residual and the derivatives.
void estimate(const lf::device_executor<>& gpu, const bench::tensor* t) {
  const double* const settings = t[3].flat<double>().data;
  const auto kernel = lf::with_lengthscales(lf::matern52_kernel{}, t[2].flat());
  const lf::gaussian_process process(lf::kernel_matrix(kernel, t[0].shaped(), t[0].shaped()), t[1].flat(),
                                     settings[0], settings[1]);
  lf::estimate_options options;
  options.seed = static_cast<std::uint64_t>(settings[2]);
  const lf::likelihood fit = lf::log_marginal_likelihood(gpu, process, options);
  const double results[] = {
      fit.value,           fit.standard_error, static_cast<double>(fit.solves.iterations),
      fit.solves.residual, fit.by_variance,    fit.by_noise};
  double* const rest = std::copy(std::begin(results), std::end(results), t[4].flat<double>().data);
  std::copy(fit.by_parameters.begin() + 1, fit.by_parameters.end(), rest);
}

}  // namespace

BENCH_WORKLOAD(marginal_likelihood, estimate(gpu, t))
