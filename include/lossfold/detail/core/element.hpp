//! The types that arrays may hold, and conversions to and from the type that functors compute in.
#pragma once

#if __has_include(<cuda_bf16.h>)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include <lossfold/float16.hpp>
#include <lossfold/values.hpp>

namespace lossfold::detail {

template <class T>
struct portable {
  using type = T;
};
#if __has_include(<cuda_bf16.h>)
template <>
struct portable<__half> {
  using type = float16;
};
template <>
struct portable<__nv_bfloat16> {
  using type = bfloat16;
};
#endif

//! Maps `__half` and `__nv_bfloat16` to the library's types with the same bits, and any other type to itself.
template <class T>
using portable_t = typename portable<T>::type;

template <class T>
inline constexpr bool is_16_bit_float =
    stl::is_same_v<portable_t<T>, float16> || stl::is_same_v<portable_t<T>, bfloat16>;

template <class T>
inline constexpr bool is_real = stl::is_same_v<T, float> || stl::is_same_v<T, double> || is_16_bit_float<T>;

template <class T>
inline constexpr bool is_element = is_real<T> || (stl::is_integral_v<T> && sizeof(T) <= 8);

template <class Element, class Answer>
inline constexpr bool can_hold =
    stl::is_floating_point_v<Answer> ? is_real<Element> : stl::is_constructible_v<Element, Answer>;
template <class Element, class Answer, int N>
inline constexpr bool can_hold<values<Element, N>, values<Answer, N>> = can_hold<Element, Answer>;

// On the host, the toolkit's conversions branch, which stops vectorization, so the library's are used. A GPU
// has conversion instructions, but widens a bfloat16 faster by a shift, which merges with unpacking the word.

template <class Narrow>
LOSSFOLD_HD float to_float(const Narrow& x) {
  return portable_t<Narrow>::from_bits(same_bits<stl::uint16_t>(x));
}

#if defined(__CUDA_ARCH__)
LOSSFOLD_HD float to_float(const __half& x) { return __half2float(x); }
LOSSFOLD_HD float to_float(const float16& x) { return __half2float(__ushort_as_half(x.bits())); }
#endif

template <class Narrow, class Real>
LOSSFOLD_HD Narrow to_16_bits(Real x) {
#if defined(__CUDA_ARCH__)
  constexpr bool from_float = stl::is_same_v<Real, float>;
  if constexpr (stl::is_same_v<Narrow, __half>) {
    return from_float ? __float2half(static_cast<float>(x)) : __double2half(x);
  } else if constexpr (stl::is_same_v<Narrow, __nv_bfloat16>) {
    return from_float ? __float2bfloat16(static_cast<float>(x)) : __double2bfloat16(x);
  } else {
    using toolkit_type = stl::conditional_t<stl::is_same_v<Narrow, float16>, __half, __nv_bfloat16>;
    return same_bits<Narrow>(to_16_bits<toolkit_type>(x));
  }
#else
  return same_bits<Narrow>(portable_t<Narrow>(x));
#endif
}

//! Converts with a single rounding. It works even if macros disable the toolkit's half operators.
template <class To, class From>
LOSSFOLD_HD To convert(const From& x) {
  if constexpr (item_count<To> > 0 && item_count<To> == item_count<From>) {
    To converted{};
    LOSSFOLD_UNROLL
    for (int i = 0; i < item_count<To>; ++i) converted[i] = convert<item_t<To>>(x[i]);
    return converted;
  } else if constexpr (is_16_bit_float<From>) {
    return convert<To>(to_float(x));
  } else if constexpr (is_16_bit_float<To>) {
    return to_16_bits<To>(static_cast<stl::conditional_t<stl::is_same_v<From, float>, float, double>>(x));
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace lossfold::detail
