//! Stands in for the CUDA runtime and driver in the host tests, which link neither. It runs no kernel. It
//! keeps contexts and allocations, and refuses the launches that a real card would. Only one file may include
//! it.
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct CUctx_st {
  int device = 0;
  int multiprocessors = 0;
  int largest_cluster = 8;
  int withheld_multiprocessors = 0;  //!< Reported, but refused to a cooperative launch.
  unsigned long long id = 0;         //!< Zero unless it is alive.
  std::map<const void*, int> shared_limits{};
};

struct CUstream_st {
  CUctx_st* context;
};

namespace lossfold::test {

//! From the table of compute capabilities in CUDA's programming guide, and the cards' data sheets.
struct card {
  const char* name;
  int architecture;
  int multiprocessors;
  int threads;  //!< Per SM, as is the next member.
  int shared_bytes;
  int block_shared_bytes;
  bool has_cooperative_launch = true;
};

inline constexpr card h100{"H100", 90, 132, 2048, 228 << 10, 227 << 10};
inline constexpr card cards[] = {
    {"T4", 75, 40, 1024, 64 << 10, 64 << 10},         {"A100", 80, 108, 2048, 164 << 10, 163 << 10},
    {"RTX 4090", 89, 128, 1536, 100 << 10, 99 << 10}, h100,
    {"B200", 100, 148, 2048, 228 << 10, 227 << 10},   {"RTX 5090", 120, 170, 1536, 100 << 10, 99 << 10}};

//! Its address stands for a `__global__` function.
struct simulated_kernel {
  int blocks_by_registers;
  int static_shared_bytes;
};

struct simulated_launch {
  const simulated_kernel* kernel;
  const CUctx_st* context;
  dim3 grid;
  int shared_bytes;
  int cluster_blocks = 1;
  bool is_cooperative = false;
  bool starts_early = false;

  [[nodiscard]] long long blocks() const { return 1LL * grid.x * grid.y * grid.z; }
};

//! A machine with two GPUs of one kind, and one thread. The functions below use its only instance.
class simulated_machine {
 public:
  static constexpr std::uintptr_t memory_start = std::uintptr_t{1} << 62U;  //!< No host address is as high.
  static inline simulated_machine* current = nullptr;

  struct allocation {
    unsigned long long id;
    CUctx_st* owner;
  };

  //! Kernels were compiled for `code_architecture`, or else for the card.
  explicit simulated_machine(const card& model, int code_architecture = 0)
      : gpu(model), code(code_architecture != 0 ? code_architecture : model.architecture) {
    for (const int device : {0, 1}) contexts.push_back({device, gpu.multiprocessors});
    current = this;
  }
  ~simulated_machine() { current = nullptr; }
  simulated_machine(const simulated_machine&) = delete;
  simulated_machine& operator=(const simulated_machine&) = delete;

  static unsigned long long new_id() {
    static unsigned long long last = 0;
    return ++last;
  }

  CUctx_st& add_context(int device, int multiprocessors, int largest_cluster = 8) {
    return contexts.emplace_back(CUctx_st{device, multiprocessors, largest_cluster, 0, new_id()});
  }

  CUctx_st& start_primary(int device) {
    CUctx_st& primary = contexts[static_cast<std::size_t>(device)];
    if (primary.id == 0) primary.id = new_id();
    return primary;
  }

  //! The context in which a runtime call works. Like the runtime, this creates it if necessary.
  CUctx_st& runtime_context() {
    if (stack.empty()) stack.push_back(&start_primary(chosen_device));
    if (stack.back()->id == 0) start_primary(stack.back()->device);
    return *stack.back();
  }

  void reset_device() {
    CUctx_st& context = runtime_context();
    context.id = 0;
    context.shared_limits.clear();
    for (auto next = memory.begin(); next != memory.end();)
      next = next->second.owner == &context ? memory.erase(next) : std::next(next);
  }

  [[nodiscard]] int resident_blocks(const simulated_kernel& kernel, int threads, int dynamic_bytes) const {
    const int reserved = gpu.shared_bytes - gpu.block_shared_bytes;
    const int bytes = (kernel.static_shared_bytes + dynamic_bytes + reserved + 255) / 256 * 256;
    return std::min(
        {kernel.blocks_by_registers, gpu.threads / threads, gpu.shared_bytes / std::max(bytes, 1)});
  }

  [[nodiscard]] cudaError_t verdict(const simulated_launch& launch, int threads) const {
    const CUctx_st& context = *launch.context;
    const auto raised = context.shared_limits.find(launch.kernel);
    const int limit = raised != context.shared_limits.end() ? raised->second
                                                            : (48 << 10) - launch.kernel->static_shared_bytes;
    const dim3& grid = launch.grid;
    if (launch.blocks() == 0 || grid.x >= 1U << 31U || std::max(grid.y, grid.z) > 65535)
      return cudaErrorInvalidConfiguration;
    if (launch.shared_bytes > limit) return cudaErrorInvalidValue;
    // Older code has neither a cluster's barriers nor the wait for its predecessor.
    if (code < 90 && (launch.cluster_blocks > 1 || launch.starts_early)) return cudaErrorNotSupported;
    if (launch.cluster_blocks > context.largest_cluster || launch.blocks() % launch.cluster_blocks != 0)
      return cudaErrorInvalidClusterSize;
    if (!launch.is_cooperative) return cudaSuccess;
    if (!gpu.has_cooperative_launch) return cudaErrorNotSupported;
    const int room = resident_blocks(*launch.kernel, threads, launch.shared_bytes) *
                     (context.multiprocessors - context.withheld_multiprocessors);
    return launch.blocks() <= room ? cudaSuccess : cudaErrorCooperativeLaunchTooLarge;
  }

  card gpu;
  int code;
  int chosen_device = 0;
  std::deque<CUctx_st> contexts;  //!< The primary ones first.
  std::vector<CUctx_st*> stack;
  std::map<std::uintptr_t, allocation> memory;
  std::vector<simulated_launch> launches;
  std::function<void(const simulated_launch&, void** arguments)> on_launch;
  int refused_launches = 0;
};

namespace simulated_driver {

inline simulated_machine& machine() { return *simulated_machine::current; }

inline CUresult current_context(CUcontext* context) {
  *context = machine().stack.empty() ? nullptr : machine().stack.back();
  return CUDA_SUCCESS;
}

inline CUresult context_id(CUcontext context, unsigned long long* id) {
  *id = context->id;
  return *id != 0 ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

inline CUresult push_context(CUcontext context) {
  machine().stack.push_back(context);
  return CUDA_SUCCESS;
}

inline CUresult pop_context(CUcontext* context) {
  *context = machine().stack.back();
  machine().stack.pop_back();
  return CUDA_SUCCESS;
}

inline CUresult stream_context(CUstream stream, CUcontext* context) {
  *context = stream->context;
  return CUDA_SUCCESS;
}

inline CUresult retain_primary(CUcontext* context, CUdevice device) {
  *context = &machine().start_primary(device);
  return CUDA_SUCCESS;
}

inline CUresult release_primary(CUdevice /*device*/) { return CUDA_SUCCESS; }

inline CUresult context_resource(CUcontext context, CUdevResource* part, CUdevResourceType /*type*/) {
  part->sm.smCount = static_cast<unsigned>(context->multiprocessors);
  return CUDA_SUCCESS;
}

//! Arrays that a test only names count as managed memory, which every GPU reaches.
inline CUresult pointer_attributes(unsigned count, CUpointer_attribute* names,
                                   void** answers,  // NOLINT(*-const-parameter)
                                   CUdeviceptr address) {
  if (address < simulated_machine::memory_start) return CUDA_SUCCESS;
  const auto found = machine().memory.find(address);
  const bool is_allocated = found != machine().memory.end();
  for (unsigned i = 0; i < count; ++i) {
    if (names[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      *static_cast<unsigned*>(answers[i]) = CU_MEMORYTYPE_DEVICE;
    if (names[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED) *static_cast<bool*>(answers[i]) = !is_allocated;
    if (!is_allocated) continue;
    const auto& [id, owner] = found->second;
    if (names[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *static_cast<int*>(answers[i]) = owner->device;
    if (names[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID) *static_cast<unsigned long long*>(answers[i]) = id;
    if (names[i] == CU_POINTER_ATTRIBUTE_CONTEXT) *static_cast<CUcontext*>(answers[i]) = owner;
  }
  return CUDA_SUCCESS;
}

}  // namespace simulated_driver
}  // namespace lossfold::test

// NOLINTBEGIN(misc-definitions-in-headers, readability-named-parameter)
extern "C" {

using lossfold::test::simulated_kernel;
using lossfold::test::simulated_machine;
using lossfold::test::simulated_driver::machine;

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  namespace driver = lossfold::test::simulated_driver;
  const auto erased = [](auto* typed) { return reinterpret_cast<void*>(typed); };
  const std::map<std::string, void*> functions{
      {"cuCtxGetCurrent", erased(driver::current_context)},
      {"cuCtxGetId", erased(driver::context_id)},
      {"cuCtxPushCurrent", erased(driver::push_context)},
      {"cuCtxPopCurrent", erased(driver::pop_context)},
      {"cuStreamGetCtx", erased(driver::stream_context)},
      {"cuDevicePrimaryCtxRetain", erased(driver::retain_primary)},
      {"cuDevicePrimaryCtxRelease", erased(driver::release_primary)},
      {"cuCtxGetDevResource", erased(driver::context_resource)},
      {"cuPointerGetAttributes", erased(driver::pointer_attributes)}};
  *function = functions.at(name);
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 2;
  return simulated_machine::current != nullptr ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int* device) {
  *device = machine().stack.empty() ? machine().chosen_device : machine().stack.back()->device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (!machine().stack.empty()) machine().stack.pop_back();
  machine().stack.push_back(&machine().start_primary(device));
  machine().chosen_device = device;
  return cudaSuccess;
}

cudaError_t cudaInitDevice(int device, unsigned, unsigned) {
  machine().start_primary(device);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const lossfold::test::card& gpu = machine().gpu;
  *value = std::map<cudaDeviceAttr, int>{{cudaDevAttrMultiProcessorCount, gpu.multiprocessors},
                                         {cudaDevAttrMaxSharedMemoryPerMultiprocessor, gpu.shared_bytes},
                                         {cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu.block_shared_bytes},
                                         {cudaDevAttrClusterLaunch, gpu.architecture >= 90},
                                         {cudaDevAttrCooperativeLaunch, gpu.has_cooperative_launch},
                                         {cudaDevAttrMemoryPoolsSupported, 1},
                                         {cudaDevAttrPageableMemoryAccess, 0}}
               .at(attribute);
  return cudaSuccess;
}

//! Takes the lowest free address, so one that a reset freed is soon used again.
cudaError_t cudaMalloc(void** block, size_t) {
  std::uintptr_t address = simulated_machine::memory_start;
  while (machine().memory.count(address) != 0) address += std::uintptr_t{1} << 36U;
  machine().memory[address] = {simulated_machine::new_id(), &machine().runtime_context()};
  *block = reinterpret_cast<void*>(address);  // NOLINT(*-int-to-ptr)
  return cudaSuccess;
}

cudaError_t cudaFree(void* block) {
  machine().runtime_context();
  return machine().memory.erase(reinterpret_cast<std::uintptr_t>(block)) == 1 ? cudaSuccess
                                                                              : cudaErrorInvalidValue;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  attributes->ptxVersion = machine().code;
  attributes->sharedSizeBytes =
      static_cast<size_t>(static_cast<const simulated_kernel*>(kernel)->static_shared_bytes);
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int bytes) {
  if (bytes + static_cast<const simulated_kernel*>(kernel)->static_shared_bytes >
      machine().gpu.block_shared_bytes)
    return cudaErrorInvalidValue;
  machine().runtime_context().shared_limits[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel, int threads,
                                                          size_t bytes) {
  *blocks = machine().resident_blocks(*static_cast<const simulated_kernel*>(kernel), threads,
                                      static_cast<int>(bytes));
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxPotentialClusterSize(int* blocks, const void*, const cudaLaunchConfig_t*) {
  *blocks = machine().runtime_context().largest_cluster;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
  lossfold::test::simulated_launch launch{
      static_cast<const simulated_kernel*>(kernel),
      config->stream != nullptr ? config->stream->context : &machine().runtime_context(), config->gridDim,
      static_cast<int>(config->dynamicSmemBytes)};
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const cudaLaunchAttribute& special = config->attrs[i];
    if (special.id == cudaLaunchAttributeClusterDimension)
      launch.cluster_blocks = static_cast<int>(special.val.clusterDim.x);
    launch.is_cooperative |= special.id == cudaLaunchAttributeCooperative;
    launch.starts_early |= special.id == cudaLaunchAttributeProgrammaticStreamSerialization;
  }
  const cudaError_t verdict = machine().verdict(launch, static_cast<int>(config->blockDim.x));
  if (verdict != cudaSuccess) {
    ++machine().refused_launches;
    return verdict;
  }
  machine().launches.push_back(launch);
  if (machine().on_launch) machine().on_launch(launch, arguments);
  return cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t, unsigned long long* id) {
  *id = 0;
  return cudaSuccess;
}

// Nothing is ever captured, and no memory has contents.
#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus*, unsigned long long*,
                                     cudaGraph_t*, const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     size_t*) {
#else
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus*, unsigned long long*,
                                     cudaGraph_t*, const cudaGraphNode_t**, size_t*) {
#endif
  return cudaSuccess;
}
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }
cudaError_t cudaUserObjectCreate(cudaUserObject_t*, void*, cudaHostFn_t, unsigned, unsigned) {
  return cudaErrorNotSupported;
}
cudaError_t cudaUserObjectRelease(cudaUserObject_t, unsigned) { return cudaErrorNotSupported; }
cudaError_t cudaGraphRetainUserObject(cudaGraph_t, cudaUserObject_t, unsigned, unsigned) {
  return cudaErrorNotSupported;
}
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t status) {
  static std::string text;
  text = "simulated error " + std::to_string(status);
  return text.c_str();
}

}  // extern "C"
// NOLINTEND(misc-definitions-in-headers, readability-named-parameter)
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
