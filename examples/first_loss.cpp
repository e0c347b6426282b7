// The README's program, which needs nothing but the headers.
#include <cstdio>
#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

struct gamma_nll {
  template <class T>
  LOSSFOLD_HD T operator()(T log_mean, T y) const {
    return log_mean + y * lf::exp(-log_mean);
  }
};

int main() {
  const std::vector<float> x{0, 0.5F, 1};
  const std::vector<float> y{1, 2, 4};
  std::vector<float> dx(3);
  const float loss = lf::mean(lf::host_executor{}, gamma_nll{}, lf::with_grad(x, dx), y);
  std::printf("loss %.4f, gradient %.4f %.4f %.4f\n", loss, dx[0], dx[1], dx[2]);
}
