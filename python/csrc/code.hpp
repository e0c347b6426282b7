//! A compiled call, on either side, and how the library's driver runs it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "../include/host.hpp"

namespace lossfold::python {

//! Where a call runs.
struct placement {
  std::uintptr_t stream_or_threads;
  //! Of a GPU's scratch. Without it that comes from the stream's pool.
  std::function<std::shared_ptr<void>(std::size_t bytes)> allocate;
};

class code {
 public:
  virtual ~code() = default;
  [[nodiscard]] virtual bool on_device() const = 0;
  [[nodiscard]] virtual std::size_t functor_bytes() const = 0;
  //! A row loss has an `axis`.
  virtual void run(detail::call_description call, std::optional<int> axis, placement where) const = 0;

 protected:
  template <class Context, class Compiled>
  static void drive(Context& context, detail::call_description call, std::optional<int> axis,
                    const Compiled& compiled) {
    if (compiled.predictor.main != nullptr)
      return detail::run_call(context, std::move(call), compiled.predictor);
    if (!axis) return detail::run_call(context, std::move(call), compiled.elements);
    call.row_axis = *axis;
    detail::run_call(context, std::move(call), compiled.rows);
  }
};

//! Call number `index` of a shared library, which stays loaded.
std::shared_ptr<code> load_host_code(const std::string& path, int index);

//! From the C++ expression for a kernel or variable to a cubin that has it, and its symbol there.
using device_compiler = std::function<std::pair<std::string, std::string>(const std::string& expression)>;

//! Each kernel is compiled when a call first needs it.
std::shared_ptr<code> load_device_code(int device, const device_compiler& compile);

//! Multiplies `size` adjacent elements at `data` by the one at `factor`, on a stream.
class rescaler {
 public:
  rescaler(int device, const device_compiler& compile, const std::string& kernel);
  void run(std::uintptr_t data, index_t size, std::uintptr_t factor, std::uintptr_t stream) const;

 private:
  int device_;
  std::function<const void*()> kernel_;
};

}  // namespace lossfold::python
