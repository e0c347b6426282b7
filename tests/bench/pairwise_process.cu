//! A Gaussian process with a Matérn 5/2 kernel and a lengthscale for each dimension, for likelihood.py.
#include <algorithm>

#include <lossfold/lossfold.cuh>

#include "bridge.cuh"

namespace {

// The first tensors are the points, the targets, the lengthscales, and on the host and in double the
// variance, the noise, the seed and the tolerance.
auto process_of(const bench::tensor* t) {
  const double* const settings = t[3].flat<double>().data;
  const auto kernel = lf::with_lengthscales(lf::matern52_kernel{}, t[2].flat());
  return lf::gaussian_process(lf::kernel_matrix(kernel, t[0].shaped(), t[0].shaped()), t[1].flat(),
                              settings[0], settings[1]);
}

lf::estimate_options options_of(const bench::tensor* t) {
  lf::estimate_options options;
  options.seed = static_cast<std::uint64_t>(t[3].flat<double>().data[2]);
  options.tolerance = t[3].flat<double>().data[3];
  return options;
}

// Then, on the host and in double, room for the value, its error, the iterations, the residual and the
// derivatives.
void estimate(const lf::device_executor<>& gpu, const bench::tensor* t) {
  const lf::likelihood fit = lf::log_marginal_likelihood(gpu, process_of(t), options_of(t));
  const double results[] = {
      fit.value,           fit.standard_error, static_cast<double>(fit.solves.iterations),
      fit.solves.residual, fit.by_variance,    fit.by_noise};
  double* const rest = std::copy(std::begin(results), std::end(results), t[4].flat<double>().data);
  std::copy(fit.by_parameters.begin() + 1, fit.by_parameters.end(), rest);
}

// Then the new points, their means, and their variances or an empty tensor. The process is new, so it solves.
void predict(const lf::device_executor<>& gpu, const bench::tensor* t) {
  if (t[6].shape[0] == 0) {
    lf::predict(gpu, t[5].flat(), process_of(t), t[4].shaped(), options_of(t));
  } else {
    lf::predict(gpu, t[5].flat(), t[6].flat(), process_of(t), t[4].shaped(), options_of(t));
  }
}

}  // namespace

BENCH_WORKLOAD(marginal_likelihood, estimate(gpu, t))
BENCH_WORKLOAD(prediction, predict(gpu, t))
