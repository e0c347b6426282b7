// Defines a differentiable math function from its value and its derivatives, and uses it in a loss.
#include <cmath>

#include "support.hpp"

namespace lf = lossfold;

template <class T>
LOSSFOLD_HD T arsinh(T x) {
  const auto v = lf::value_of(x);
  const auto slope = 1 / lf::sqrt(1 + v * v);
  return lf::with_derivatives({x}, std::asinh(v), {slope}, {-v * slope * slope * slope});
}

// A squared error that is absolute near zero and relative far from it.
struct arsinh_error {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return lf::pow(arsinh(x) - arsinh(y), 2);
  }
};

int main() {
  return example::guarded([] {
    const std::vector<float> x{0.0F, 2.0F, 900.0F};
    const std::vector<float> y{0.5F, 2.0F, 1000.0F};
    std::vector<float> dx(3);
    std::vector<float> d2x(3);

    const float loss = lf::sum(lf::host_executor{}, arsinh_error{}, lf::with_hessian(x, dx, d2x), y);

    std::printf("loss %.4f\n", loss);
    for (std::size_t i = 0; i < x.size(); ++i) std::printf("gradient %.3g, curvature %.3g\n", dx[i], d2x[i]);
    return 0;
  });
}
