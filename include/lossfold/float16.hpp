//! 16-bit floating-point storage that needs no CUDA header. Arithmetic is done in float.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

namespace lossfold {
namespace detail {

LOSSFOLD_HD unsigned leading_bits(float x) { return same_bits<unsigned>(x); }

//! The upper half, whose last bit also says whether any below it is set: all that rounding needs to know.
LOSSFOLD_HD unsigned leading_bits(double x) {
  const auto bits = same_bits<stl::uint64_t>(x);
  return static_cast<unsigned>(bits >> 32U) | (static_cast<unsigned>(bits) != 0 ? 1U : 0U);
}

LOSSFOLD_HD constexpr unsigned smaller_word(unsigned a, unsigned b) { return a < b ? a : b; }

//! The bits of `x` rounded, ties to even, to a 16-bit format with this many fraction bits. It uses integers
//! alone and no branch, so it vectorises, and neither fast math nor the floating-point mode changes it.
template <int FractionBits, class Real>
LOSSFOLD_HD stl::uint16_t round_to_16_bits(Real x) {
  constexpr unsigned wide_fraction_bits = stl::is_same_v<Real, float> ? 23 : 20;
  constexpr unsigned wide_infinity = 0x7FFFFFFFU >> wide_fraction_bits << wide_fraction_bits;
  constexpr unsigned infinity = 0x7FFFU >> FractionBits << FractionBits;
  constexpr unsigned nan = 0x7FFFU;  // The one that a GPU's conversions give.
  // The exponent field that the least normal result has as a `Real`.
  constexpr unsigned least_normal = (1U << (30 - wide_fraction_bits)) - (1U << (14 - FractionBits)) + 1;

  const unsigned bits = leading_bits(x);
  const unsigned magnitude = bits & 0x7FFFFFFFU;
  const unsigned field = magnitude >> wide_fraction_bits;
  const unsigned exponent = smaller_word(field == 0 ? 1 : field, least_normal);

  // This gives a normal result its new bias, and a subnormal one its leading bit and a longer shift.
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
  const unsigned is_subnormal = magnitude < 0x0400U ? ~0U : 0U;  // GCC would branch around the product.
  return same_bits<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) | (bits & 0x8000U) << 16U);
}

template <int FractionBits>
class stored_float {
 public:
  stored_float() = default;

  //! Rounds once, to nearest with ties to even. What is too large becomes an infinity.
  LOSSFOLD_HD explicit stored_float(float x) : bits_(round_to_16_bits<FractionBits>(x)) {}
  LOSSFOLD_HD explicit stored_float(double x) : bits_(round_to_16_bits<FractionBits>(x)) {}
  LOSSFOLD_HD explicit stored_float(int x) : stored_float(static_cast<double>(x)) {}

  //! Exact.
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
