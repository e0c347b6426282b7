//! Exponentials for the host, without branches. The argument is reduced by a multiple of `log(2)`, a
//! polynomial gives the exponential of the rest, and the multiple is added to its exponent bits.
#pragma once

#include <lossfold/detail/math/branch_free/bits.hpp>
#include <lossfold/detail/math/branch_free/coefficients.hpp>
#include <lossfold/detail/math/horner.hpp>

#if defined(LOSSFOLD_VECTOR_MATH)
namespace lossfold::detail::branch_free {

//! `log(2)` as a sum (Cody and Waite). The head has few bits, so its product with any exponent is exact.
template <class V>
inline constexpr V ln_2_head = is_float<V> ? 0x1.62e4p-1F : 0x1.62e42fefa38p-1;
template <class V>
inline constexpr V ln_2_tail = is_float<V> ? 1.4286068203094172e-6F : 5.4979230187083712e-14;

//! The least and the greatest number whose exponential is normal.
template <class V>
inline constexpr V least_exponent = is_float<V> ? -0x1.5d589ep6F : -0x1.6232bdd7abcd2p9;
template <class V>
inline constexpr V greatest_exponent = is_float<V> ? 0x1.62e42ep6F : 0x1.62e42fefa39efp9;

//! An exponential as `2^twos * (1 + excess)`, where the second factor is within `sqrt(2)` of one.
template <class V>
struct split_exponential {
  word_t<V> twos;  //!< Only the low bits count.
  V excess;
};

//! Splits `exp(head + tail)`, where the tail is small.
template <class V>
LOSSFOLD_HD split_exponential<V> split_exp(V head, V tail = -V{}) {
  const word_t<V> twos = to_word((head + tail) * V(1 / ln_2) + shifter<V>);
  const auto n = static_cast<V>(static_cast<stl::int32_t>(twos - to_word(shifter<V>)));
  const V rest = head - n * ln_2_head<V> - n * ln_2_tail<V> + tail;
  return {twos, rest * horner(coefficients::expm1_over_x<V>(), rest)};
}

//! Assembles `exp(x)` from its `parts`, for any `x`. Underflow is gradual if `Gradual`, and otherwise gives
//! zero. No multiplication underflows, since that takes a CPU a hundred cycles.
template <bool Gradual, class V>
LOSSFOLD_HD V join(split_exponential<V> parts, V x) {
  constexpr V vanishing = is_float<V> ? -104.5F : -745.5;
  V result = scaled(1 + parts.excess, parts.twos);
  if constexpr (Gradual) {
    // In units of the smallest normal number, plus one, a subnormal number is the fraction's bits.
    const V units = scaled(result, 1 - stl::numeric_limits<V>::min_exponent);
    result = choose(x < least_exponent<V>, from_word<V>(to_word(units + 1) - to_word(V(1))), result);
  }
  result = choose(x < (Gradual ? vanishing : least_exponent<V>), V(0), result);
  return keeping_nan(x, choose(x <= greatest_exponent<V>, result, x + infinity<V>()));
}

//! `exp(head + tail)`, where the tail is small.
template <class V>
LOSSFOLD_HD V exp(V head, V tail = -V{}) {
  return join<true>(split_exp(head, tail), head + tail);
}

//! `exp(x)`, with a subnormal result flushed to zero.
template <class V>
LOSSFOLD_HD V exp_or_zero(V x) {
  return join<false>(split_exp(x), x);
}

//! `2^x`, with a subnormal result flushed to zero.
template <class V>
LOSSFOLD_HD V exp2_or_zero(V x) {
  constexpr int end = stl::numeric_limits<V>::max_exponent;
  const V n = rint(x);
  const V rest = (x - n) * V(ln_2);
  const V near_one = 1 + rest * horner(coefficients::expm1_over_x<V>(), rest);
  const V result = choose(x < 2 - end, V(0), scaled(near_one, to_word(n + shifter<V>)));
  return keeping_nan(x, choose(x < end, result, x + infinity<V>()));
}

template <class V>
LOSSFOLD_HD V expm1(V x) {
  split_exponential<V> parts = split_exp(x);
  const V half_power = scaled(V(0.5), parts.twos);  // The whole power may overflow before the result.
  const V far = 2 * (half_power * parts.excess + (half_power - V(0.5)));
  const V result = choose(x < -40, V(-1), choose(abs(x) < V(0.34), parts.excess, far));
  return keeping_nan(x, choose(x <= greatest_exponent<V>, result, x + infinity<V>()));
}

template <class V>
LOSSFOLD_HD V tanh(V x) {
  const V growth = expm1(2 * abs(x));
  return keeping_nan(x, times_sign(choose(abs(x) > 20, V(1), growth / (growth + 2)), x));
}

}  // namespace lossfold::detail::branch_free
#endif
