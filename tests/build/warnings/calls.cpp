// A user's program with one call of each kind. It is compiled with strict warnings, and never run.
#include <cstdint>

#if defined(__CUDACC__)
#include <lossfold/lossfold.cuh>
#else
#include <lossfold/lossfold.hpp>
#endif

namespace lf = lossfold;

namespace {

struct line {
  template <class T>
  LOSSFOLD_HD T operator()(const lf::values<T, 2>& p, T x) const {
    return lf::lgamma(p[0]) + lf::pow(lf::sin(x), p[1]) * lf::erf(x);
  }
};

struct surprise {
  template <class Row>
  LOSSFOLD_HD auto operator()(Row z, int label) const {
    return lf::max(z) - lf::log_softmax(z)[label];
  }
};

}  // namespace

#if defined(__CUDACC__)
using executor = lf::device_executor<>;
#else
using executor = lf::host_executor;
#endif

void calls(const executor& on, lf::flat_view<float> x, lf::strided_view<float> matrix,
           lf::flat_view<std::int64_t> labels) {
  lf::mean(on, lf::masked(lf::weighted(lf::poisson_nll{})), lf::with_grad(x, x), labels, x, x);
  lf::mean(on, lf::ignore_target(lf::rows(surprise{}), -100), lf::with_grad(matrix, matrix),
           lf::per_row(labels));
#if !defined(__CUDACC__)  // Their kernels are slow to compile.
  lf::reduce(on, lf::reducer::max{}, lf::negative_binomial_nll{}, lf::with_grad(matrix, matrix), x, x);
  lf::sum(on, line{}, lf::with_full_hessian(lf::parameters<2>(x), x, matrix), x);
  lf::sum(on, lf::huber{}, lf::with_grad(lf::linear(matrix, x), x), x);
  lf::sum_into(on, lf::segments(x, labels), lf::mse{}, x, x);
  const auto kernel = lf::kernel_matrix(lf::gaussian_kernel{}, matrix, matrix);
  lf::multiply_into(on, x, lf::hierarchical(on, kernel, 1e-3), x);
#endif
}
