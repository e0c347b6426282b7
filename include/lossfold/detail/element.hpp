//! The types that arrays may hold, and conversions to and from the type that functors compute in.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cuda/std/type_traits>

#include <lossfold/config.hpp>

namespace lossfold::detail {

template <class T>
inline constexpr bool is_16_bit_float =
    cuda::std::is_same_v<T, __half> || cuda::std::is_same_v<T, __nv_bfloat16>;

template <class T>
inline constexpr bool is_real =
    cuda::std::is_same_v<T, float> || cuda::std::is_same_v<T, double> || is_16_bit_float<T>;

template <class T>
inline constexpr bool is_element = is_real<T> || (cuda::std::is_integral_v<T> && sizeof(T) <= 8);

//! Converts with a single rounding, also where half types have their operators turned off.
template <class To, class From>
LOSSFOLD_HD To convert(const From& x) {
  using cuda::std::is_same_v;
  if constexpr (is_same_v<From, __half>) {
    return convert<To>(__half2float(x));
  } else if constexpr (is_same_v<From, __nv_bfloat16>) {
#if defined(__CUDA_ARCH__)
    // The compiler merges a shift with the unpacking of a word, which it cannot do for the intrinsic.
    return convert<To>(__uint_as_float(unsigned{__bfloat16_as_ushort(x)} << 16U));
#else
    return convert<To>(__bfloat162float(x));
#endif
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
