#include <dlfcn.h>
#include <unistd.h>

#include <stdexcept>

#include "code.hpp"
#include "formats.hpp"

namespace lossfold::python {
namespace {

//! Any library may have started OpenMP's threads, for which a child of `fork` would wait for ever.
const pid_t importing_process = getpid();

class host_code final : public code {
 public:
  explicit host_code(const host_call& compiled) : compiled_(compiled) {}

  [[nodiscard]] bool on_device() const override { return false; }
  [[nodiscard]] std::size_t functor_bytes() const override { return compiled_.functor_bytes; }

  void run(detail::call_description call, std::optional<int> axis, placement where) const override {
    detail::host_context context(getpid() == importing_process ? static_cast<int>(where.stream_or_threads)
                                                               : 1);
    drive(context, std::move(call), axis, compiled_);
  }

 private:
  const host_call& compiled_;
};

}  // namespace

std::shared_ptr<code> load_host_code(const std::string& path, int index) {
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = library == nullptr ? nullptr : dlsym(library, "lossfold_calls");
  if (entry == nullptr) throw std::runtime_error(std::string("lossfold: cannot load a kernel: ") + dlerror());
  return std::make_shared<host_code>(reinterpret_cast<decltype(&lossfold_calls)>(entry)(&all_formats)[index]);
}

}  // namespace lossfold::python
