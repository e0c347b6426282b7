//! What a context may use of its GPU, and what a kernel needs there.
#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <vector>

#include <lossfold/detail/device/driver_api.hpp>
#include <lossfold/detail/device/tuning.hpp>
#include <lossfold/detail/plan/layout.hpp>

namespace lossfold::detail {

//! Answers that are asked for once in each context.
template <class Answer>
class per_context {
 public:
  template <class Ask>
  Answer get(const context_key& context, const Ask& ask) {
    const std::scoped_lock lock(mutex_);
    for (auto known = answers_.rbegin(); known != answers_.rend(); ++known) {
      if (known->context.is(context)) return known->answer;
    }
    answers_.push_back({context, ask()});
    return answers_.back().answer;
  }

 private:
  struct entry {
    context_key context;
    Answer answer;
  };

  std::mutex mutex_;
  std::vector<entry> answers_;
};

//! A green context, a MIG slice or an MPS client has only part of a GPU, and sees only that part here.
struct device_properties {
  int id = 0;
  int multiprocessors = 0;
  bool reaches_pageable_memory = false;
  int shared_bytes = 0;  //!< Of a multiprocessor.
  bool has_clusters = false;
  bool has_cooperative_launch = false;
  bool has_memory_pools = false;
  context_key context{};

  //! In the context that a `device_scope` of these arguments makes current.
  LOSSFOLD_LOCAL LOSSFOLD_OUT_OF_LINE static device_properties of(int id, cudaStream_t stream = nullptr) {
    return of(device_scope(id, stream));
  }

  LOSSFOLD_LOCAL LOSSFOLD_OUT_OF_LINE static device_properties of(const device_scope& current) {
    static auto* const known = new per_context<device_properties>;  // Static destructors may still call.
    return known->get(current.context(), [&] { return ask(current_device(), current.context()); });
  }

 private:
  static device_properties ask(int id, const context_key& context) {
    const relaxed_capture_scope relaxed;
    const auto has = [&](cudaDeviceAttr feature) { return device_attribute(feature, id) != 0; };
    int multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount, id);
    CUdevResource part{};
    const auto ask_for_part = driver().context_resource;
    if (ask_for_part != nullptr &&
        ask_for_part(context.handle, &part, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS && part.sm.smCount > 0)
      multiprocessors = std::min(multiprocessors, static_cast<int>(part.sm.smCount));
    return {id,
            multiprocessors,
            has(cudaDevAttrPageableMemoryAccess),
            device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, id),
            has(cudaDevAttrClusterLaunch),
            has(cudaDevAttrCooperativeLaunch),
            has(cudaDevAttrMemoryPoolsSupported),
            context};
  }
};

//! Throws unless the device can use `array`, which lives in `memory`.
inline void check_residence(const layout& array, const memory_place& memory,
                            const device_properties& device) {
  if (memory.type == cudaMemoryTypeUnregistered && !device.reaches_pageable_memory) {
    reject(array.name, " is in host memory that GPU ", device.id,
           " cannot reach; copy it to the GPU, pin it, or use a host_executor");
  }
  if (memory.type == cudaMemoryTypeDevice && memory.device != device.id) {
    reject(array.name, " is on GPU ", memory.device, ", but the executor runs on GPU ", device.id);
  }
}

struct kernel_properties {
  int resident_blocks = 0;  //!< On one multiprocessor.
  int architecture = 0;     //!< That its code was written for, whatever the device is.
  int static_shared_bytes = 0;
  int cluster_blocks = 1;  //!< The largest cluster that the context runs: a power of two.

  //! The dynamic shared memory that each of so many blocks on one multiprocessor can have.
  [[nodiscard]] int shared_room(const device_properties& device, int blocks) const {
    constexpr int unit = tuning::shared_allocation_bytes;
    return (device.shared_bytes / blocks - tuning::reserved_shared_bytes) / unit * unit - static_shared_bytes;
  }
};

//! A `__global__` function or a `cudaKernel_t`, with its properties in each context.
class LOSSFOLD_LOCAL device_kernel {
 public:
  device_kernel() = default;
  explicit device_kernel(const void* function) : function_(function) {}
  template <class... Parameters>
  explicit device_kernel(void (*function)(Parameters...))
      : function_(reinterpret_cast<const void*>(function)) {}

  //! A kernel that is compiled when it is first needed.
  struct late {
    [[nodiscard]] virtual const void* function() const = 0;
    virtual ~late() = default;
  };
  explicit device_kernel(const late* source) : source_(source) {}

  //! For a kernel that takes dynamic shared memory, up to all that a block can have.
  struct takes_shared_memory {};
  template <class Function>
  device_kernel(Function function, takes_shared_memory /*tag*/) : device_kernel(function) {
    takes_shared_memory_ = true;
  }

  [[nodiscard]] bool exists() const { return function_ != nullptr || source_ != nullptr; }
  [[nodiscard]] const void* function() const { return source_ != nullptr ? source_->function() : function_; }

  //! The device's context must be current. The first call in it raises the kernel's limit of shared memory.
  [[nodiscard]] LOSSFOLD_OUT_OF_LINE kernel_properties on(const device_properties& device,
                                                          cudaStream_t stream) const {
    return known_.get(device.context, [&] { return prepare(device, stream); });
  }

 private:
  [[nodiscard]] kernel_properties prepare(const device_properties& device, cudaStream_t stream) const {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, function()), "loading a kernel");
    int blocks = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function(), tuning::block_threads, 0),
          "sizing a grid");
    kernel_properties found{std::max(blocks, 1), attributes.ptxVersion,
                            static_cast<int>(attributes.sharedSizeBytes)};
    if (!takes_shared_memory_) return found;

    const int most =
        device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device.id) - found.static_shared_bytes;
    check(cudaFuncSetAttribute(function(), cudaFuncAttributeMaxDynamicSharedMemorySize, most),
          "reserving shared memory");
    if (found.architecture >= 90) found.cluster_blocks = largest_cluster(most, stream);
    return found;
  }

  //! A context that cannot say gets no clusters, which no call needs.
  [[nodiscard]] int largest_cluster(int shared_bytes, cudaStream_t stream) const {
    const cudaLaunchConfig_t config{tuning::most_cluster_blocks,
                                    tuning::block_threads,
                                    static_cast<std::size_t>(shared_bytes),
                                    stream,
                                    nullptr,
                                    0};
    const relaxed_capture_scope relaxed;
    int most = 1;
    if (cudaOccupancyMaxPotentialClusterSize(&most, function(), &config) != cudaSuccess) {
      cudaGetLastError();
      return 1;
    }
    int blocks = tuning::most_cluster_blocks;
    while (blocks > std::max(most, 1)) blocks /= 2;
    return blocks;
  }

  const void* function_ = nullptr;
  const late* source_ = nullptr;
  bool takes_shared_memory_ = false;
  mutable per_context<kernel_properties> known_;
};

}  // namespace lossfold::detail
