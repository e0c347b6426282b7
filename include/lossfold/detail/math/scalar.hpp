//! The math library and the GPU's special function unit, on plain numbers. All else is built on these.
#pragma once

#if !defined(__CUDACC_RTC__)
#include <cmath>
#endif

#include <lossfold/config.hpp>
#include <lossfold/detail/autodiff/choose.hpp>
#include <lossfold/detail/math/library.hpp>
#include <lossfold/detail/math/special_values.hpp>

namespace lossfold::detail::scalar {

template <class V>
inline constexpr V largest = stl::numeric_limits<V>::max();
template <class V>
inline constexpr V smallest_normal = stl::numeric_limits<V>::min();

LOSSFOLD_HD float abs(float x) { return ::fabsf(x); }
LOSSFOLD_HD double abs(double x) { return ::fabs(x); }
LOSSFOLD_HD float rint(float x) { return ::rintf(x); }
LOSSFOLD_HD double rint(double x) { return ::rint(x); }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
LOSSFOLD_DEVICE float min_or_nan(float x, float y) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(x), "f"(y));
  return result;
}
#endif

//! Guards work that changes nothing unless `needed`. A GPU skips it; on the host a branch would keep the loop
//! from being vectorised.
LOSSFOLD_HD bool worth_computing([[maybe_unused]] bool needed) {
#if defined(__CUDA_ARCH__)
  return __builtin_expect(needed, false);
#else
  return true;
#endif
}

// The functions below are approximate for float on the GPU, and accurate elsewhere.

//! `1 / x` within one unit in the last place. A subnormal argument or result counts as zero.
LOSSFOLD_HD float fast_reciprocal(float x) {
#if defined(__CUDA_ARCH__)
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
#else
  return 1 / x;
#endif
}
LOSSFOLD_HD double fast_reciprocal(double x) { return 1 / x; }

//! `x / y` within two units in the last place, over the whole range and without a branch.
LOSSFOLD_HD float fast_quotient(float x, float y) {
#if defined(__CUDA_ARCH__)
  float result;
  asm("div.full.f32 %0, %1, %2;" : "=f"(result) : "f"(x), "f"(y));
  return result;
#else
  return x / y;
#endif
}
LOSSFOLD_HD double fast_quotient(double x, double y) { return x / y; }

//! `2^x` within two units in the last place. A subnormal result counts as zero.
LOSSFOLD_HD float fast_exp2(float x) {
#if defined(__CUDA_ARCH__)
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
#else
  return exp2_or_zero(x);
#endif
}

//! `log2(x)` within 2^-22: absolute on [1/2, 2], else relative.
LOSSFOLD_HD float fast_log2(float x) {
#if defined(__CUDA_ARCH__)
  float result;
  asm("lg2.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
#else
  return log2(x);
#endif
}
LOSSFOLD_HD double fast_log2(double x) { return log2(x); }

//! `fast_log2` in one instruction instead of four. A subnormal argument counts as zero.
LOSSFOLD_HD float fast_log2_of_normal(float x) {
#if defined(__CUDA_ARCH__)
  float result;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
#else
  return log2_of_normal(x);
#endif
}
LOSSFOLD_HD double fast_log2_of_normal(double x) { return log2(x); }

//! `exp(x) - y`, rounded once. Out of line: a kernel inlines its functor many times and seldom comes here.
LOSSFOLD_COLD float exp_minus(float x, float y) {
  return static_cast<float>(exp(static_cast<double>(x)) - static_cast<double>(y));
}

}  // namespace lossfold::detail::scalar
