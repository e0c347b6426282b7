// A loss of your own, with its gradient from the same pass.
#include "support.hpp"

namespace lf = lossfold;

struct gamma_nll {
  template <class T>
  LOSSFOLD_HD T operator()(T log_mean, T y) const {
    return log_mean + y * lf::exp(-log_mean);
  }
};

int main() {
  return example::run_anywhere([](const auto& executor) {
    const example::buffer<float> x(executor, {0.0F, 0.5F, 1.0F});
    const example::buffer<float> y(executor, {1.0F, 2.0F, 4.0F});
    const example::buffer<float> dx(executor, 3);

    const float loss = lf::mean(executor, gamma_nll{}, lf::with_grad(x, dx), y);
    const float worst = lf::reduce(executor, lf::reducer::max{}, gamma_nll{}, x, y);

    std::printf("mean %.4f, worst %.4f, gradient", loss, worst);
    for (const float slope : dx.to_host()) std::printf(" %.4f", slope);
    std::printf("\n");
  });
}
