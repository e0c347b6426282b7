//! Helps to specialize `numeric_limits` and `common_type` for duals and rows, so that generic code in a
//! functor treats them as floats.
#pragma once

#if !defined(__CUDACC_RTC__)
#include <limits>
#include <type_traits>
#endif

#include <lossfold/config.hpp>

// Expands `specialize(library)` for each standard library that a functor may use.
#if defined(__CUDACC_RTC__)
#define LOSSFOLD_FOR_EACH_STANDARD_LIBRARY(specialize) specialize(cuda::std)
#elif __has_include(<cuda/std/type_traits>)
#define LOSSFOLD_FOR_EACH_STANDARD_LIBRARY(specialize) specialize(cuda::std) specialize(std)
#else
#define LOSSFOLD_FOR_EACH_STANDARD_LIBRARY(specialize) specialize(std)
#endif

namespace lossfold::detail {

//! `Limits`, the `numeric_limits` of a plain number, with functions that return a `T`.
template <class T, class Limits, class Plain = stl::numeric_limits<decltype(Limits::min())>>
struct limits_as : Limits {
  static LOSSFOLD_HD constexpr T min() noexcept { return Plain::min(); }
  static LOSSFOLD_HD constexpr T max() noexcept { return Plain::max(); }
  static LOSSFOLD_HD constexpr T lowest() noexcept { return Plain::lowest(); }
  static LOSSFOLD_HD constexpr T epsilon() noexcept { return Plain::epsilon(); }
  static LOSSFOLD_HD constexpr T round_error() noexcept { return Plain::round_error(); }
  static LOSSFOLD_HD constexpr T infinity() noexcept { return Plain::infinity(); }
  static LOSSFOLD_HD constexpr T denorm_min() noexcept { return Plain::denorm_min(); }
  // NOLINTBEGIN(readability-identifier-naming)
  static LOSSFOLD_HD constexpr T quiet_NaN() noexcept { return Plain::quiet_NaN(); }
  static LOSSFOLD_HD constexpr T signaling_NaN() noexcept { return Plain::signaling_NaN(); }
  // NOLINTEND(readability-identifier-naming)
};

}  // namespace lossfold::detail
