// A user's program that never sees nvcc and links no CUDA library.
#include <cmath>
#include <cstdio>
#include <lossfold/core.hpp>
#include <vector>

namespace lf = lossfold;

int main() {
  const std::vector<float> log_rate{0, 1};
  const std::vector<int> counts{1, 2};
  lf::host_executor cpu{};
  const float loss = lf::mean(cpu, lf::poisson_nll{}, log_rate, counts);
  std::printf("%.7f on the CPU\n", loss);
  return std::abs(loss - 0.8591409f) < 1e-6f ? 0 : 1;  // (e - 1) / 2
}
