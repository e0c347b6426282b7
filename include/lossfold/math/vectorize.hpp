//! What lets a host compiler vectorise a loop around the math functions.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/math/special_values.hpp>

#if defined(__GNUC__) && !defined(__CUDA_ARCH__) && !defined(LOSSFOLD_NO_VECTOR_MATH)
#define LOSSFOLD_VECTOR_MATH 1
#endif

namespace lossfold::detail::scalar {

//! `condition ? a : b`. GCC gets a blend of the bits, as it would make branches of a chain of choices and
//! then not vectorise the loop around them.
template <class V>
LOSSFOLD_HD V choose(bool condition, V a, V b) {
#if defined(LOSSFOLD_VECTOR_MATH) && !defined(__clang__)
  if constexpr (has_known_bits<V>) {
    using bits = bits_t<V>;
    const bits mask = -static_cast<bits>(condition);
    return __builtin_bit_cast(V,
                              (__builtin_bit_cast(bits, a) & mask) | (__builtin_bit_cast(bits, b) & ~mask));
  }
#endif
  return condition ? a : b;
}

}  // namespace lossfold::detail::scalar
