//! A number that a functor holds, such as the `delta` of Huber's loss, and the check of its domain.
#pragma once

#include <lossfold/detail/math/scalar.hpp>
#include <lossfold/dual.hpp>

#if !defined(__CUDACC_RTC__)
#include <lossfold/error.hpp>
#endif

namespace lossfold::detail {

//! Holds the number as a double and as a float, so that a float kernel runs no double-precision instruction.
class option_value {
 public:
  LOSSFOLD_HD constexpr explicit option_value(double value)
      : wide_(value), narrow_(static_cast<float>(value)) {}
  LOSSFOLD_HD constexpr option_value(double wide, float narrow) : wide_(wide), narrow_(narrow) {}

  //! The number, in the precision that `T` computes in.
  template <class T>
  LOSSFOLD_HD constexpr value_t<T> as() const {
    if constexpr (scalar::is_float<value_t<T>>) {
      return narrow_;
    } else {
      return wide_;
    }
  }

 private:
  double wide_;
  float narrow_;
};

//! Returns `value` if it is finite and `in_domain`. Otherwise it throws, with the words `name` and `domain`
//! in the message. Device code cannot throw, and gets NaN.
LOSSFOLD_HD option_value checked([[maybe_unused]] const char* name, double value, bool in_domain,
                                 [[maybe_unused]] const char* domain) {
  if (scalar::is_finite(value) && in_domain) return option_value(value);
#if defined(__CUDA_ARCH__)
  return option_value(scalar::nan<double>());
#else
  reject(name, " must be finite and ", domain, ", but is ", value);
#endif
}

}  // namespace lossfold::detail
