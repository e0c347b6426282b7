//! The exceptions: bad arguments throw `std::invalid_argument`, and CUDA failures throw `cuda_error`.
#pragma once

#if __has_include(<driver_types.h>)
#include <driver_types.h>
#endif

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

//! Throws `std::invalid_argument` with the parts joined into its message.
template <class... Parts>
[[noreturn]] void reject(const Parts&... parts) {
  std::ostringstream message;
  ((message << "lossfold: ") << ... << parts);
  throw std::invalid_argument(message.str());
}

}  // namespace detail
}  // namespace lossfold

LOSSFOLD_END_HEADER
