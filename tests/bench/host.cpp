//! The host executor's workloads and yardsticks, for host.py.
#include <cmath>
#include <cstdint>
#include <cstring>

#include <lossfold/lossfold.hpp>

#include "hierarchical.hpp"

namespace lf = lossfold;
using lf::index_t;

namespace {

//! The losses of counts take this many columns, each with a size of its own.
constexpr index_t genes = 2048;

template <class T>
auto cells(T* data, index_t size) {
  return lf::view(data, {size / genes, genes});
}

auto with_gradient(const float* x, float* dx, index_t size) {
  return lf::with_grad(lf::view(x, size), lf::view(dx, size));
}

template <class Loss, class... Extra>
float mean_of_counts(const Loss& loss, const float* x, const float* log_size, float* dx, float* d_size,
                     index_t size, int threads, const Extra&... rest) {
  return lf::mean(lf::host_executor{threads}, loss, lf::with_grad(cells(x, size), cells(dx, size)),
                  lf::with_grad(lf::view(log_size, genes), lf::view(d_size, genes)), rest...);
}

//! A Gaussian peak on a sloping background.
struct peak_nll {
  template <class T>
  LOSSFOLD_HD T operator()(T x, const lf::values<T, 5>& p) const {
    const auto& [height, centre, width, base, slope] = p.items;
    const T z = (x - centre) / width;
    return -lf::log(height * lf::exp(-z * z / 2) + base + slope * x);
  }
};

}  // namespace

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

float regression(const float* x, const float* beta, const float* y, float* gradient, index_t rows,
                 int threads, index_t columns) {
  const auto product = lf::linear(lf::view(x, {rows, columns}), lf::view(beta, columns));
  return lf::sum(lf::host_executor{threads}, lf::poisson_nll{},
                 lf::with_grad(product, lf::view(gradient, columns)), lf::view(y, rows));
}

float stirling(const float* x, const float* y, index_t size, int threads) {
  const lf::poisson_nll<lf::link::identity, lf::constant::stirling> loss;
  return lf::mean(lf::host_executor{threads}, loss, lf::view(x, size), lf::view(y, size));
}

float gradient(const float* x, const float* y, float* dx, index_t size, int threads) {
  return lf::mean(lf::host_executor{threads}, lf::poisson_nll{}, with_gradient(x, dx, size),
                  lf::view(y, size));
}

float masked(const float* x, const float* y, const bool* mask, float* dx, index_t size, int threads) {
  return lf::mean(lf::host_executor{threads}, lf::masked(lf::poisson_nll{}), with_gradient(x, dx, size),
                  lf::view(y, size), lf::view(mask, size));
}

float nan_targets(const float* x, const float* y, float* dx, index_t size, int threads) {
  return lf::mean(lf::host_executor{threads}, lf::ignore_nan(lf::poisson_nll{}), with_gradient(x, dx, size),
                  lf::view(y, size));
}

//! Of square arrays, of which `y` is stored by columns.
float transposed(const float* x, const float* y, float* dx, index_t size, int threads) {
  const auto side = static_cast<index_t>(std::sqrt(size));
  return lf::mean(lf::host_executor{threads}, lf::poisson_nll{},
                  lf::with_grad(lf::view(x, {side, side}), lf::view(dx, {side, side})),
                  lf::view(y, {side, side}, {1, side}));
}

float maximum(const float* x, const float* y, float* dx, index_t size, int threads) {
  return lf::reduce(lf::host_executor{threads}, lf::reducer::max{}, lf::poisson_nll{},
                    with_gradient(x, dx, size), lf::view(y, size));
}

float nb(const float* x, const float* log_size, const float* y, float* dx, float* d_size, index_t size,
         int threads) {
  return mean_of_counts(lf::negative_binomial_nll{}, x, log_size, dx, d_size, size, threads, cells(y, size));
}

float nb_masked_weighted(const float* x, const float* log_size, const float* y, const bool* mask,
                         const float* weight, float* dx, float* d_size, index_t size, int threads) {
  return mean_of_counts(lf::weighted(lf::masked(lf::negative_binomial_nll{})), x, log_size, dx, d_size, size,
                        threads, cells(y, size), cells(mask, size), cells(weight, size));
}

float zinb(const float* x, const float* log_size, const float* gate, const float* y, float* dx, float* d_size,
           float* d_gate, index_t size, int threads) {
  return mean_of_counts(lf::zero_inflated_negative_binomial_nll{}, x, log_size, dx, d_size, size, threads,
                        lf::with_grad(cells(gate, size), cells(d_gate, size)), cells(y, size));
}

float zinb_masked_weighted(const float* x, const float* log_size, const float* gate, const float* y,
                           const bool* mask, const float* weight, float* dx, float* d_size, float* d_gate,
                           index_t size, int threads) {
  return mean_of_counts(lf::weighted(lf::masked(lf::zero_inflated_negative_binomial_nll{})), x, log_size, dx,
                        d_size, size, threads, lf::with_grad(cells(gate, size), cells(d_gate, size)),
                        cells(y, size), cells(mask, size), cells(weight, size));
}

//! By five parameters. `derivatives` gets the gradient, and then the Hessian.
float hessian(const double* x, const double* parameters, double* derivatives, index_t size, int threads) {
  const auto request = lf::with_full_hessian(lf::parameters<5>(lf::view(parameters, 5)),
                                             lf::view(derivatives, 5), lf::view(derivatives + 5, 25));
  return static_cast<float>(lf::mean(lf::host_executor{threads}, peak_nll{}, lf::view(x, size), request));
}

//! With several `pixels`, the classes lie along a strided axis, as in segmentation.
float cross_entropy(const float* logits, const std::int64_t* labels, float* gradient, index_t rows,
                    int threads, index_t classes, index_t pixels) {
  return lf::mean(
      lf::host_executor{threads}, lf::rows(lf::cross_entropy{}, 1),
      lf::with_grad(lf::view(logits, {rows, classes, pixels}), lf::view(gradient, {rows, classes, pixels})),
      lf::per_row(lf::view(labels, {rows, pixels})));
}

//! `exp(-distance^2)` between all pairs of 3-D points, times `v`.
void product(const float* points, const float* v, float* out, index_t size, int threads) {
  const auto cloud = lf::view(points, {size, 3});
  const auto matrix = lf::kernel_matrix(lf::gaussian_kernel{std::sqrt(0.5)}, cloud, cloud);
  lf::multiply_into(lf::host_executor{threads}, lf::view(out, size), matrix, lf::view(v, size));
}

void build_hierarchical(const float* points, index_t size, double* settings) {
  bench::hold_hierarchical(lf::host_executor{}, points, size, settings);
}

//! The host keeps no workspace.
index_t multiply_hierarchical(float* product, const float* vector, index_t rows) {
  bench::held_product(product, vector, rows);
  return 0;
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
