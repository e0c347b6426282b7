//! A number that a loss holds.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/math/scalar.hpp>
#include <lossfold/dual.hpp>

#if !defined(__CUDACC_RTC__)
#include <lossfold/error.hpp>
#endif

namespace lossfold::detail {

//! Holds both precisions, so that a float kernel neither converts nor touches a double.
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

//! Throws unless `value` is finite and `in_domain`, which `domain` puts in words. Device code cannot throw,
//! and gets NaN.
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
