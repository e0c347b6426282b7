//! The properties of a GPU and of a kernel that planners need, cached for each CUDA context.
#pragma once

#include <algorithm>
#include <cstddef>
#include <forward_list>
#include <mutex>

#include <lossfold/detail/device/driver_api.hpp>
#include <lossfold/detail/device/tuning.hpp>
#include <lossfold/detail/plan/layout.hpp>

namespace lossfold::detail {

//! A thread-safe cache with one value for each CUDA context.
template <class Answer>
class per_context {
 public:
  template <class Ask>
  Answer get(const context_key& context, const Ask& ask) {
    const std::scoped_lock lock(mutex_);
    for (const entry& known : answers_) {
      if (known.context.is(context)) return known.answer;
    }
    return answers_.emplace_front(entry{context, ask()}).answer;
  }

 private:
  struct entry {
    context_key context;
    Answer answer;
  };

  std::mutex mutex_;
  std::forward_list<entry> answers_;  //!< The newest first.
};

//! For a green context, a MIG slice or an MPS client, these describe only its part of the GPU.
struct device_properties {
  int id = 0;
  int multiprocessors = 0;
  bool reaches_pageable_memory = false;
  int shared_bytes = 0;  //!< On one SM.
  bool has_clusters = false;
  bool has_cooperative_launch = false;
  bool has_memory_pools = false;
  context_key context{};

  //! The properties in the context that `device_scope(id, stream)` makes current.
  LOSSFOLD_LOCAL LOSSFOLD_OUT_OF_LINE static device_properties of(int id, cudaStream_t stream = nullptr) {
    return of(device_scope(id, stream));
  }

  LOSSFOLD_LOCAL LOSSFOLD_OUT_OF_LINE static device_properties of(const device_scope& current) {
    static auto* const known = new per_context<device_properties>;  // Leaked: static destructors may call.
    return known->get(current.context(), [&] { return ask(current_device(), current.context()); });
  }

 private:
  LOSSFOLD_SELDOM_RUN static device_properties ask(int id, const context_key& context) {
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
  int resident_blocks = 0;  //!< On one SM, without dynamic shared memory.
  int architecture = 0;     //!< The one that it was compiled for, such as 90. The GPU's may be newer.
  int static_shared_bytes = 0;
  int cluster_blocks = 1;  //!< The largest cluster that the context runs: a power of two.

  //! The dynamic shared memory that each block can have, if `blocks` of them are to fit on one SM.
  [[nodiscard]] int shared_room(const device_properties& device, int blocks) const {
    constexpr int unit = tuning::shared_allocation_bytes;
    return (device.shared_bytes / blocks - tuning::reserved_shared_bytes) / unit * unit - static_shared_bytes;
  }
};

//! A kernel that is compiled when it is first needed.
struct lazy_kernel {
  [[nodiscard]] virtual const void* function() const = 0;
  virtual ~lazy_kernel() = default;
};

//! A `__global__` function, a `cudaKernel_t` or a `lazy_kernel`. Null for a kernel that is never launched.
struct kernel_source {
  const void* function = nullptr;
  const lazy_kernel* lazy = nullptr;

  kernel_source(std::nullptr_t = nullptr) {}
  kernel_source(const void* handle) : function(handle) {}
  kernel_source(const lazy_kernel* kernel) : lazy(kernel) {}
  template <class... Parameters>
  kernel_source(void (*kernel)(Parameters...)) : function(reinterpret_cast<const void*>(kernel)) {}
};

//! A kernel, with its properties in each context.
class LOSSFOLD_LOCAL device_kernel {
 public:
  //! A kernel that `takes_shared_memory` may use all the dynamic shared memory that a block can have.
  explicit device_kernel(kernel_source source, bool takes_shared_memory = false)
      : source_(source), takes_shared_memory_(takes_shared_memory) {}

  [[nodiscard]] const void* function() const {
    return source_.lazy != nullptr ? source_.lazy->function() : source_.function;
  }

  //! `device.context` must be current. The first call in a context raises the kernel's shared memory limit.
  [[nodiscard]] LOSSFOLD_OUT_OF_LINE kernel_properties on(const device_properties& device,
                                                          cudaStream_t stream) const {
    return known_.get(device.context, [&] { return prepare(device, stream); });
  }

 private:
  [[nodiscard]] LOSSFOLD_SELDOM_RUN kernel_properties prepare(const device_properties& device,
                                                              cudaStream_t stream) const {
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

  //! If the query fails the answer is 1, as every call can also run without clusters.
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

  kernel_source source_;
  bool takes_shared_memory_;
  mutable per_context<kernel_properties> known_;
};

}  // namespace lossfold::detail
