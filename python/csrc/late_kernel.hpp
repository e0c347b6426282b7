//! Kernels that NVRTC compiles when they are first launched, and their scratch memory.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <typeindex>
#include <utility>

#include <lossfold/detail/device/context.hpp>

#include "code.hpp"

namespace lossfold::python {

//! Compiles and loads what the name `expression` refers to, and returns its library and its symbol. The
//! library is never unloaded, since a captured graph may still use it.
std::pair<cudaLibrary_t, std::string> load(const device_compiler& compile, const std::string& expression);

//! GPU memory for one call, from the first of these that can give it: a block that this thread keeps for the
//! stream, the caller's allocator, the stream's memory pool, and `cudaMalloc`.
detail::device_block allocate(int device, const placement& where, std::size_t bytes);

class late_kernel final : public detail::lazy_kernel {
 public:
  late_kernel(device_compiler compile, std::string expression)
      : compile_(std::move(compile)), expression_(std::move(expression)) {}

  [[nodiscard]] const void* function() const override {
    const std::scoped_lock lock(mutex_);
    if (kernel_ == nullptr) {
      const auto [library, symbol] = load(compile_, expression_);
      detail::check(cudaLibraryGetKernel(&kernel_, library, symbol.c_str()), "finding a kernel");
    }
    return kernel_;
  }

 private:
  device_compiler compile_;
  std::string expression_;
  mutable std::mutex mutex_;
  mutable cudaKernel_t kernel_ = nullptr;
};

//! The GPU kernels compiled so far, for host code that names each by a type.
class kernel_catalogue {
 public:
  //! From the type's spelling, it gives the kernel's compiler and its name expression.
  using recipe = std::function<std::pair<device_compiler, std::string>(const std::string& type)>;

  explicit kernel_catalogue(recipe of_type) : of_type_(std::move(of_type)) {}

  const detail::device_kernel& find(const std::type_info& name);

 private:
  struct entry {
    late_kernel source;
    detail::device_kernel kernel{&source};

    entry(const device_compiler& compile, const std::string& expression) : source(compile, expression) {}
  };

  recipe of_type_;
  std::mutex mutex_;
  std::map<std::type_index, entry> kernels_;
};

}  // namespace lossfold::python
