//! Ridge regression with the kernel exp(-distance²), for pairwise.py.
#include <cmath>

#include <lossfold/lossfold.cuh>

#include "bridge.cuh"

namespace {

// Tensors: points, targets, solution, the factor's transpose; then, on the host and in double, lambda and the
// tolerance, and room for the iterations and the residual. A factor of no columns means no preconditioner.
void solve(const lf::device_executor<>& gpu, const bench::tensor* t) {
  const auto matrix = lf::kernel_matrix(lf::gaussian_kernel{std::sqrt(0.5)}, t[0].shaped(), t[0].shaped());
  const lf::index_t size = matrix.rows();
  const lf::index_t rank = t[3].shape[0];
  const auto factor = lf::view(t[3].flat().data, {size, rank}, {1, size});
  const double lambda = t[4].flat<double>().data[0];
  lf::solve_options options;
  options.tolerance = t[4].flat<double>().data[1];
  options.max_iterations = 2000;
  options.may_stop_short = true;  // The table shows the residual.

  if (rank > 0) lf::pivoted_cholesky_into(gpu, factor, matrix);
  const lf::solve_report report =
      rank > 0 ? lf::conjugate_gradient(gpu, t[2].flat(), matrix, lambda, t[1].flat(), options, factor)
               : lf::conjugate_gradient(gpu, t[2].flat(), matrix, lambda, t[1].flat(), options);
  t[5].flat<double>().data[0] = report.iterations;
  t[5].flat<double>().data[1] = report.residual;
}

}  // namespace

BENCH_WORKLOAD(gaussian_solve, solve(gpu, t))

// Tensors: points, and the factor's transpose.
BENCH_WORKLOAD(gaussian_factor, {
  const lf::index_t size = t[0].shape[0];
  lf::pivoted_cholesky_into(
      gpu, lf::view(t[1].flat().data, {size, t[1].shape[0]}, {1, size}),
      lf::kernel_matrix(lf::gaussian_kernel{std::sqrt(0.5)}, t[0].shaped(), t[0].shaped()));
})
