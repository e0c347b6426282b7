//! Rounding to a whole number. Compilers vectorize `rint` under more options than they do the others.
#pragma once

#include <lossfold/detail/math/branch_free/bits.hpp>

#if defined(LOSSFOLD_VECTOR_MATH)
namespace lossfold::detail::branch_free {

template <class V>
LOSSFOLD_HD V floor(V x) {
  const V nearest = rint(x);
  return keeping_nan(x, choose(nearest > x, nearest - 1, nearest));
}

template <class V>
LOSSFOLD_HD V ceil(V x) {
  return -floor(-x);
}

template <class V>
LOSSFOLD_HD V trunc(V x) {
  return times_sign(floor(abs(x)), x);
}

template <class V>
LOSSFOLD_HD V round(V x) {
  const V below = floor(abs(x));
  return times_sign(choose(abs(x) - below >= V(0.5), below + 1, below), x);
}

}  // namespace lossfold::detail::branch_free
#endif
