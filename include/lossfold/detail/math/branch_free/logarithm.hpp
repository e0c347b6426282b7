//! Logarithms for the host, without branches. The exponent bits give a multiple of `log(2)`, and a polynomial
//! gives the logarithm of the significand.
#pragma once

#include <lossfold/detail/math/branch_free/bits.hpp>
#include <lossfold/detail/math/branch_free/coefficients.hpp>
#include <lossfold/detail/math/horner.hpp>

#if defined(LOSSFOLD_VECTOR_MATH)
namespace lossfold::detail::branch_free {

//! A positive number as `2^twos * (1 + excess)`, where the second factor is within `sqrt(2)` of one.
template <class V>
struct split_number {
  V twos;
  V excess;
};

template <class V>
inline constexpr auto root_of_half = static_cast<V>(0.70710678118654752);

template <class V>
LOSSFOLD_HD split_number<V> split_normal(V x) {
  constexpr int low_bits = 8 * sizeof(V) - 32;  // AVX2 converts only 32-bit integers.
  const word_t<V> offset = to_word(x) - to_word(root_of_half<V>);
  const stl::int32_t twos = static_cast<stl::int32_t>(offset >> low_bits) >> (fraction_bits<V> - low_bits);
  const word_t<V> fraction = offset & ((word_t<V>{1} << fraction_bits<V>)-1);
  return {static_cast<V>(twos), from_word<V>(fraction + to_word(root_of_half<V>)) - 1};
}

template <class V>
LOSSFOLD_HD bool is_below_normal(V x) {
  return signed_bits(x) < signed_bits(stl::numeric_limits<V>::min());
}

//! `x`, or `x * 2^64` if it is subnormal.
template <class V>
LOSSFOLD_HD V normalized(V x) {
  return x * choose(is_below_normal(x), V(0x1p64), V(1));
}

template <class V>
LOSSFOLD_HD split_number<V> split(V x) {
  split_number<V> parts = split_normal(normalized(x));
  return {parts.twos - choose(is_below_normal(x), V(64), V(0)), parts.excess};
}

//! `log(1 + t)` for the excess of a `split_number`.
LOSSFOLD_HD float log1p_of_excess(float t) {
  return t - t * (t * horner(coefficients::log1p_deficit<float>(), t));
}

//! In double it is `2 atanh(t / (2 + t))`, whose series needs a third as many terms.
LOSSFOLD_HD double log1p_of_excess(double t) {
  const double s = t / (2 + t);
  const double square = s * s;
  return t - s * (t - square * (2.0 / 3 + square * horner(coefficients::atanh_tail<double>(), square)));
}

//! `logarithm` if `x` is a positive normal number. Otherwise minus infinity, infinity or NaN, as `log(x)` is.
template <class V>
LOSSFOLD_HD V logarithm_or_limit(V x, V logarithm) {
  const V low = choose(is_below_normal(abs(x)), -infinity<V>(), nan<V>());
  return choose(is_below_normal(x), low, choose(signed_bits(x) < scalar::infinity_bits<V>, logarithm, x));
}

template <class V>
LOSSFOLD_HD V log(V x) {
  split_number<V> parts = split(x);
  return logarithm_or_limit(normalized(x), parts.twos * V(ln_2) + log1p_of_excess(parts.excess));
}

template <class V>
LOSSFOLD_HD V log2(V x) {
  split_number<V> parts = split(x);
  return logarithm_or_limit(normalized(x), parts.twos + log1p_of_excess(parts.excess) * V(1 / ln_2));
}

//! `log2(x)`, with a subnormal argument flushed to zero.
template <class V>
LOSSFOLD_HD V log2_of_normal(V x) {
  split_number<V> parts = split_normal(x);
  return logarithm_or_limit(x, parts.twos + log1p_of_excess(parts.excess) * V(1 / ln_2));
}

template <class V>
LOSSFOLD_HD V log1p(V x) {
  const V sum = 1 + x;
  split_number<V> parts = split_normal(sum);
  // The sum has lost the last digits of a small x, so the excess is found again from x itself.
  const V shrink = scaled(V(1), -((to_word(sum) - to_word(root_of_half<V>)) >> fraction_bits<V>));
  const V unrounded = choose(parts.twos == 0, x, x * shrink + (shrink - 1));
  const V excess = choose(x > V(0x1p60), parts.excess, unrounded);
  const V size = abs(parts.twos * V(ln_2) + log1p_of_excess(excess));
  return logarithm_or_limit(sum, times_sign(size, x));
}

}  // namespace lossfold::detail::branch_free
#endif
