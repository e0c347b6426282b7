//! The types that arrays may hold, and conversions to and from the type that functors compute in.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <lossfold/config.hpp>

namespace lossfold::detail {

template <class T>
inline constexpr bool is_16_bit_float = stl::is_same_v<T, __half> || stl::is_same_v<T, __nv_bfloat16>;

template <class T>
inline constexpr bool is_real = stl::is_same_v<T, float> || stl::is_same_v<T, double> || is_16_bit_float<T>;

template <class T>
inline constexpr bool is_element = is_real<T> || (stl::is_integral_v<T> && sizeof(T) <= 8);

template <class Element, class Answer>
inline constexpr bool can_hold =
    stl::is_floating_point_v<Answer> ? is_real<Element> : stl::is_constructible_v<Element, Answer>;

template <class To, class From>
LOSSFOLD_HD To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

// On the host the toolkit's conversions to float branch, which keeps loops from being vectorised.

//! On a GPU, too, the compiler merges a shift with the unpacking of a word, which it cannot do for an
//! intrinsic.
LOSSFOLD_HD float to_float(const __nv_bfloat16& x) {
  return same_bits<float>(unsigned{same_bits<unsigned short>(x)} << 16U);
}

LOSSFOLD_HD float to_float(const __half& x) {
#if defined(__CUDA_ARCH__)
  return __half2float(x);
#else
  const unsigned bits = same_bits<unsigned short>(x);
  const unsigned magnitude = bits & 0x7FFFU;
  // The exponent's bias grows by 112, and by as much again for infinities and NaN.
  const unsigned normal = (magnitude << 13U) + (magnitude >= 0x7C00U ? 224U << 23U : 112U << 23U);
  const auto subnormal = same_bits<unsigned>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  return same_bits<float>((magnitude < 0x0400U ? subnormal : normal) | (bits & 0x8000U) << 16U);
#endif
}

//! Converts with a single rounding, also where half types have their operators turned off.
template <class To, class From>
LOSSFOLD_HD To convert(const From& x) {
  using stl::is_same_v;
  if constexpr (is_16_bit_float<From>) {
    return convert<To>(to_float(x));
  } else if constexpr (is_same_v<To, __half>) {
    return is_same_v<From, float> ? __float2half(static_cast<float>(x))
                                  : __double2half(static_cast<double>(x));
  } else if constexpr (is_same_v<To, __nv_bfloat16>) {
    return is_same_v<From, float> ? __float2bfloat16(static_cast<float>(x))
                                  : __double2bfloat16(static_cast<double>(x));
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace lossfold::detail
