//! The arithmetic of a softmax, in the fewest GPU instructions that keep its limits right.
#pragma once

#include <lossfold/math.hpp>

namespace lossfold::detail {

inline constexpr float log2_of_e = 1.44269504088896341F;

//! `exp(x)`, where a subnormal result may be flushed to zero. In float on a GPU it is two instructions, with
//! the error of one more rounding of `x`.
template <class V>
LOSSFOLD_HD V quick_exp(V x) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) return scalar::fast_exp2(x * log2_of_e);
#endif
  return scalar::exp_or_zero(x);
}

//! `quick_exp(x - y)`, in as few instructions if `y` is the same for many `x`.
template <class V>
LOSSFOLD_HD V quick_exp_of_difference(V x, V y) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) return scalar::fast_exp2(fmaf(x, log2_of_e, y * -log2_of_e));
#endif
  return scalar::exp_or_zero(x - y);
}

//! `quick_exp(x * y)`, likewise.
template <class V>
LOSSFOLD_HD V quick_exp_of_product(V x, V y) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) return scalar::fast_exp2(x * (y * log2_of_e));
#endif
  return scalar::exp_or_zero(x * y);
}

//! `x - y`. A product in `x` is rounded first, and not fused into the subtraction: every sweep must see the
//! very numbers whose maximum was taken.
template <class V>
LOSSFOLD_HD V offset_from_finite(V x, V y) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) {
    return __fsub_rn(x, y);
  } else {
    return __dsub_rn(x, y);
  }
#else
  return lossfold::select(is_equal(x, y), 0, x - y);
#endif
}

//! The same, but zero where they are equal and infinite.
template <class V>
LOSSFOLD_HD V offset_from(V x, V y) {
#if defined(__CUDA_ARCH__)
  return x == y ? 0 : offset_from_finite(x, y);
#else
  return offset_from_finite(x, y);
#endif
}

//! `offset_from(x, bound)` for `x <= bound`, in one instruction less. It may turn NaN into zero.
template <class V>
LOSSFOLD_HD V below(V x, V bound) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) return fminf(offset_from_finite(x, bound), 0);
#endif
  return offset_from(x, bound);
}

//! The larger number, or the first if the second is NaN.
template <class V>
LOSSFOLD_HD V raised(V bound, V x) {
#if defined(__CUDA_ARCH__)
  return fmax(bound, x);
#else
  return lossfold::select(is_less(bound, x), x, bound);
#endif
}

//! Whether a logit or a log-probability is minus infinity, which masks its class.
template <class T>
LOSSFOLD_HD bool is_masked(const T& logarithm) {
  if constexpr (scalar::assumes_finite) {
    return !is_finite(logarithm) & is_less(value_of(logarithm), value_t<T>(0));
  } else {
    return value_of(logarithm) == -scalar::infinity<value_t<T>>();
  }
}

//! A softmax's `excess` as it is subtracted from logits: zero if all classes are masked.
template <class V>
LOSSFOLD_HD V finite_excess(V excess) {
  return lossfold::select(is_masked(excess), 0, excess);
}

//! The probability of a logit that is `offset` from the largest. Whoever calls this shares the replay's own.
template <class V>
LOSSFOLD_HD V probability_of(V offset, V excess) {
  return quick_exp_of_difference(offset, finite_excess(excess));
}

}  // namespace lossfold::detail
