//! An executor's scratch memory on the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <lossfold/detail/device/driver_api.hpp>
#include <lossfold/detail/device/tuning.hpp>

namespace lossfold {

//! Returns that many bytes of GPU memory, aligned to 256, for use on the executor's stream. The executor may
//! drop the pointer while kernels that use the memory are still queued, so reuse must be in stream order.
using workspace_allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

namespace detail {

using device_block = std::shared_ptr<void>;

//! Frees the allocation with that id, unless its context was destroyed: the address may have been reused.
//! `cudaFree` synchronizes with the kernels that may still use the memory, and needs no live stream.
LOSSFOLD_OUT_OF_LINE inline void free_block(void* block, unsigned long long id) {
  if (!is_driver_loaded()) return;
  const allocation found = allocation::at(block);
  if (found.id == 0 || found.id != id) return;
  pushed_context owner;  // Without a current context, the runtime would create one on GPU 0.
  if (!current_context().is_alive) owner.push(found.owner);
  const relaxed_capture_scope relaxed;
  if (cudaFree(block) != cudaSuccess) cudaGetLastError();
}

LOSSFOLD_OUT_OF_LINE inline device_block allocate_block(index_t bytes) {
  const relaxed_capture_scope relaxed;
  void* data = nullptr;
  check(cudaMalloc(&data, static_cast<std::size_t>(bytes)), "allocating the workspace");
  return {data, [id = allocation::at(data).id](void* block) { free_block(block, id); }};
}

//! Keeps memory alive for the graphs that use it. A graph releases its reference in a callback, which must
//! not call CUDA, so the memory is freed only when the next executor is made or the next call is captured.
class graph_references {
 public:
  LOSSFOLD_OUT_OF_LINE static void add(cudaGraph_t graph, const device_block& block) {
    free_released();
    auto reference = std::make_unique<device_block>(block);
    cudaUserObject_t object = nullptr;
    check(cudaUserObjectCreate(&object, reference.get(), release, 1, cudaUserObjectNoDestructorSync),
          "tying the workspace to a graph");
    static_cast<void>(reference.release());  // NOLINT(bugprone-unused-return-value): `object` owns it
    const cudaError_t status = cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove);
    if (status != cudaSuccess) cudaUserObjectRelease(object, 1);
    check(status, "tying the workspace to a graph");
  }

  LOSSFOLD_OUT_OF_LINE static void free_released() {
    std::vector<device_block> released;
    const std::scoped_lock lock(shared().mutex_);
    released.swap(shared().released_);
  }

 private:
  static graph_references& shared() {
    static auto* const instance = new graph_references;  // Callbacks may outlive static destructors.
    return *instance;
  }

  static void CUDART_CB release(void* reference) {
    const std::unique_ptr<device_block> block(static_cast<device_block*>(reference));
    const std::scoped_lock lock(shared().mutex_);
    shared().released_.push_back(std::move(*block));
  }

  std::mutex mutex_;
  std::vector<device_block> released_;
};

//! The graph that `stream` is being captured into, or null.
inline cudaGraph_t capturing_graph(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), "querying the stream");
  return status == cudaStreamCaptureStatusActive ? graph : nullptr;
}

//! A stack allocator for the calls of one stream, whose order makes reuse safe. It grows by adding
//! allocations, so memory that a queued kernel or a graph uses never moves.
class workspace {
 public:
  //! Makes its first allocation at once, in the current context.
  LOSSFOLD_OUT_OF_LINE workspace() {
    graph_references::free_released();
    grow(tuning::initial_workspace_bytes);
    context_ = current_context();
  }

  //! Starts empty. Keeping memory alive for graphs is up to the allocator.
  explicit workspace(workspace_allocator allocator) : allocator_(std::move(allocator)) {
    if (!allocator_) reject("the workspace allocator is empty");
  }

  [[nodiscard]] index_t bytes() const {
    const std::scoped_lock lock(mutex_);
    index_t total = 0;
    for (const block& held : blocks_) total += held.bytes;
    return total;
  }

  //! A scope that locks the workspace, and at its end pops what was allocated during it. Frames nest.
  class frame {
   public:
    frame(workspace& owner, cudaStream_t stream)
        : lock_(owner.mutex_), owner_(owner), stream_(stream), block_(owner.block_), used_(owner.used_) {}
    ~frame() {
      owner_.block_ = block_;
      owner_.used_ = used_;
    }
    frame(const frame&) = delete;
    frame& operator=(const frame&) = delete;

    //! Drops memory of any other context, which may have been destroyed. Call it before any allocation.
    void use_in(const context_key& context) {
      if (owner_.context_.is(context)) return;
      owner_.blocks_.clear();
      owner_.context_ = context;
    }

    template <class T>
    T* allocate(index_t count) {
      return static_cast<T*>(owner_.take(count * index_t{sizeof(T)}, stream_));
    }

   private:
    std::unique_lock<std::recursive_mutex> lock_;
    workspace& owner_;
    cudaStream_t stream_;
    std::size_t block_;
    index_t used_;
  };

 private:
  struct block {
    device_block memory;
    index_t bytes;
  };

  void grow(index_t bytes) {
    device_block memory = allocator_ ? allocator_(static_cast<std::size_t>(bytes)) : allocate_block(bytes);
    if (memory == nullptr)
      throw cuda_error(cudaErrorMemoryAllocation, "lossfold: the workspace allocator returned null");
    blocks_.push_back({std::move(memory), bytes});
  }

  //! Geometric growth bounds the memory that outgrown allocations waste. A large one counts as outgrown only
  //! for a larger request, so that it does not make the next one large too.
  [[nodiscard]] index_t next_size(index_t bytes) const {
    index_t size = bytes;
    for (const block& held : blocks_) {
      if (held.bytes < std::max(bytes, tuning::large_workspace_bytes))
        size = std::max(size, held.bytes / 2 * 3);
    }
    return size;
  }

  //! Frees the large allocations from position `first` on, which are outgrown. A graph keeps those it uses.
  void drop_large_blocks(std::size_t first) {
    const auto is_large = [](const block& held) { return held.bytes >= tuning::large_workspace_bytes; };
    const auto unused = blocks_.begin() + static_cast<std::ptrdiff_t>(std::min(first, blocks_.size()));
    blocks_.erase(std::remove_if(unused, blocks_.end(), is_large), blocks_.end());
  }

  LOSSFOLD_OUT_OF_LINE void* take(index_t bytes, cudaStream_t stream) {
    constexpr index_t alignment = 256;
    bytes = ceil_div(std::max<index_t>(bytes, 1), alignment) * alignment;
    const std::size_t in_use = block_ + 1;
    for (; block_ < blocks_.size() && used_ + bytes > blocks_[block_].bytes; ++block_) used_ = 0;
    if (block_ == blocks_.size()) {
      const index_t size = next_size(bytes);
      drop_large_blocks(in_use);
      block_ = blocks_.size();
      grow(size);
    }
    const block& current = blocks_[block_];
    if (cudaGraph_t graph = allocator_ ? nullptr : capturing_graph(stream))
      graph_references::add(graph, current.memory);
    return static_cast<char*>(current.memory.get()) + std::exchange(used_, used_ + bytes);
  }

  workspace_allocator allocator_;
  mutable std::recursive_mutex mutex_;
  context_key context_;
  std::vector<block> blocks_;
  std::size_t block_ = 0;
  index_t used_ = 0;
};

}  // namespace detail
}  // namespace lossfold
