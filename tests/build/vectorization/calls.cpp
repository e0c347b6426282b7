// Calls whose loops must be vectorised, and two whose loops cannot be. Only their assembly is read.
#include <cmath>
#include <lossfold/lossfold.hpp>

namespace lf = lossfold;
using floats = lf::flat_view<float>;
using doubles = lf::flat_view<double>;

namespace {

constexpr lf::host_executor cpu{};

struct library_call {
  float operator()(float x) const { return std::tan(x); }
};

struct opaque {
  float operator()(float x) const {
    const volatile float stored = x;
    return lf::exp(stored);
  }
};

}  // namespace

extern "C" {

float vector_poisson(floats x, floats y) { return lf::mean(cpu, lf::poisson_nll{}, x, y); }

double vector_stirling_in_double(doubles x, doubles y) {
  return lf::sum(cpu, lf::poisson_nll<lf::link::identity, lf::constant::stirling>{}, x, y);
}

float vector_negative_binomial_gradients(floats x, floats dx, floats size, floats d_size, floats y) {
  return lf::sum(cpu, lf::negative_binomial_nll{}, lf::with_grad(x, dx), lf::with_grad(size, d_size), y);
}

float vector_masked_gradient(floats x, floats dx, floats y, lf::flat_view<bool> keep) {
  return lf::mean(cpu, lf::masked(lf::poisson_nll{}), lf::with_grad(x, dx), y, keep);
}

float vector_cross_entropy_gradient(lf::strided_view<float> x, lf::strided_view<float> dx,
                                    lf::flat_view<int> labels) {
  return lf::sum(cpu, lf::rows(lf::cross_entropy{}), lf::with_grad(x, dx), lf::per_row(labels));
}

float vector_divergence_gradient(lf::strided_view<float> x, lf::strided_view<float> dx,
                                 lf::strided_view<float> y) {
  return lf::sum(cpu, lf::rows(lf::forward_kl{}), lf::with_grad(x, dx), y);
}

float vector_kernel_product(lf::strided_view<float> points, floats v, floats out) {
  lf::multiply_into(cpu, out, lf::kernel_matrix(lf::gaussian_kernel{1}, points, points), v);
  return out.data[0];
}

float scalar_library_call(floats x) { return lf::sum(cpu, library_call{}, x); }

float scalar_opaque(floats x) { return lf::sum(cpu, opaque{}, x); }
}
