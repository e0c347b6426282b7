//! Guards that keep the library's row losses right in two limits: at a masked class, whose logit and
//! log-probability are minus infinity, and at the ends of a loss's range.
#pragma once

#include <lossfold/detail/core/options.hpp>
#include <lossfold/rows/reductions.hpp>

namespace lossfold::detail {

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

//! `logit * factor`. An infinite logit is unchanged by the factor, so its derivative by the factor is zero.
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

//! Clamps a loss to its true range, from 0 to `most`, if rounding took it outside. The derivatives are
//! unchanged, and NaN stays.
template <class Number>
LOSSFOLD_HD Number within_range(const Number& loss, value_t<Number> most) {
  using V = value_t<Number>;
  return with_value(loss, at_most(lossfold::select(is_less(value_of(loss), V(0)), 0, value_of(loss)), most));
}

//! Lowers a bound that was rounded to nearest, so that it does not exceed the true bound.
template <class V>
LOSSFOLD_HD V rounded_down(V bound) {
  return bound * (1 - stl::numeric_limits<V>::epsilon());
}

}  // namespace lossfold::detail
