//! Bit manipulation of floats and doubles, from which the host's math functions in this folder are built.
//!
//! Those functions have no branch, call no library and never set errno, so a loop around them vectorizes.
//! They need no fused multiply-add: where a product must be exact, its factors are cut to few bits. They
//! round to an integer through the bits, where -ffast-math cannot simplify the rounding away.
#pragma once

#include <lossfold/detail/autodiff/choose.hpp>
#include <lossfold/detail/math/special_values.hpp>

#if defined(LOSSFOLD_VECTOR_MATH)
namespace lossfold::detail::branch_free {

using scalar::choose;
using scalar::infinity;
using scalar::is_finite;
using scalar::is_float;
using scalar::is_nan;
using scalar::magnitude_bits;
using scalar::nan;

//! The bits of a `V`. Unsigned, since it may overflow in a SIMD lane whose result is discarded.
template <class V>
using word_t = stl::make_unsigned_t<scalar::bits_t<V>>;

template <class V>
inline constexpr int fraction_bits = stl::numeric_limits<V>::digits - 1;

template <class V>
inline constexpr word_t<V> sign_bit = word_t<V>{1} << (8 * sizeof(V) - 1);

//! Adding this constant rounds a number to an integer, which is then in the sum's low bits.
template <class V>
inline constexpr V shifter = is_float<V> ? 0x1.8p23F : 0x1.8p52;

template <class V>
LOSSFOLD_HD word_t<V> to_word(V x) {
  return __builtin_bit_cast(word_t<V>, x);
}

template <class V>
LOSSFOLD_HD V from_word(word_t<V> word) {
  return __builtin_bit_cast(V, word);
}

//! The bits as a signed integer: ordered as the numbers are if those are positive, and negative otherwise.
template <class V>
LOSSFOLD_HD scalar::bits_t<V> signed_bits(V x) {
  return __builtin_bit_cast(scalar::bits_t<V>, x);
}

LOSSFOLD_HD float abs(float x) { return __builtin_fabsf(x); }
LOSSFOLD_HD double abs(double x) { return __builtin_fabs(x); }
LOSSFOLD_HD float rint(float x) { return __builtin_rintf(x); }
LOSSFOLD_HD double rint(double x) { return __builtin_rint(x); }

//! `x`, negated if the sign bit of `sign` is set.
template <class V>
LOSSFOLD_HD V times_sign(V x, V sign) {
  return from_word<V>(to_word(x) ^ (to_word(sign) & sign_bit<V>));
}

//! `x` cut to its first `Count` significant bits.
template <int Count, class V>
LOSSFOLD_HD V leading_bits(V x) {
  return from_word<V>(to_word(x) & ~word_t<V>{0} << (fraction_bits<V> + 1 - Count));
}

//! `x * 2^exponent`, where both `x` and the result are normal numbers. Only the low bits of `exponent` count.
template <class V>
LOSSFOLD_HD V scaled(V x, word_t<V> exponent) {
  return from_word<V>(to_word(x) + (exponent << fraction_bits<V>));
}

//! Logical or, without the branches of `||`.
template <class... Bools>
LOSSFOLD_HD bool any_of(Bools... conditions) {
  return (... | conditions);
}

//! `result`, or NaN if `x` is NaN. Without -ffast-math, the arithmetic has propagated NaN already.
template <class V>
LOSSFOLD_HD V keeping_nan([[maybe_unused]] V x, V result) {
  if constexpr (scalar::assumes_finite) {
    return choose(is_nan(x), x, result);
  } else {
    return result;
  }
}

}  // namespace lossfold::detail::branch_free
#endif
