//! The host's transcendental functions, declared so that the compiler can vectorise loops that call them.
//!
//! glibc's libmvec has SIMD versions of them, but <math.h> reveals those only under -ffast-math. The
//! declarations here name the same symbols and promise only that nobody reads errno. libm links libmvec in.
//! Without glibc, or with LOSSFOLD_NO_VECTOR_MATH defined, they are the C library's scalar functions.
#pragma once

#if !defined(__CUDACC_RTC__)
#include <cmath>
#endif

#include <lossfold/config.hpp>
#include <lossfold/math/special_values.hpp>

#if defined(__GLIBC__) && defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__) && \
    !defined(__CUDA_ARCH__) && !defined(LOSSFOLD_NO_VECTOR_MATH)
#if __GLIBC_PREREQ(2, 35)
#define LOSSFOLD_VECTOR_MATH 1
#endif
#endif

#if defined(LOSSFOLD_VECTOR_MATH)
#define LOSSFOLD_LIBRARY_FUNCTION(name)                                                             \
  float name(float) noexcept __asm__(#name "f") __attribute__((const, noplt, simd("notinbranch"))); \
  double name(double) noexcept __asm__(#name) __attribute__((const, noplt, simd("notinbranch")));
#else
#define LOSSFOLD_LIBRARY_FUNCTION(name)                    \
  LOSSFOLD_HD float name(float x) { return ::name##f(x); } \
  LOSSFOLD_HD double name(double x) { return ::name(x); }
#endif

namespace lossfold::detail::scalar {

LOSSFOLD_LIBRARY_FUNCTION(atan)
LOSSFOLD_LIBRARY_FUNCTION(cos)
LOSSFOLD_LIBRARY_FUNCTION(erf)
LOSSFOLD_LIBRARY_FUNCTION(erfc)
LOSSFOLD_LIBRARY_FUNCTION(exp)
LOSSFOLD_LIBRARY_FUNCTION(expm1)
LOSSFOLD_LIBRARY_FUNCTION(log)
LOSSFOLD_LIBRARY_FUNCTION(log1p)
LOSSFOLD_LIBRARY_FUNCTION(log2)
LOSSFOLD_LIBRARY_FUNCTION(sin)
LOSSFOLD_LIBRARY_FUNCTION(tanh)

#if defined(LOSSFOLD_VECTOR_MATH)
float atan2(float, float) noexcept __asm__("atan2f") __attribute__((const, noplt, simd("notinbranch")));
double atan2(double, double) noexcept __asm__("atan2") __attribute__((const, noplt, simd("notinbranch")));
#else
LOSSFOLD_HD float atan2(float y, float x) { return ::atan2f(y, x); }
LOSSFOLD_HD double atan2(double y, double x) { return ::atan2(y, x); }
#endif

// libmvec has no square root, and the built-in one may set errno. The compiler makes SIMD versions of these.
#if defined(LOSSFOLD_VECTOR_MATH) && !defined(__NO_MATH_ERRNO__)
__attribute__((const, noinline, simd("notinbranch"))) inline float sqrt(float x) { return ::sqrtf(x); }
__attribute__((const, noinline, simd("notinbranch"))) inline double sqrt(double x) { return ::sqrt(x); }
#else
LOSSFOLD_HD float sqrt(float x) {
  const float root = ::sqrtf(x);
  // Fast math refines an estimate of 1 / root, which can turn NaN into zero and infinity into NaN.
  return assumes_finite && !is_finite(x) ? x + ::fabsf(x) : root;
}
LOSSFOLD_HD double sqrt(double x) { return ::sqrt(x); }
#endif

}  // namespace lossfold::detail::scalar

#undef LOSSFOLD_LIBRARY_FUNCTION
