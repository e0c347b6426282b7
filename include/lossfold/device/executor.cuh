//! The executor that runs calls on a GPU.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <utility>

#include <lossfold/detail/call/dispatch.hpp>
#include <lossfold/device/backends.cuh>
#include <lossfold/device/launch.cuh>
#include <lossfold/host/executor.hpp>

namespace lossfold {
namespace detail {

template <class Backend>
class device_context {
 public:
  device_context(cudaStream_t stream, const device_properties& device, workspace& scratch)
      : stream_(stream), device_(device), workspace_(scratch), current_(device.id), frame_(scratch, stream) {}

  void check_reachable(const layout& array) const {
    cudaPointerAttributes memory{};
    check(cudaPointerGetAttributes(&memory, array.data), "locating an array");
    check_residence(array, memory, device_);
  }

  //! Waiting would end the caller's capture with an error.
  void check_can_wait() const {
    if (capturing_graph(stream_) != nullptr) {
      reject("the stream is being captured, so a call cannot wait for its result; use the _into form");
    }
  }

  template <class T>
  T* allocate(index_t count) {
    return frame_.allocate<T>(count);
  }

  template <bool Flat, class Pass>
  LOSSFOLD_LOCAL void run(const Pass& pass, const loop_nest& nest) {
    workspace::frame partials(workspace_, stream_);
    const launcher<Backend> launch{stream_, device_, partials};
    if constexpr (!Flat) {
      if (!nest.is_flat()) return launch.shaped(pass, nest);
    }
    launch.flat(pass, nest);
  }

  //! For kernels other than the pipeline's. Its scratch lasts as long as the context.
  launcher<Backend> grids() { return {stream_, device_, frame_}; }

  template <class T>
  T fetch(const T* result) const {
    T value{};
    check(cudaMemcpyAsync(&value, result, sizeof(T), cudaMemcpyDeviceToHost, stream_), "copying the result");
    check(cudaStreamSynchronize(stream_), "waiting for the result");
    return value;
  }

 private:
  cudaStream_t stream_;
  const device_properties& device_;
  workspace& workspace_;
  device_scope current_;
  workspace::frame frame_;
};

}  // namespace detail

//! Runs calls on one stream of the GPU that was current when it was made. It does not own the stream.
//!
//! It owns a workspace, which its copies share, and whose release waits for the GPU: make one executor for
//! each stream and keep it. Host threads may share one; their calls take turns. Graphs captured through it
//! keep its workspace alive, and must not run at the same time as each other or as its calls.
template <class Backend = default_backend>
class device_executor : public detail::executor_base {
 public:
  static constexpr bool on_device = true;

  //! On the default stream.
  device_executor() : device_executor(nullptr) {}

  explicit device_executor(cudaStream_t stream)
      : device_executor(stream, detail::current_device(), nullptr) {}

  //! Takes its workspace from `allocator`, when a call needs it. Such an executor is cheap enough to make
  //! for each call. Keeping captured memory alive is then up to the allocator.
  device_executor(cudaStream_t stream, workspace_allocator allocator)
      : device_executor(stream, detail::current_device(),
                        std::make_shared<detail::workspace>(std::move(allocator))) {}

  // Moves copy, so that no executor is ever without a workspace.
  device_executor(const device_executor&) = default;
  device_executor& operator=(const device_executor&) = default;
  ~device_executor() = default;

  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  [[nodiscard]] int device() const { return device_.id; }

  //! The GPU memory that it holds.
  [[nodiscard]] index_t workspace_bytes() const { return workspace_->bytes(); }

 private:
  device_executor(cudaStream_t stream, int device, std::shared_ptr<detail::workspace> scratch)
      : stream_(stream),
        device_(detail::device_properties::of(device)),
        workspace_(scratch != nullptr ? std::move(scratch) : std::make_shared<detail::workspace>()) {
    detail::is_device_memory.store(detail::points_to_device_memory, std::memory_order_relaxed);
  }

  friend detail::device_context<Backend> open_context(const device_executor& executor) {
    return {executor.stream_, executor.device_, *executor.workspace_};
  }

  cudaStream_t stream_;
  detail::device_properties device_;
  std::shared_ptr<detail::workspace> workspace_;
};

}  // namespace lossfold
