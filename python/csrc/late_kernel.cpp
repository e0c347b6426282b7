#include "late_kernel.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <map>

#include "streams.hpp"

namespace lossfold::python {
namespace {

using detail::check;

//! A small block that this thread keeps for the stream, or null if it cannot be used. Stream order makes its
//! reuse safe. Asking Python for memory would take a fifth of a small call's time.
detail::device_block kept_block(cudaStream_t stream, std::size_t bytes) {
  constexpr std::size_t kept_bytes = 1 << 16;
  constexpr std::size_t most_streams = 32;
  thread_local std::map<std::pair<unsigned long long, unsigned long long>, detail::device_block> blocks;
  if (bytes > kept_bytes || detail::capturing_graph(stream) != nullptr) return nullptr;
  std::pair key(detail::current_context().id, 0ULL);
  check(cudaStreamGetId(stream, &key.second), "querying the stream");
  if (const auto found = blocks.find(key); found != blocks.end())
    return found->second.use_count() == 1 ? found->second : nullptr;
  if (blocks.size() == most_streams) return nullptr;
  return blocks.emplace(key, detail::allocate_block(kept_bytes)).first->second;
}

}  // namespace

std::pair<cudaLibrary_t, std::string> load(const device_compiler& compile, const std::string& expression) {
  const auto [cubin, symbol] = compile(expression);
  const detail::relaxed_capture_scope relaxed;
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "loading a kernel");
  return {library, symbol};
}

detail::device_block allocate(int device, const placement& where, std::size_t bytes) {
  cudaStream_t stream = as_stream(where.stream_or_threads);
  if (detail::device_block kept = kept_block(stream, bytes)) return kept;
  if (where.allocate) return where.allocate(bytes);
  if (!detail::device_properties::of(device, stream).has_memory_pools) {
    detail::device_block block = detail::allocate_block(static_cast<index_t>(bytes));
    if (cudaGraph_t graph = detail::capturing_graph(stream)) detail::graph_references::add(graph, block);
    return block;
  }
  void* data = nullptr;
  check(cudaMallocAsync(&data, bytes, stream), "allocating the workspace");
  return {data, [stream](void* block) { cudaFreeAsync(block, stream); }};
}

const detail::device_kernel& kernel_catalogue::find(const std::type_info& name) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = kernels_.find(name); found != kernels_.end()) return found->second.kernel;
  const std::unique_ptr<char, decltype(&std::free)> spelled(
      abi::__cxa_demangle(name.name(), nullptr, nullptr, nullptr), std::free);
  const auto [compile, expression] = of_type_(spelled.get());
  return kernels_.try_emplace(name, compile, expression).first->second.kernel;
}

}  // namespace lossfold::python
