//! What only the CUDA driver API can tell: which context is current, and where a pointer's memory is. The
//! driver's functions are looked up through the runtime, so programs need not link libcuda.
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <lossfold/detail/device/runtime.hpp>

namespace lossfold::detail {

//! The driver's error codes have the same values as the runtime's.
inline void check(CUresult status, const char* action) { check(static_cast<cudaError_t>(status), action); }

//! The driver's function of that name, as CUDA `version` declares it; null if the driver is older.
LOSSFOLD_OUT_OF_LINE inline void* driver_entry_point(const char* name, int version) {
  int installed = 0;
  void* function = nullptr;
  check(cudaDriverGetVersion(&installed), "finding a GPU");
  if (installed == 0 || installed >= version) {  // Without a driver, the runtime's error says so.
    check(cudaGetDriverEntryPointByVersion(name, &function, static_cast<unsigned>(version),
                                           cudaEnableLegacyStream, nullptr),
          "finding a GPU");
  }
  return function;
}

template <class Pointer>
Pointer find_in_driver(const char* name, int version = 12000) {
  return reinterpret_cast<Pointer>(driver_entry_point(name, version));
}

struct driver_functions {
  PFN_cuCtxGetCurrent_v4000 current_context = find_in_driver<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent");
  PFN_cuCtxGetId_v12000 context_id = find_in_driver<PFN_cuCtxGetId_v12000>("cuCtxGetId");
  PFN_cuCtxPushCurrent_v4000 push_context = find_in_driver<PFN_cuCtxPushCurrent_v4000>("cuCtxPushCurrent");
  PFN_cuCtxPopCurrent_v4000 pop_context = find_in_driver<PFN_cuCtxPopCurrent_v4000>("cuCtxPopCurrent");
  PFN_cuStreamGetCtx_v9020 stream_context = find_in_driver<PFN_cuStreamGetCtx_v9020>("cuStreamGetCtx");
  PFN_cuDevicePrimaryCtxRetain_v7000 retain_primary =
      find_in_driver<PFN_cuDevicePrimaryCtxRetain_v7000>("cuDevicePrimaryCtxRetain");
  PFN_cuDevicePrimaryCtxRelease_v11000 release_primary =
      find_in_driver<PFN_cuDevicePrimaryCtxRelease_v11000>("cuDevicePrimaryCtxRelease");
  PFN_cuPointerGetAttributes_v7000 pointer_attributes =
      find_in_driver<PFN_cuPointerGetAttributes_v7000>("cuPointerGetAttributes");
  //! Null if the driver has no green contexts.
  PFN_cuCtxGetDevResource_v12040 context_resource =
      find_in_driver<PFN_cuCtxGetDevResource_v12040>("cuCtxGetDevResource", 12040);
};

//! Initializes the driver, but creates no context.
LOSSFOLD_SELDOM_RUN inline driver_functions load_driver() {
  static_cast<void>(current_device());
  return {};
}

LOSSFOLD_LOCAL inline const driver_functions& driver() {
  static const driver_functions functions = load_driver();
  return functions;
}

//! False while the process exits, once the runtime has unloaded the driver.
inline bool is_driver_loaded() {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) == cudaSuccess) return true;
  cudaGetLastError();
  return false;
}

//! Identifies a CUDA context. The handle alone does not: after `cudaDeviceReset` the primary context has the
//! same handle, but a new id.
struct context_key {
  CUcontext handle = nullptr;
  unsigned long long id = 0;
  bool is_alive = false;

  //! False if either key is of no context, or of one that was already destroyed.
  [[nodiscard]] bool is(const context_key& other) const {
    return is_alive && other.is_alive && handle == other.handle && id == other.id;
  }
};

LOSSFOLD_OUT_OF_LINE inline context_key current_context() {
  const driver_functions& cuda = driver();
  context_key found;
  found.is_alive = cuda.current_context(&found.handle) == CUDA_SUCCESS && found.handle != nullptr &&
                   cuda.context_id(found.handle, &found.id) == CUDA_SUCCESS;
  return found;
}

//! A scope guard that pops the context that was pushed through it.
class pushed_context {
 public:
  pushed_context() = default;
  ~pushed_context() {
    CUcontext popped = nullptr;
    if (pop_ != nullptr) pop_(&popped);
  }
  pushed_context(const pushed_context&) = delete;
  pushed_context& operator=(const pushed_context&) = delete;

  //! May be called only once.
  CUresult push(CUcontext context) {
    const CUresult status = driver().push_context(context);
    if (status == CUDA_SUCCESS) pop_ = driver().pop_context;
    return status;
  }

 private:
  PFN_cuCtxPopCurrent_v4000 pop_ = nullptr;
};

//! A scope guard that makes the stream's context current. For a default stream that is the current context if
//! it is on `device`, and else the device's primary context. It creates no context on any other GPU.
class device_scope {
 public:
  //! If `usual`, the context that the caller expects, is already current, the stream is not queried.
  explicit device_scope(int device, cudaStream_t stream = nullptr, const context_key& usual = {})
      : context_(current_context()) {
    if (!context_.is(usual)) enter(device, stream);
  }

  [[nodiscard]] const context_key& context() const { return context_; }

 private:
  LOSSFOLD_OUT_OF_LINE void enter(int device, cudaStream_t stream) {
    const char* const action = "selecting the executor's GPU";
    CUcontext wanted = context_.handle;
    if (stream != nullptr && stream != cudaStreamLegacy && stream != cudaStreamPerThread) {
      check(driver().stream_context(stream, &wanted), action);
    } else if (current_device() != device) {
      check(cudaInitDevice(device, 0, 0), action);  // The runtime then keeps the primary context alive.
      check(driver().retain_primary(&wanted, device), action);
      check(driver().release_primary(device), action);
    } else if (!context_.is_alive) {
      check(cudaSetDevice(device), action);  // Binds the primary context, as any runtime call would.
    }
    if (wanted == context_.handle && context_.is_alive) return;
    if (wanted != context_.handle) check(pushed_.push(wanted), action);
    context_ = current_context();
  }

  context_key context_;
  pushed_context pushed_;
};

//! Where a pointer's memory is.
struct memory_place {
  cudaMemoryType type = cudaMemoryTypeUnregistered;
  int device = -1;
};

//! Unlike `cudaPointerGetAttributes`, this works for the memory of any context, and needs no current context.
LOSSFOLD_OUT_OF_LINE inline CUresult locate(const void* pointer, memory_place& place) {
  unsigned type = 0;
  unsigned is_managed = 0;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* answers[] = {&type, &is_managed, &place.device};
  const CUresult status =
      driver().pointer_attributes(3, names, answers, reinterpret_cast<CUdeviceptr>(pointer));
  if (type == 0) {
    place = {};
  } else if (is_managed != 0) {
    place.type = cudaMemoryTypeManaged;
  } else {
    place.type = type == CU_MEMORYTYPE_DEVICE ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  }
  return status;
}

inline memory_place locate(const void* pointer) {
  memory_place place;
  check(locate(pointer, place), "locating an array");
  return place;
}

inline bool points_to_device_memory(const void* pointer) {
  memory_place place;
  return is_driver_loaded() && locate(pointer, place) == CUDA_SUCCESS && place.type == cudaMemoryTypeDevice;
}

//! The allocation that holds an address. The driver never reuses an id. It is 0 if there is no allocation.
struct allocation {
  unsigned long long id = 0;
  CUcontext owner = nullptr;

  static allocation at(const void* pointer) {
    allocation found;
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_CONTEXT};
    void* answers[] = {&found.id, static_cast<void*>(&found.owner)};
    const auto address = reinterpret_cast<CUdeviceptr>(pointer);
    return driver().pointer_attributes(2, names, answers, address) == CUDA_SUCCESS ? found : allocation{};
  }
};

}  // namespace lossfold::detail
