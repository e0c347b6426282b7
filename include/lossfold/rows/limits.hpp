//! What keeps a masked class, whose log-probability is minus infinity, out of a row loss.
#pragma once

#include <lossfold/math.hpp>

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

}  // namespace lossfold::detail
