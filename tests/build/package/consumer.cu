// A user's program: one mean, on the GPU if there is one.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <lossfold/core.cuh>

namespace lf = lossfold;

namespace {

template <class Executor>
bool mean_is_right(const char* where, float* memory) {
  const float log_rate_then_counts[] = {0, 1, 1, 2};
  std::copy_n(log_rate_then_counts, 4, memory);
  Executor executor{};
  const float loss = lf::mean(executor, lf::poisson_nll{}, lf::view(memory, 2), lf::view(memory + 2, 2));
  std::printf("%.7f on the %s\n", loss, where);
  return std::abs(loss - 0.8591409f) < 1e-6f;  // (e - 1) / 2
}

}  // namespace

int main() {
  float* managed = nullptr;
  if (cudaMallocManaged(&managed, 4 * sizeof(float)) == cudaSuccess) {
    return mean_is_right<lf::device_executor<>>("GPU", managed) ? 0 : 1;
  }
  const char* required = std::getenv("LOSSFOLD_REQUIRE_GPU");
  if (required != nullptr && std::strcmp(required, "1") == 0) {
    std::puts("LOSSFOLD_REQUIRE_GPU=1, but there is no GPU");
    return 1;
  }
  float local[4];
  return mean_is_right<lf::host_executor>("CPU", local) ? 0 : 1;
}
