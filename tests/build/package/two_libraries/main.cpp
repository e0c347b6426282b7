// Linked twice, with the two libraries in either order.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdio>

extern "C" float portable_sum(const float* zeros, std::int64_t size);
extern "C" float native_sum(const float* zeros, std::int64_t size);

int main() {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 77;

  constexpr std::int64_t size = 1 << 20;
  void* zeros = nullptr;
  if (cudaMalloc(&zeros, size * sizeof(float)) != cudaSuccess) return 1;
  if (cudaMemset(zeros, 0, size * sizeof(float)) != cudaSuccess) return 1;

  const float portable = portable_sum(static_cast<const float*>(zeros), size);
  const float native = native_sum(static_cast<const float*>(zeros), size);
  std::printf("portable: %.1f, native: %.1f\n", portable, native);
  return portable == size && native == size ? 0 : 1;
}
