//! The mathematical constants, and ways to make and recognize NaN and infinity that survive -ffast-math.
//!
//! That flag lets a host compiler assume that neither occurs: it folds `x != x`, and a comparison with NaN
//! may go either way. Arithmetic still propagates them, so the host tests their bits. nvcc's --use_fast_math
//! makes no such assumption, so device code compares as usual.
#pragma once

#if !defined(__CUDACC_RTC__)
#include <cmath>
#endif

#include <lossfold/config.hpp>

#if defined(__GNUC__) && !defined(__CUDA_ARCH__)
#define LOSSFOLD_READS_BITS 1
#endif

namespace lossfold::detail {

// NOLINTBEGIN(modernize-use-std-numbers): C++17 lacks them
inline constexpr double pi = 3.14159265358979324;
inline constexpr double ln_2 = 0.69314718055994531;
inline constexpr float log2_e = 1.44269504088896341F;
inline constexpr double half_log_two_pi = 0.91893853320467274;
// NOLINTEND(modernize-use-std-numbers)

namespace scalar {

template <class V>
inline constexpr bool is_float = stl::is_same_v<V, float>;

//! Whether the compiler assumes that no number is NaN or infinite.
#if defined(LOSSFOLD_READS_BITS) && defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
inline constexpr bool assumes_finite = true;
#else
inline constexpr bool assumes_finite = false;
#endif

#if defined(LOSSFOLD_READS_BITS)

template <class V>
inline constexpr bool has_known_bits = is_float<V> || stl::is_same_v<V, double>;

//! An integer of the size of `V`. It is signed, since AVX2 compares only signed integers.
template <class V>
using bits_t = stl::conditional_t<is_float<V>, stl::int32_t, stl::int64_t>;

template <class V>
inline constexpr auto infinity_bits = static_cast<bits_t<V>>(is_float<V> ? 0x7f800000 : 0x7ff0000000000000);

template <class V>
inline constexpr auto nan_bits = static_cast<bits_t<V>>(is_float<V> ? 0x7fc00000 : 0x7ff8000000000000);

//! Hides `bits` from the optimizer. Under -ffast-math, Clang sees through a bit cast and discards code that
//! holds a constant NaN.
template <class Bits>
LOSSFOLD_HD Bits opaque(Bits bits) {
#if defined(__clang__)
  if constexpr (assumes_finite) __asm__("" : "+r"(bits));
#endif
  return bits;
}

//! The bits of `|x|`. They are ordered as the magnitudes are, with NaN above infinity.
template <class V>
LOSSFOLD_HD bits_t<V> magnitude_bits(const V& x) {
  return __builtin_bit_cast(bits_t<V>, x) & opaque(stl::numeric_limits<bits_t<V>>::max());
}

#endif

template <class V>
LOSSFOLD_HD V nan() {
#if defined(LOSSFOLD_READS_BITS)
  if constexpr (has_known_bits<V>) {
    return __builtin_bit_cast(V, opaque(nan_bits<V>));
  } else
#endif
  {
    return stl::numeric_limits<V>::quiet_NaN();
  }
}

template <class V>
LOSSFOLD_HD V infinity() {
#if defined(LOSSFOLD_READS_BITS)
  if constexpr (has_known_bits<V>) {
    return __builtin_bit_cast(V, opaque(infinity_bits<V>));
  } else
#endif
  {
    return stl::numeric_limits<V>::infinity();
  }
}

template <class V>
LOSSFOLD_HD bool is_nan(const V& x) {
#if defined(LOSSFOLD_READS_BITS)
  if constexpr (has_known_bits<V>) {
    return magnitude_bits(x) > infinity_bits<V>;
  } else
#endif
  {
    return x != x;  // NOLINT(misc-redundant-expression)
  }
}

template <class V>
LOSSFOLD_HD bool is_finite(const V& x) {
#if defined(LOSSFOLD_READS_BITS)
  if constexpr (has_known_bits<V>) {
    return magnitude_bits(x) < infinity_bits<V>;
  } else
#endif
      if constexpr (is_float<V>) {
    return ::fabsf(x) < infinity<float>();
  } else {
    return ::fabs(static_cast<double>(x)) < infinity<double>();
  }
}

}  // namespace scalar
}  // namespace lossfold::detail

#undef LOSSFOLD_READS_BITS
