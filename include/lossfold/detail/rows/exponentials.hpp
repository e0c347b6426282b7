//! The arithmetic of a softmax, in the fewest GPU instructions that keep its limits right.
#pragma once

#include <lossfold/math.hpp>

namespace lossfold::detail {

//! `exp(x)`, where a subnormal result may be flushed to zero. In float on a GPU it is two instructions, with
//! the error of one more rounding of `x`.
template <class V>
LOSSFOLD_HD V quick_exp(V x) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) return scalar::fast_exp2(x * log2_e);
#endif
  return scalar::exp_or_zero(x);
}

//! `quick_exp(x - y)`, in as few instructions if `y` is the same for many `x`.
template <class V>
LOSSFOLD_HD V quick_exp_of_difference(V x, V y) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) return scalar::fast_exp2(fmaf(x, log2_e, y * -log2_e));
#endif
  return scalar::exp_or_zero(x - y);
}

//! `quick_exp(x * y)`, likewise.
template <class V>
LOSSFOLD_HD V quick_exp_of_product(V x, V y) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) return scalar::fast_exp2(x * (y * log2_e));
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
  return x - y;
#endif
}

//! The same, but zero where they are equal and infinite.
template <class V>
LOSSFOLD_HD V offset_from(V x, V y) {
  return lossfold::select(is_equal(x, y), 0, offset_from_finite(x, y));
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

//! One class under a softmax.
template <class V>
struct softmax_class {
  V p;
  V finite_log_p;  //!< `log p`, but raised to a finite bound where `p` is zero.
};

//! The class of a logit that is `offset` from the largest.
template <class V>
LOSSFOLD_HD softmax_class<V> class_at(V offset, V excess) {
  return {quick_exp_of_difference(offset, finite_excess(excess)),
          raised(V(2 * stl::numeric_limits<V>::min_exponent), offset - finite_excess(excess))};
}

//! `class_at(below(logit, largest), excess)`, in fewer instructions. Whoever calls this shares the replay's
//! own exponential.
template <class V>
LOSSFOLD_HD softmax_class<V> class_of(V logit, V largest, V excess) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) {
    // One saturating FMA subtracts, bounds the offset on both sides, and turns NaN into zero. The unit is a
    // power of two, so no digit changes, and `exp(-unit)` is zero.
    constexpr float unit = 256;
    const float depth = __saturatef(fmaf(logit, -1 / unit, largest * (1 / unit)));
    const float rest = finite_excess(excess);
    return {scalar::fast_exp2(fmaf(depth, -unit * log2_e, rest * -log2_e)), fmaf(depth, -unit, -rest)};
  } else
#endif
  {
    return class_at(below(logit, largest), excess);
  }
}

}  // namespace lossfold::detail
