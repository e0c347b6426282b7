//! The functions of <cmath> on floats and doubles. A GPU uses CUDA's math library. The host uses the versions
//! in branch_free/, which vectorize, or the C library if LOSSFOLD_NO_VECTOR_MATH is defined.
#pragma once

#if !defined(__CUDACC_RTC__)
#include <cmath>
#endif

#include <lossfold/detail/autodiff/choose.hpp>
#include <lossfold/detail/math/special_values.hpp>

#if defined(LOSSFOLD_VECTOR_MATH)
#include <lossfold/detail/math/branch_free/exponential.hpp>
#include <lossfold/detail/math/branch_free/logarithm.hpp>
#include <lossfold/detail/math/branch_free/power.hpp>
#include <lossfold/detail/math/branch_free/rounding.hpp>
#include <lossfold/detail/math/branch_free/special_functions.hpp>
#include <lossfold/detail/math/branch_free/trigonometric.hpp>
#define LOSSFOLD_FLOAT_FUNCTION(name) branch_free::name
#define LOSSFOLD_DOUBLE_FUNCTION(name) branch_free::name
#else
#define LOSSFOLD_FLOAT_FUNCTION(name) ::name##f
#define LOSSFOLD_DOUBLE_FUNCTION(name) ::name
#endif

#define LOSSFOLD_UNARY_FUNCTION(name)                                          \
  LOSSFOLD_HD float name(float x) { return LOSSFOLD_FLOAT_FUNCTION(name)(x); } \
  LOSSFOLD_HD double name(double x) { return LOSSFOLD_DOUBLE_FUNCTION(name)(x); }
#define LOSSFOLD_BINARY_FUNCTION(name)                                                     \
  LOSSFOLD_HD float name(float a, float b) { return LOSSFOLD_FLOAT_FUNCTION(name)(a, b); } \
  LOSSFOLD_HD double name(double a, double b) { return LOSSFOLD_DOUBLE_FUNCTION(name)(a, b); }

namespace lossfold::detail::scalar {

LOSSFOLD_UNARY_FUNCTION(atan)
LOSSFOLD_UNARY_FUNCTION(ceil)
LOSSFOLD_UNARY_FUNCTION(cos)
LOSSFOLD_UNARY_FUNCTION(erf)
LOSSFOLD_UNARY_FUNCTION(erfc)
LOSSFOLD_UNARY_FUNCTION(exp)
LOSSFOLD_UNARY_FUNCTION(expm1)
LOSSFOLD_UNARY_FUNCTION(floor)
LOSSFOLD_UNARY_FUNCTION(log)
LOSSFOLD_UNARY_FUNCTION(log1p)
LOSSFOLD_UNARY_FUNCTION(log2)
LOSSFOLD_UNARY_FUNCTION(round)
LOSSFOLD_UNARY_FUNCTION(sin)
LOSSFOLD_UNARY_FUNCTION(tanh)
LOSSFOLD_UNARY_FUNCTION(trunc)
LOSSFOLD_BINARY_FUNCTION(atan2)
LOSSFOLD_BINARY_FUNCTION(pow)

#if defined(LOSSFOLD_VECTOR_MATH)

LOSSFOLD_UNARY_FUNCTION(exp_or_zero)
LOSSFOLD_UNARY_FUNCTION(exp2_or_zero)
LOSSFOLD_UNARY_FUNCTION(lgamma)
LOSSFOLD_UNARY_FUNCTION(log2_of_normal)
LOSSFOLD_UNARY_FUNCTION(sin_pi_over_pi)
LOSSFOLD_UNARY_FUNCTION(sqrt)
LOSSFOLD_UNARY_FUNCTION(tan_pi)

#else

// POSIX's lgamma writes the global signgam, which is a data race between threads.
#if defined(__CUDA_ARCH__) || defined(_WIN32)
LOSSFOLD_UNARY_FUNCTION(lgamma)
#else
LOSSFOLD_HD float lgamma(float x) {
  int sign = 0;
  return ::lgammaf_r(x, &sign);
}
LOSSFOLD_HD double lgamma(double x) {
  int sign = 0;
  return ::lgamma_r(x, &sign);
}
#endif

// These may flush a subnormal result or argument to zero. The branch-free versions do, which saves work and
// keeps such numbers out of the arithmetic that follows, where a CPU is a hundred times slower on them.
LOSSFOLD_HD float exp_or_zero(float x) { return exp(x); }
LOSSFOLD_HD double exp_or_zero(double x) { return exp(x); }
LOSSFOLD_HD float exp2_or_zero(float x) { return ::exp2f(x); }
LOSSFOLD_HD double exp2_or_zero(double x) { return ::exp2(x); }
LOSSFOLD_HD float log2_of_normal(float x) { return log2(x); }
LOSSFOLD_HD double log2_of_normal(double x) { return log2(x); }

LOSSFOLD_HD float sqrt(float x) {
  const float root = ::sqrtf(x);
  // Fast math refines an estimate of 1 / root, which can turn NaN into zero and infinity into NaN.
  return assumes_finite && !is_finite(x) ? x + ::fabsf(x) : root;
}
LOSSFOLD_HD double sqrt(double x) { return ::sqrt(x); }

//! `sin(pi * x) / pi` for `|x| <= 1/2`.
#if defined(__CUDA_ARCH__)
LOSSFOLD_HD float sin_pi_over_pi(float x) { return ::sinpif(x) * static_cast<float>(1 / pi); }
LOSSFOLD_HD double sin_pi_over_pi(double x) { return ::sinpi(x) * (1 / pi); }
#else
LOSSFOLD_HD double sin_pi_over_pi(double x) { return ::sin(pi * x) / pi; }
LOSSFOLD_HD float sin_pi_over_pi(float x) { return static_cast<float>(sin_pi_over_pi(double{x})); }
#endif

//! `tan(pi * x)` for `|x| <= 1/2`.
LOSSFOLD_HD float tan_pi(float x) { return ::tanf(static_cast<float>(pi) * x); }
LOSSFOLD_HD double tan_pi(double x) { return ::tan(pi * x); }

#endif

}  // namespace lossfold::detail::scalar

#undef LOSSFOLD_BINARY_FUNCTION
#undef LOSSFOLD_UNARY_FUNCTION
#undef LOSSFOLD_DOUBLE_FUNCTION
#undef LOSSFOLD_FLOAT_FUNCTION
