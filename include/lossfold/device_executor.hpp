//! The executor that runs calls on a GPU. Any C++ compiler can make one and pass it on; a file that
//! makes calls needs nvcc, and `core.cuh` or `lossfold.cuh`.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <utility>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/backends.hpp>
#include <lossfold/detail/call/executor.hpp>
#include <lossfold/detail/device/context.hpp>

namespace lossfold {

//! Runs calls on one stream, in that stream's context. It does not own the stream. A default stream is that
//! of the GPU that was current when the executor was made.
//!
//! It owns a workspace, which its copies share. Freeing that synchronizes the GPU, so make one executor for
//! each stream and keep it. Host threads may share one; their calls are serialized. Graphs captured through
//! it keep its workspace alive, and must not run at the same time as each other or as its calls.
//!
//! @tparam Backend  A model of the backend concept (backends.hpp).
template <class Backend = default_backend>
class device_executor : public detail::executor_base {
 public:
  using backend_type = Backend;
  static constexpr bool on_device = true;

  //! Runs on the default stream.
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

  //! The GPU memory that its workspace holds now.
  [[nodiscard]] index_t workspace_bytes() const { return workspace_->bytes(); }

 private:
  device_executor(cudaStream_t stream, int device, std::shared_ptr<detail::workspace> scratch)
      : stream_(stream),
        device_(detail::device_properties::of(device, stream)),
        workspace_(std::move(scratch)) {
    if (workspace_ == nullptr) {
      const detail::device_scope current(device_.id, stream, device_.context);
      workspace_ = std::make_shared<detail::workspace>();
    }
    detail::is_device_memory.store(detail::points_to_device_memory, std::memory_order_relaxed);
  }

  friend LOSSFOLD_LOCAL detail::device_context open_context(const device_executor& executor) {
    return {executor.stream_, executor.device_, *executor.workspace_};
  }

  cudaStream_t stream_;
  detail::device_properties device_;
  std::shared_ptr<detail::workspace> workspace_;
};

}  // namespace lossfold

LOSSFOLD_END_HEADER
