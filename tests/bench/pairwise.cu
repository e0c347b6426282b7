//! Gaussian kernel matrices, for pairwise.py. The kernel is exp(-distance²).
#include <cmath>

#include <lossfold/lossfold.cuh>

#include "bridge.cuh"

namespace {

auto gaussian_matrix(const bench::tensor& rows, const bench::tensor& columns) {
  return lf::kernel_matrix(lf::gaussian_kernel{std::sqrt(0.5)}, rows.shaped(), columns.shaped());
}

}  // namespace

// Tensors: row points, column points, right-hand sides, product.
BENCH_WORKLOAD(gaussian_product,
               lf::multiply_into(gpu, t[3].shaped(), gaussian_matrix(t[0], t[1]), t[2].shaped()))

// The same on another executor, whose workspace no other size has grown.
BENCH_WORKLOAD(gaussian_product_alone,
               lf::multiply_into(gpu, t[3].shaped(), gaussian_matrix(t[0], t[1]), t[2].shaped()))
