#include <dlfcn.h>
#include <unistd.h>

#include <stdexcept>

#include "formats.hpp"
#include "matrix_code.hpp"
#include "signals.hpp"

namespace lossfold::python {
namespace {

//! A child of `fork` uses one thread: if any library had started OpenMP's threads, it would wait for them for
//! ever.
const pid_t importing_process = getpid();

int threads_of(const placement& where) {
  return getpid() == importing_process ? static_cast<int>(where.stream_or_threads) : 1;
}

void watch_tasks(bool is_idle) {
  constexpr unsigned idle_microseconds = 100;
  if (is_idle) usleep(idle_microseconds);
  heed_signals();
}

template <class Function>
Function* load_function(const std::string& path, const char* name) {
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = library == nullptr ? nullptr : dlsym(library, name);
  if (entry == nullptr) throw std::runtime_error(std::string("lossfold: cannot load a kernel: ") + dlerror());
  if (void* const watch = dlsym(library, "lossfold_watch_tasks"))
    reinterpret_cast<decltype(&lossfold_watch_tasks)>(watch)(watch_tasks);
  return reinterpret_cast<Function*>(entry);
}

class host_code final : public code {
 public:
  explicit host_code(const host_call& compiled) : compiled_(compiled) {}

  [[nodiscard]] bool on_device() const override { return false; }
  [[nodiscard]] const functor_layout& functor() const override { return compiled_.functor; }

  void run(detail::call_description call, std::optional<int> axis, placement where) const override {
    detail::host_context context(threads_of(where));
    drive(context, std::move(call), axis, compiled_);
  }

 private:
  const host_call& compiled_;
};

}  // namespace

std::shared_ptr<code> load_host_code(const std::string& path, int index) {
  return std::make_shared<host_code>(
      load_function<decltype(lossfold_calls)>(path, "lossfold_calls")(&all_formats)[index]);
}

matrix_code load_host_matrix_code(const std::string& path) {
  return {[run = load_function<decltype(lossfold_matrix_call)>(path, "lossfold_matrix_call")](
              const matrix_call& call, const placement& where) {
    matrix_result result;
    run(threads_of(where), call, result);
    return result;
  }};
}

}  // namespace lossfold::python
