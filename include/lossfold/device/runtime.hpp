//! Thin, checked wrappers around the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include <lossfold/config.hpp>
#include <lossfold/detail/plan/layout.hpp>
#include <lossfold/error.hpp>

namespace lossfold::detail {

[[noreturn]] LOSSFOLD_OUT_OF_LINE inline void throw_cuda_error(cudaError_t status, const char* action) {
  cudaGetLastError();  // The exception reports it; the caller's next check should not.
  throw cuda_error(status, std::string("lossfold: ") + action + " failed: " + cudaGetErrorString(status));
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

//! Makes a device current for its lifetime.
class device_scope {
 public:
  explicit device_scope(int device) : device_(device), previous_(current_device()) {
    if (device_ != previous_) check(cudaSetDevice(device_), "selecting the executor's GPU");
  }
  ~device_scope() {
    if (device_ != previous_) cudaSetDevice(previous_);
  }
  device_scope(const device_scope&) = delete;
  device_scope& operator=(const device_scope&) = delete;

 private:
  int device_;
  int previous_;
};

//! Lets this thread allocate and free while some stream is being captured.
class relaxed_capture_scope {
 public:
  relaxed_capture_scope() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~relaxed_capture_scope() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  relaxed_capture_scope(const relaxed_capture_scope&) = delete;
  relaxed_capture_scope& operator=(const relaxed_capture_scope&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

struct device_properties {
  int id;
  int multiprocessors;
  bool reaches_pageable_memory;
  int shared_bytes = 0;  //!< Of a multiprocessor.
  bool has_clusters = false;

  static device_properties of(int id) {
    return {id, device_attribute(cudaDevAttrMultiProcessorCount, id),
            device_attribute(cudaDevAttrPageableMemoryAccess, id) != 0,
            device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, id),
            device_attribute(cudaDevAttrClusterLaunch, id) != 0};
  }
};

//! Throws unless the device can use `array`, which lives in `memory`.
inline void check_residence(const layout& array, const cudaPointerAttributes& memory,
                            const device_properties& device) {
  if (memory.type == cudaMemoryTypeUnregistered && !device.reaches_pageable_memory) {
    reject(array.name, " is in host memory that GPU ", device.id,
           " cannot reach; copy it to the GPU, pin it, or use a host_executor");
  }
  if (memory.type == cudaMemoryTypeDevice && memory.device != device.id) {
    reject(array.name, " is on GPU ", memory.device, ", but the executor runs on GPU ", device.id);
  }
}

inline bool points_to_device_memory(const void* pointer) {
  cudaPointerAttributes memory{};
  if (cudaPointerGetAttributes(&memory, pointer) == cudaSuccess) return memory.type == cudaMemoryTypeDevice;
  cudaGetLastError();
  return false;
}

}  // namespace lossfold::detail
