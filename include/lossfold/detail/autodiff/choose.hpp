//! A conditional expression that does not keep a host compiler from vectorizing the loop around it.
#pragma once

#include <lossfold/config.hpp>

// Defined for host code that is to be vectorized. Functions then compute both sides of a condition and choose
// between the results, where on a GPU they would branch.
#if defined(__GNUC__) && !defined(__CUDA_ARCH__) && !defined(LOSSFOLD_NO_VECTOR_MATH)
#define LOSSFOLD_VECTOR_MATH 1
#endif

namespace lossfold::detail::scalar {

//! `condition ? a : b`. Under GCC it blends the bits, since GCC turns a chain of `?:` into branches.
template <class V>
LOSSFOLD_HD V choose(bool condition, V a, V b) {
#if defined(LOSSFOLD_VECTOR_MATH) && !defined(__clang__)
  if constexpr (stl::is_same_v<V, bool>) {
    return (condition & a) | (!condition & b);
  } else if constexpr (stl::is_same_v<V, float> || stl::is_same_v<V, double>) {
    using bits = stl::conditional_t<sizeof(V) == 4, stl::int32_t, stl::int64_t>;
    const bits mask = -static_cast<bits>(condition);
    const auto other = __builtin_bit_cast(bits, b);
    return __builtin_bit_cast(V, other ^ ((__builtin_bit_cast(bits, a) ^ other) & mask));
  }
#endif
  return condition ? a : b;
}

//! `a || b`, of which GCC would also make a branch.
LOSSFOLD_HD bool either(bool a, bool b) { return choose(a, true, b); }

}  // namespace lossfold::detail::scalar
