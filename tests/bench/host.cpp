//! The host executor's workloads and yardsticks, for host.py.
#include <cmath>
#include <cstdint>
#include <cstring>

#include <lossfold/lossfold.hpp>

namespace lf = lossfold;
using lf::index_t;

extern "C" {

//! Reads both arrays and does nothing else.
unsigned read_floor(const float* x, const float* y, index_t size, int threads) {
  unsigned bits = 0;
#pragma omp parallel for simd num_threads(threads) reduction(^ : bits)
  for (index_t i = 0; i < size; ++i) {
    unsigned a = 0;
    unsigned b = 0;
    std::memcpy(&a, x + i, sizeof(a));
    std::memcpy(&b, y + i, sizeof(b));
    bits ^= a ^ b;
  }
  return bits;
}

float poisson(const float* x, const float* y, index_t size, int threads) {
  return lf::mean(lf::host_executor{threads}, lf::poisson_nll{}, lf::view(x, size), lf::view(y, size));
}

float stirling(const float* x, const float* y, index_t size, int threads) {
  const lf::poisson_nll<lf::link::identity, lf::constant::stirling> loss;
  return lf::mean(lf::host_executor{threads}, loss, lf::view(x, size), lf::view(y, size));
}

float gradient(const float* x, const float* y, float* dx, index_t size, int threads) {
  return lf::mean(lf::host_executor{threads}, lf::poisson_nll{},
                  lf::with_grad(lf::view(x, size), lf::view(dx, size)), lf::view(y, size));
}

float cross_entropy(const float* logits, const std::int64_t* labels, float* gradient, index_t rows,
                    int threads, index_t classes) {
  return lf::mean(lf::host_executor{threads}, lf::rows(lf::cross_entropy{}),
                  lf::with_grad(lf::view(logits, {rows, classes}), lf::view(gradient, {rows, classes})),
                  lf::per_row(lf::view(labels, rows)));
}

//! `exp(-distance^2)` between all pairs of 3-D points, times `v`.
void product(const float* points, const float* v, float* out, index_t size, int threads) {
  const auto cloud = lf::view(points, {size, 3});
  const auto matrix = lf::kernel_matrix(lf::gaussian_kernel{std::sqrt(0.5)}, cloud, cloud);
  lf::multiply_into(lf::host_executor{threads}, lf::view(out, size), matrix, lf::view(v, size));
}

void scalar_product(const float* points, const float* v, float* out, index_t size, int threads) {
#pragma omp parallel for num_threads(threads)
  for (index_t i = 0; i < size; ++i) {
    float total = 0;
    for (index_t j = 0; j < size; ++j) {
      float squared_distance = 0;
      for (index_t axis = 0; axis < 3; ++axis) {
        const float difference = points[3 * i + axis] - points[3 * j + axis];
        squared_distance += difference * difference;
      }
      total += std::exp(-squared_distance) * v[j];
    }
    out[i] = total;
  }
}

}  // extern "C"
