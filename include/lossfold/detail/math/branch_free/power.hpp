//! Powers and square roots for the host, without branches.
#pragma once

#include <lossfold/detail/math/branch_free/exponential.hpp>
#include <lossfold/detail/math/branch_free/logarithm.hpp>

#if defined(LOSSFOLD_VECTOR_MATH)
namespace lossfold::detail::branch_free {

#if defined(__clang__) || defined(__NO_MATH_ERRNO__)

// Clang sees that the root of a magnitude cannot set errno, and emits the bare instruction.
LOSSFOLD_HD float root_of_magnitude(float x) { return __builtin_sqrtf(abs(x)); }
LOSSFOLD_HD double root_of_magnitude(double x) { return __builtin_sqrt(abs(x)); }

#else

//! Newton's iteration for `1 / sqrt(x)`.
template <int Steps, class V>
LOSSFOLD_HD V refined_inverse_root(V x, V estimate) {
  if constexpr (Steps == 0) {
    return estimate;
  } else {
    return refined_inverse_root<Steps - 1>(x, estimate * (V(1.5) - x / 2 * estimate * estimate));
  }
}

//! `sqrt(|x|)` for a finite `x`. GCC would follow the square root instruction with a branch that sets errno.
template <class V>
LOSSFOLD_HD V root_of_magnitude(V x) {
  // The magnitude is 4^fours times a number in [1, 4).
  const V normal = normalized(abs(x));
  const word_t<V> exponent = (to_word(normal) + to_word(V(1))) >> (fraction_bits<V> + 1);  // Of the root.
  const word_t<V> fours = exponent - (to_word(V(1)) >> fraction_bits<V>);
  const V square = scaled(normal, -2 * fours);
  const V estimate = horner(values{V(1.3143), V(-0.3917), V(0.0476)}, square);  // Within 3%.
  const V rough = square * refined_inverse_root<is_float<V> ? 3 : 4>(square, estimate);
  const V head = leading_bits<(fraction_bits<V> + 1) / 2>(rough);
  const V root = head + (square - head * head) / (head + rough);
  return choose(x == 0, V(0), scaled(root, fours) * choose(is_below_normal(abs(x)), V(0x1p-32), V(1)));
}

#endif

template <class V>
LOSSFOLD_HD V sqrt(V x) {
  // -ffast-math computes a root from an estimate of its reciprocal, which can turn NaN into zero and infinity
  // into NaN. So those arguments bypass it.
  return choose(x < 0, nan<V>(), choose(is_finite(x), times_sign(root_of_magnitude(x), x), x));
}

//! A number as a head of 26 bits and a tiny tail.
struct head_and_tail {
  double head;
  double tail;
};

//! `log(x)` to 63 bits, for a positive and finite `x`: `pow` magnifies its error by the exponent. It sums the
//! series of `2 atanh(s)`, whose first two terms are exact for the leading bits of `s`.
LOSSFOLD_HD head_and_tail long_log(double x) {
  split_number<double> parts = split(x);
  const double t = parts.excess;
  const double t_head = leading_bits<26>(t);
  const double inverse = 1 / (2 + t);
  const double s_head = leading_bits<17>(t * inverse);
  const double s_tail = (t - 2 * s_head - s_head * t_head - s_head * (t - t_head)) * inverse;
  const double s = s_head + s_tail;
  const double square = s * s;

  const double cube = s_head * s_head * s_head;
  const double cubic_term = leading_bits<26>(cube * (2.0 / 3));
  const double cubic_error = cube - 1.5 * cubic_term + s_tail * (square + s_head * (s + s_head));
  const double rest = 2 * s_tail + cubic_error * (2.0 / 3) + parts.twos * ln_2_tail<double> +
                      s * square * square * horner(coefficients::atanh_tail<double>(), square);

  const double whole = parts.twos * ln_2_head<double>;
  const double head = leading_bits<26>(whole + 2 * s_head + cubic_term + rest);
  return {head, whole - head + 2 * s_head + cubic_term + rest};
}

//! `x^y` for a positive and finite `x`, and a finite `y`.
LOSSFOLD_HD double positive_power(double x, double y) {
  head_and_tail logarithm = long_log(x);
  const double y_head = leading_bits<26>(y);
  const double power = exp(y_head * logarithm.head, (y - y_head) * logarithm.head + y * logarithm.tail);
  return choose(is_nan(power), infinity<double>(), power);  // The tail can carry it just past the range.
}

LOSSFOLD_HD float positive_power(float x, float y) {
  split_number<double> parts = split_normal(static_cast<double>(x));
  return static_cast<float>(exp(y * (parts.twos * ln_2 + log1p_of_excess(parts.excess))));
}

template <class V>
LOSSFOLD_HD V pow(V x, V y) {
  constexpr auto huge = V(0x1p80);  // Even, and as good as infinite for every base.
  const V bounded = choose(magnitude_bits(y) > magnitude_bits(huge), times_sign(huge, y), y);
  const V limit = choose((x == 0) == (y < 0), infinity<V>(), V(0));
  const bool at_limit = (x == 0) | !is_finite(x);
  const V size = choose(at_limit, limit, positive_power(abs(x), bounded));

  const bool is_whole = rint(bounded) == bounded;
  const bool is_odd = is_whole & (rint(bounded / 2) != bounded / 2);
  const bool undefined = any_of(!at_limit & (x < 0) & !is_whole, is_nan(x), is_nan(y));
  const V power = choose(undefined, nan<V>(), choose(is_odd, times_sign(size, x), size));
  return choose(any_of(magnitude_bits(y) == 0, to_word(x) == to_word(V(1))), V(1), power);
}

}  // namespace lossfold::detail::branch_free
#endif
