//! A number that a loss holds.
#pragma once

#include <lossfold/autodiff/dual.hpp>
#include <lossfold/config.hpp>
#include <lossfold/math/scalar.hpp>

#if !defined(__CUDACC_RTC__)
#include <lossfold/error.hpp>
#endif

namespace lossfold::detail {

//! Holds both precisions, so that a float kernel neither converts nor touches a double.
class parameter {
 public:
  LOSSFOLD_HD constexpr explicit parameter(double value) : wide_(value), narrow_(static_cast<float>(value)) {}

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

#if !defined(__CUDACC_RTC__)
//! Throws unless `value` is finite and `in_domain`, which `domain` puts in words.
inline parameter checked(const char* name, double value, bool in_domain, const char* domain) {
  if (!in_domain || !std::isfinite(value)) reject(name, " must be finite and ", domain, ", but is ", value);
  return parameter(value);
}
#endif

}  // namespace lossfold::detail
