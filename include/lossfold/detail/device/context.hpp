//! The device executor's context (call/executor.hpp). For one call it makes the stream's CUDA context
//! current, locks the workspace, and launches the kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <initializer_list>

#include <lossfold/detail/core/partials.hpp>
#include <lossfold/detail/device/properties.hpp>
#include <lossfold/detail/device/workspace.hpp>

namespace lossfold::detail {

//! `early` is a programmatic dependent launch: the kernel may start before its predecessor in the stream has
//! ended, and must call `wait_for_predecessor` before it reads that kernel's results.
enum class start : unsigned char { in_turn, early };

struct launch_shape {
  dim3 grid;
  start timing = start::in_turn;
  int shared_bytes = 0;
  int cluster_blocks = 1;
  bool cooperative = false;

  launch_shape(dim3 blocks, start when = start::in_turn) : grid(blocks), timing(when) {}
  launch_shape(index_t blocks, start when = start::in_turn)
      : grid(static_cast<unsigned>(blocks)), timing(when) {}
};

//! The blocks of a kernel in which `lanes` threads combine the partial results of each output.
inline index_t finalize_blocks(const partials<void>& shares, int lanes) {
  return ceil_div(shares.outputs * lanes, tuning::block_threads);
}

class LOSSFOLD_LOCAL device_context {
 public:
  //! `usual` describes the CUDA context that the stream had when the executor was made. A default stream's
  //! changes with the current context and at a device reset; its properties are then looked up again.
  LOSSFOLD_OUT_OF_LINE device_context(cudaStream_t stream, const device_properties& usual, workspace& scratch)
      : stream_(stream),
        current_(usual.id, stream, usual.context),
        device_(current_.context().is(usual.context) ? usual : device_properties::of(current_)),
        workspace_(scratch),
        frame_(scratch, stream) {
    frame_.use_in(device_.context);
  }

  void check_reachable(const layout& array) const {
    const memory_place memory = locate(array.data);
    // Memory from a captured `cudaMallocAsync` is unregistered until the graph is launched.
    if (memory.type == cudaMemoryTypeUnregistered && capturing_graph(stream_) != nullptr) return;
    check_residence(array, memory, device_);
  }

  //! Synchronizing a stream that is being captured would invalidate the caller's capture.
  [[nodiscard]] bool can_wait() const { return capturing_graph(stream_) == nullptr; }

  void check_can_wait() const {
    if (!can_wait()) {
      reject("the stream is being captured, so a call cannot wait for its result; use the _into form");
    }
  }

  template <class T>
  T* allocate(index_t count) {
    return frame_.allocate<T>(count);
  }

  template <class T>
  T* allocate_zeros(index_t count) {
    T* const zeros = allocate<T>(count);
    check(cudaMemsetAsync(zeros, 0, static_cast<std::size_t>(count) * sizeof(T), stream_),
          "clearing scratch");
    return zeros;
  }

  //! Allocates nothing if there is only one split.
  partials<void> allocate_partials(index_t outputs, index_t splits, index_t state_bytes) {
    return {splits > 1 ? allocate<char>(outputs * splits * state_bytes) : nullptr, outputs, splits};
  }

  //! Scratch that is allocated during the returned frame's life is reused after it.
  [[nodiscard]] workspace::frame nested_frame() const { return {workspace_, stream_}; }

  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  [[nodiscard]] const device_properties& device() const { return device_; }

  [[nodiscard]] kernel_properties properties_of(const device_kernel& kernel) const {
    return kernel.on(device_, stream_);
  }

  //! The blocks that fit on the whole GPU at once, if each takes `shared_bytes` of dynamic shared memory.
  [[nodiscard]] int resident_blocks(const device_kernel& kernel, int shared_bytes = 0) const {
    const kernel_properties known = properties_of(kernel);
    const int block_bytes = shared_bytes + known.static_shared_bytes + tuning::reserved_shared_bytes;
    return std::clamp(device_.shared_bytes / block_bytes, 1, known.resident_blocks) * device_.multiprocessors;
  }

  //! Each of `arguments` points to a kernel parameter, or to a longer array that begins with that parameter.
  LOSSFOLD_OUT_OF_LINE void launch(const device_kernel& kernel, const launch_shape& shape,
                                   std::initializer_list<const void*> arguments) const {
    if (shape.shared_bytes > 0) static_cast<void>(properties_of(kernel));  // Opts in to large shared memory.
    cudaLaunchAttribute attributes[2]{};
    cudaLaunchAttribute& special = attributes[0];
    if (shape.cluster_blocks > 1) {
      special.id = cudaLaunchAttributeClusterDimension;
      special.val.clusterDim = {static_cast<unsigned>(shape.cluster_blocks), 1, 1};
      attributes[1].id = cudaLaunchAttributeClusterSchedulingPolicyPreference;
      attributes[1].val.clusterSchedulingPolicyPreference =
          shape.cluster_blocks <= tuning::most_packed_cluster_blocks
              ? cudaClusterSchedulingPolicyLoadBalancing
              : cudaClusterSchedulingPolicySpread;
    } else if (shape.cooperative) {
      special.id = cudaLaunchAttributeCooperative;
      special.val.cooperative = 1;
    } else if (shape.timing == start::early && properties_of(kernel).architecture >= 90) {
      special.id = cudaLaunchAttributeProgrammaticStreamSerialization;
      special.val.programmaticStreamSerializationAllowed = 1;
    }
    const cudaLaunchConfig_t config{
        shape.grid,
        tuning::block_threads,
        static_cast<std::size_t>(shape.shared_bytes),
        stream_,
        attributes,
        shape.cluster_blocks > 1 ? 2U : (special.id == cudaLaunchAttributeIgnore ? 0U : 1U)};
    check(cudaLaunchKernelExC(&config, kernel.function(), const_cast<void**>(arguments.begin())),
          "launching a kernel");
  }

  //! Copies `results` to the host, and synchronizes the stream.
  template <class T>
  void fetch(const T* results, index_t count, T* copies) const {
    check(cudaMemcpyAsync(copies, results, count * sizeof(T), cudaMemcpyDeviceToHost, stream_),
          "copying the result");
    check(cudaStreamSynchronize(stream_), "waiting for the result");
  }

  template <class T>
  T fetch(const T* result) const {
    T value{};
    fetch(result, 1, &value);
    return value;
  }

 private:
  cudaStream_t stream_;
  device_scope current_;
  device_properties device_;
  workspace& workspace_;
  workspace::frame frame_;
};

}  // namespace lossfold::detail
