//! Math on plain floats and doubles: the math library, and the GPU's special function unit. The
//! differentiable functions are built on these.
#pragma once

#if !defined(__CUDACC_RTC__)
#include <cmath>
#endif

#include <lossfold/detail/math/library.hpp>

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

//! The condition for rare work that has no effect unless `needed`. A GPU branches around the work. The host
//! always does it, since a branch would keep its loop from being vectorized.
LOSSFOLD_HD bool worth_computing([[maybe_unused]] bool needed) {
#if defined(__CUDA_ARCH__)
  return __builtin_expect(needed, false);
#else
  return true;
#endif
}

// The fast_ functions are approximate instructions for float on a GPU. In double and on the host they have
// the math library's accuracy.
#if defined(__CUDA_ARCH__)
#define LOSSFOLD_FAST_FUNCTION(name, instruction, on_host) \
  LOSSFOLD_HD float name(float x) {                        \
    float result;                                          \
    asm(instruction " %0, %1;" : "=f"(result) : "f"(x));   \
    return result;                                         \
  }
#else
#define LOSSFOLD_FAST_FUNCTION(name, instruction, on_host) \
  LOSSFOLD_HD float name(float x) { return on_host; }
#endif

//! `1 / x` within 1 ulp. A subnormal argument or result is flushed to zero.
LOSSFOLD_FAST_FUNCTION(fast_reciprocal, "rcp.approx.ftz.f32", 1 / x)
LOSSFOLD_HD double fast_reciprocal(double x) { return 1 / x; }

//! `2^x` within 2 ulp. A subnormal result is flushed to zero.
LOSSFOLD_FAST_FUNCTION(fast_exp2, "ex2.approx.ftz.f32", exp2_or_zero(x))

//! `log2(x)` within 2^-22: an absolute error on [1/2, 2], and a relative one elsewhere.
LOSSFOLD_FAST_FUNCTION(fast_log2, "lg2.approx.f32", log2(x))
LOSSFOLD_HD double fast_log2(double x) { return log2(x); }

//! `fast_log2` in one instruction instead of four. A subnormal argument is flushed to zero.
LOSSFOLD_FAST_FUNCTION(fast_log2_of_normal, "lg2.approx.ftz.f32", log2_of_normal(x))
LOSSFOLD_HD double fast_log2_of_normal(double x) { return log2(x); }

#undef LOSSFOLD_FAST_FUNCTION

//! `x / y` within 2 ulp, over the whole range and without a branch.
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

//! `exp(x) - y` in double. Out of line, since it is rare and a kernel inlines its functor many times.
LOSSFOLD_COLD float exp_minus(float x, float y) {
  return static_cast<float>(exp(static_cast<double>(x)) - static_cast<double>(y));
}

}  // namespace lossfold::detail::scalar
