//! What a test needs before it touches the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <functional>
#include <memory>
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

struct owned_stream {
  cudaStream_t handle = nullptr;

  owned_stream() {
    require_gpu();
    cuda_ok(cudaStreamCreate(&handle));  // A blocking stream: any use of the default stream breaks a capture.
  }
  ~owned_stream() { cudaStreamDestroy(handle); }
  owned_stream(const owned_stream&) = delete;
  owned_stream& operator=(const owned_stream&) = delete;
};

//! Captures `work` in the strictest mode, and returns a function that replays it.
inline std::function<void()> capture(cudaStream_t stream, const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t instance = nullptr;
  cuda_ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  cuda_ok(cudaStreamEndCapture(stream, &graph));
  cuda_ok(cudaGraphInstantiate(&instance, graph));
  cuda_ok(cudaGraphDestroy(graph));
  const std::shared_ptr<CUgraphExec_st> owner(instance, cudaGraphExecDestroy);
  return [owner, stream] { cuda_ok(cudaGraphLaunch(owner.get(), stream)); };
}

}  // namespace lossfold::test
