//! Thin, checked wrappers around the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <sstream>

#include <lossfold/error.hpp>

namespace lossfold::detail {

[[noreturn]] LOSSFOLD_SELDOM_RUN inline void throw_cuda_error(cudaError_t status, const char* action) {
  cudaGetLastError();  // Clears the error, so that only the exception reports it.
  std::ostringstream message;
  message << "lossfold: " << action << " failed: " << cudaGetErrorString(status);
  if (status == cudaErrorInsufficientDriver)
    message << "; install an NVIDIA driver for CUDA " << CUDART_VERSION / 1000 << " or later";
  throw cuda_error(status, message.str());
}

inline void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) throw_cuda_error(status, action);
}

inline int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "finding a GPU");
  return device;
}

inline int device_attribute(cudaDeviceAttr attribute, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device), "reading the GPU's properties");
  return value;
}

//! A scope in which this thread may allocate and free GPU memory, even while some stream is being captured.
class relaxed_capture_scope {
 public:
  relaxed_capture_scope() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~relaxed_capture_scope() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  relaxed_capture_scope(const relaxed_capture_scope&) = delete;
  relaxed_capture_scope& operator=(const relaxed_capture_scope&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace lossfold::detail
