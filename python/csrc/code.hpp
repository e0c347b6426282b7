//! A call's compiled kernels, for the CPU or a GPU, behind one interface.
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
  //! Allocates a GPU's scratch memory. If it is empty, that comes from the stream's memory pool.
  std::function<std::shared_ptr<void>(std::size_t bytes)> allocate;
};

class code {
 public:
  virtual ~code() = default;
  [[nodiscard]] virtual bool on_device() const = 0;
  [[nodiscard]] virtual const functor_layout& functor() const = 0;
  //! `axis` is given for a row loss.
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

//! The call at position `index` in a shared library, which is never unloaded.
std::shared_ptr<code> load_host_code(const std::string& path, int index);

//! Compiles the kernel or variable that a C++ expression names. Returns the cubin and the symbol.
using device_compiler = std::function<std::pair<std::string, std::string>(const std::string& expression)>;

//! Each kernel is compiled when a call first needs it.
std::shared_ptr<code> load_device_code(int device, const device_compiler& compile);

//! Multiplies `size` contiguous elements at `data` by the one at `factor`, on a stream.
class rescaler {
 public:
  rescaler(int device, const device_compiler& compile, const std::string& kernel);
  void run(std::uintptr_t data, index_t size, std::uintptr_t factor, std::uintptr_t stream) const;

 private:
  int device_;
  std::function<const void*()> kernel_;
};

}  // namespace lossfold::python
