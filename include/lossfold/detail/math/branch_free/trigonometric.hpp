//! Trigonometric functions for the host, without branches. The Payne-Hanek method reduces an argument of any
//! size to within `pi / 4`, where polynomials take over.
#pragma once

#include <lossfold/detail/math/branch_free/bits.hpp>
#include <lossfold/detail/math/branch_free/coefficients.hpp>
#include <lossfold/detail/math/horner.hpp>

#if defined(LOSSFOLD_VECTOR_MATH)
namespace lossfold::detail::branch_free {

//! An angle in units of `pi / 2`: a whole number, correct modulo 4, and a rest of at most 1/2.
struct right_angles {
  double whole = 0;
  double rest = 0;
};

//! Long multiplication of `pieces` by the digits of `2 / pi`, from `Column` on. Pieces and digits have 24
//! bits, so a column's sum is exact. Only the first `Carrying` columns can add to the whole number.
template <int Carrying, int Column = 0, int Pieces>
LOSSFOLD_HD right_angles add_columns(right_angles sum, const values<double, Pieces>& pieces,
                                     stl::int64_t first_digit) {
  constexpr int columns = 8;
  using coefficients::two_over_pi;
  double column = pieces[0] * two_over_pi[first_digit + Column];
  if constexpr (Pieces > 1 && Column > 0) column += pieces[1] * two_over_pi[first_digit + Column - 1];
  if constexpr (Pieces > 2 && Column > 1) column += pieces[2] * two_over_pi[first_digit + Column - 2];
  sum.rest += column;
  if constexpr (Column < Carrying) {
    const double whole = rint(sum.rest);
    sum = {sum.whole + (whole - 4 * rint(whole / 4)), sum.rest - whole};
  }
  if constexpr (Column + 1 < columns) {
    return add_columns<Carrying, Column + 1>(sum, pieces * 0x1p-24, first_digit);
  } else {
    return sum;
  }
}

LOSSFOLD_HD right_angles to_right_angles(float x) { return add_columns<6>({}, values{x * 0x1p-24}, 0); }

LOSSFOLD_HD right_angles to_right_angles(double x) {
  // Skips the digits whose products with x are whole turns.
  const auto exponent = static_cast<stl::int32_t>(magnitude_bits(x) >> fraction_bits<double>) - 1023;
  const stl::int32_t spare_bits = exponent > 54 ? exponent - 54 : 0;
  const stl::int32_t skipped = spare_bits * 2731 >> 16;  // Divided by 24.
  const double near = scaled(x, -static_cast<word_t<double>>(skipped) * 24);
  const double first = leading_bits<24>(near);
  const double both = leading_bits<48>(near);
  return add_columns<4>({}, values{first * 0x1p-24, both - first, (near - both) * 0x1p24}, skipped);
}

//! `sin(x + shift * pi / 2)`.
template <class V>
LOSSFOLD_HD V shifted_sine(V x, word_t<V> shift) {
  const bool is_small = abs(x) < V(pi / 4);
  right_angles angle = to_right_angles(choose(is_small | !is_finite(x), V(0), x));
  const V rest = choose(is_small, x, static_cast<V>(angle.rest * (pi / 2)));
  const V sine = rest * horner(coefficients::sin_over_x<V>(), rest * rest);
  const V cosine = horner(coefficients::cos<V>(), rest * rest);
  const word_t<V> quadrant = to_word(static_cast<V>(angle.whole) + shifter<V>) + shift;
  const word_t<V> is_odd = -(quadrant & 1);  // As a mask: GCC would not vectorize the test of one bit.
  const V size = from_word<V>((to_word(cosine) & is_odd) | (to_word(sine) & ~is_odd));
  return choose(is_finite(x), times_sign(size, from_word<V>(quadrant << (8 * sizeof(V) - 2))), nan<V>());
}

template <class V>
LOSSFOLD_HD V sin(V x) {
  return shifted_sine(x, 0);
}

template <class V>
LOSSFOLD_HD V cos(V x) {
  return shifted_sine(x, 1);
}

//! `sin(pi * x) / pi` for `|x| <= 1/2`.
template <class V>
LOSSFOLD_HD V sin_pi_over_pi(V x) {
  return x * horner(coefficients::sinc<V>(), x * x);
}

//! `tan(pi * x)` for `|x| <= 1/2`.
template <class V>
LOSSFOLD_HD V tan_pi(V x) {
  return sin_pi_over_pi(x) / sin_pi_over_pi(V(0.5) - abs(x));
}

template <class V>
LOSSFOLD_HD V atan2(V y, V x) {
  const bool is_steep = magnitude_bits(y) > magnitude_bits(x);
  const V quotient = choose(is_steep, abs(x), abs(y)) / choose(is_steep, abs(y), abs(x));
  // Neither two zeros nor two infinities have a quotient, and fast math may not find one for either.
  const bool is_flat = any_of(magnitude_bits(y) == 0, magnitude_bits(x) == 0, is_finite(x) != is_finite(y));
  const V slope = choose(is_flat, V(0), choose(magnitude_bits(y) == magnitude_bits(x), V(1), quotient));
  const V octant = slope * horner(coefficients::atan_over_x<V>(), slope * slope);
  const V quadrant = choose(is_steep, V(pi / 2) - octant, octant);
  const V angle = times_sign(choose(signed_bits(x) < 0, V(pi) - quadrant, quadrant), y);
  return choose(any_of(is_nan(x), is_nan(y)), nan<V>(), angle);
}

template <class V>
LOSSFOLD_HD V atan(V x) {
  return atan2(x, V(1));
}

}  // namespace lossfold::detail::branch_free
#endif
