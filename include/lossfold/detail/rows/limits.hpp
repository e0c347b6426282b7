//! What keeps a row loss right at its limits: at a masked class, whose log-probability is minus infinity, and
//! at the ends of its range.
#pragma once

#include <lossfold/math.hpp>
#include <lossfold/rows/elementwise.hpp>

namespace lossfold::detail {

template <class T>
LOSSFOLD_HD bool is_masked(const T& logarithm) {
  if constexpr (scalar::assumes_finite) {
    return !is_finite(logarithm) & is_less(value_of(logarithm), value_t<T>(0));
  } else {
    return value_of(logarithm) == -scalar::infinity<value_t<T>>();
  }
}

//! `weight * logarithm`, but zero for a masked class of weight zero.
struct weighted_logarithm {
  template <class T>
  LOSSFOLD_HD T operator()(T weight, T logarithm) const {
    return weight * gradient(weight, logarithm)[0];
  }

  template <class T>
  LOSSFOLD_HD values<T, 2> gradient(T weight, T logarithm) const {
    return {
        lossfold::select(is_masked(logarithm), lossfold::select(is_zero(weight), 0, logarithm), logarithm),
        weight};
  }
};

//! `logit * factor`. An infinite logit stays as it is when the factor changes, so it adds no derivative.
struct scaled_logit {
  template <class T>
  LOSSFOLD_HD T operator()(T logit, T factor) const {
    return logit * factor;
  }

  template <class T>
  LOSSFOLD_HD values<T, 2> gradient(T logit, T factor) const {
    return {factor, lossfold::select(is_finite(logit), logit, 0)};
  }
};

//! A row of logits times a positive `factor`, which may have derivatives.
template <class Logits, class Factor>
LOSSFOLD_HD auto scale_logits(const Logits& logits, const Factor& factor) {
  if constexpr (is_dual<Factor>) {
    return lossfold::map(scaled_logit{}, logits, factor);
  } else {
    return logits * factor;
  }
}

//! A loss whose true value is from 0 to `most`, without the rounding error that took it outside. Its
//! derivatives are unchanged, and NaN stays.
template <class Number>
LOSSFOLD_HD Number within_range(const Number& loss, value_t<Number> most) {
  using V = value_t<Number>;
  return with_value(loss, at_most(lossfold::select(is_less(value_of(loss), V(0)), 0, value_of(loss)), most));
}

//! A bound that was rounded, lowered so that it does not exceed the true one.
template <class V>
LOSSFOLD_HD V rounded_down(V bound) {
  return bound * (1 - stl::numeric_limits<V>::epsilon());
}

}  // namespace lossfold::detail
