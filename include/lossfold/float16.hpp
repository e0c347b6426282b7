//! 16-bit floating-point types that need no CUDA header. Arithmetic on them is done in float.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

namespace lossfold {
namespace detail {

LOSSFOLD_HD unsigned leading_bits(float x) { return same_bits<unsigned>(x); }

//! The upper 32 bits, with the lowest set if any of the other 32 is. Rounding needs only that sticky bit.
LOSSFOLD_HD unsigned leading_bits(double x) {
  const auto bits = same_bits<stl::uint64_t>(x);
  return static_cast<unsigned>(bits >> 32U) | (static_cast<unsigned>(bits) != 0 ? 1U : 0U);
}

LOSSFOLD_HD constexpr unsigned smaller_word(unsigned a, unsigned b) { return a < b ? a : b; }

//! The bits of `x`, rounded to nearest even in a 16-bit format with `FractionBits`. It is branch-free integer
//! code, so it vectorizes, and neither fast math nor the rounding mode affects it.
template <int FractionBits, class Real>
LOSSFOLD_HD stl::uint16_t round_to_16_bits(Real x) {
  constexpr unsigned wide_fraction_bits = stl::is_same_v<Real, float> ? 23 : 20;
  constexpr unsigned wide_infinity = 0x7FFFFFFFU >> wide_fraction_bits << wide_fraction_bits;
  constexpr unsigned infinity = 0x7FFFU >> FractionBits << FractionBits;
  constexpr unsigned nan = 0x7FFFU;  // The NaN that a GPU's conversions give.
  // The exponent field, in `Real`, of the 16-bit format's smallest normal number.
  constexpr unsigned least_normal = (1U << (30 - wide_fraction_bits)) - (1U << (14 - FractionBits)) + 1;

  const unsigned bits = leading_bits(x);
  const unsigned magnitude = bits & 0x7FFFFFFFU;
  const unsigned field = magnitude >> wide_fraction_bits;
  const unsigned exponent = smaller_word(field == 0 ? 1 : field, least_normal);

  // This rebiases a normal result. A subnormal result keeps its leading bit, and is shifted further.
  const unsigned unrounded = magnitude - ((exponent - 1) << wide_fraction_bits);
  const unsigned dropped =
      smaller_word(wide_fraction_bits - FractionBits + least_normal - exponent, wide_fraction_bits + 2);
  const unsigned odd = unrounded >> dropped & 1U;
  const unsigned rounded = smaller_word((unrounded + (1U << (dropped - 1)) - 1 + odd) >> dropped, infinity);
  return static_cast<stl::uint16_t>(magnitude > wide_infinity ? nan : (bits >> 16U & 0x8000U) | rounded);
}

LOSSFOLD_HD float widen_binary16(unsigned bits) {
  const unsigned magnitude = bits & 0x7FFFU;
  // The exponent's bias grows by 112, and by as much again for infinities and NaN.
  const unsigned normal = (magnitude << 13U) + (magnitude >= 0x7C00U ? 224U << 23U : 112U << 23U);
  const auto subnormal = same_bits<unsigned>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  // A mask, since with `?:` GCC would branch around the product.
  const unsigned is_subnormal = magnitude < 0x0400U ? ~0U : 0U;
  return same_bits<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) | (bits & 0x8000U) << 16U);
}

template <int FractionBits>
class stored_float {
 public:
  stored_float() = default;

  //! These round once, to nearest with ties to even. A number that is too large becomes an infinity.
  LOSSFOLD_HD explicit stored_float(float x) : bits_(round_to_16_bits<FractionBits>(x)) {}
  LOSSFOLD_HD explicit stored_float(double x) : bits_(round_to_16_bits<FractionBits>(x)) {}
  LOSSFOLD_HD explicit stored_float(int x) : stored_float(static_cast<double>(x)) {}

  //! The conversion to float is exact.
  LOSSFOLD_HD operator float() const {
    return FractionBits == 10 ? widen_binary16(bits_) : same_bits<float>(unsigned{bits_} << 16U);
  }

  static LOSSFOLD_HD stored_float from_bits(stl::uint16_t bits) { return same_bits<stored_float>(bits); }
  [[nodiscard]] LOSSFOLD_HD stl::uint16_t bits() const { return bits_; }

 private:
  stl::uint16_t bits_;
};

}  // namespace detail

//! IEEE 754's binary16, with the bits of `__half` and of NumPy's float16.
using float16 = detail::stored_float<10>;

//! The upper half of a float, with the bits of `__nv_bfloat16`.
using bfloat16 = detail::stored_float<7>;

}  // namespace lossfold

LOSSFOLD_END_HEADER
