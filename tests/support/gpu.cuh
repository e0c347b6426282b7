//! What a test needs before it touches the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace lossfold::test {

//! Skips the test where there is no GPU; under LOSSFOLD_REQUIRE_GPU=1, fails it.
inline void require_gpu() {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0) return;
  const char* required = std::getenv("LOSSFOLD_REQUIRE_GPU");
  if (required != nullptr && std::string(required) == "1")
    FAIL("LOSSFOLD_REQUIRE_GPU=1, but there is no GPU");
  SKIP("no GPU");
}

inline void cuda_ok(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace lossfold::test
