//! What hierarchical.py asks of either executor.
#pragma once

#include <functional>

#include <lossfold/lossfold.hpp>

namespace bench {

//! The operator that was built last. Its products take the first `rows` rows from the exact matrix, or with 0
//! all from the hierarchical one.
inline std::function<void(float* product, const float* vector, lossfold::index_t rows)> held_product;

//! `settings` are the kernel's number, its lengthscale and the tolerance, and get the order, the error and
//! the bytes after them.
template <class Executor>
void hold_hierarchical(const Executor& executor, const float* points, lossfold::index_t size,
                       double* settings) {
  namespace lf = lossfold;
  const auto hold = [&](const auto& kernel) {
    const auto x = lf::view(points, {size, 3});
    const auto matrix = lf::hierarchical(executor, lf::kernel_matrix(kernel, x, x), settings[2]);
    settings[3] = matrix.order();
    settings[4] = matrix.error_estimate();
    settings[5] = static_cast<double>(matrix.bytes());
    held_product = [=](float* product, const float* vector, lf::index_t rows) {
      const auto v = lf::view(vector, size);
      if (rows == 0) return lf::multiply_into(executor, lf::view(product, size), matrix, v);
      lf::multiply_into(executor, lf::view(product, rows), matrix.exact().block(0, 0, rows, size), v);
    };
  };
  held_product = nullptr;
  if (settings[0] == 0) return hold(lf::gaussian_kernel{settings[1]});
  if (settings[0] == 1) return hold(lf::matern32_kernel{settings[1]});
  hold(lf::inverse_distance_kernel{});
}

}  // namespace bench
