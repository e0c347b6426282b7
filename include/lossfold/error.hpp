//! The exceptions: bad arguments throw `std::invalid_argument`, and CUDA failures throw `cuda_error`.
#pragma once

#if __has_include(<driver_types.h>)
#include <driver_types.h>
#endif

#include <initializer_list>
#include <sstream>
#include <stdexcept>
#include <string>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

namespace lossfold {

#if __has_include(<driver_types.h>)
//! Thrown when a CUDA call fails. It is declared only where the CUDA Toolkit's headers are found.
class cuda_error : public std::runtime_error {
 public:
  cuda_error(cudaError_t code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] cudaError_t code() const noexcept { return code_; }

 private:
  cudaError_t code_;
};
#endif

namespace detail {

//! Refers to anything that a stream can print. Erasing the type compiles each `operator<<` only once.
class message_part {
 public:
  message_part(const char* text) : item_(text), print_(print_text) {}
  template <class T>
  message_part(const T& item) : item_(static_cast<const void*>(&item)), print_(print<T>) {}

  void print_to(std::ostream& out) const { print_(out, item_); }

 private:
  static void print_text(std::ostream& out, const void* text) { out << static_cast<const char*>(text); }
  template <class T>
  static void print(std::ostream& out, const void* item) {
    out << *static_cast<const T*>(item);
  }

  const void* item_;
  void (*print_)(std::ostream&, const void*);
};

[[noreturn]] LOSSFOLD_SELDOM_RUN inline void throw_invalid_argument(
    std::initializer_list<message_part> parts) {
  std::ostringstream message;
  message << "lossfold: ";
  for (const message_part& part : parts) part.print_to(message);
  throw std::invalid_argument(message.str());
}

//! Throws `std::invalid_argument` with the parts joined into its message.
template <class... Parts>
[[noreturn]] void reject(const Parts&... parts) {
  throw_invalid_argument({parts...});
}

}  // namespace detail
}  // namespace lossfold

LOSSFOLD_END_HEADER
