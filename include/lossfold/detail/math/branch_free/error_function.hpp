//! The error function for the host, without branches.
#pragma once

#include <lossfold/detail/math/branch_free/exponential.hpp>

#if defined(LOSSFOLD_VECTOR_MATH)
namespace lossfold::detail::branch_free {

//! `erfc(|x|)`.
template <class V>
LOSSFOLD_HD V erfc_of_magnitude(V x) {
  const V z = choose(abs(x) > 30, V(30), abs(x));
  // The exponential would magnify the rounding error of z^2, so the square of z's leading bits is exact.
  const V head = leading_bits<(fraction_bits<V> + 1) / 2>(z);
  const V bell = exp(-head * head, (head - z) * (head + z));
  const V inverse = 1 / (z + 2);
  return bell * (inverse * horner(coefficients::scaled_erfc<V>(), (z - 2) * inverse));
}

template <class V>
LOSSFOLD_HD V erfc(V x) {
  const V tail = erfc_of_magnitude(x);
  return keeping_nan(x, choose(x == 0, V(1), choose(x < 0, 2 - tail, tail)));
}

template <class V>
LOSSFOLD_HD V erf(V x) {
  const V near = x * horner(coefficients::erf_over_x<V>(), x * x);
  return keeping_nan(x, choose(abs(x) < 1, near, times_sign(1 - erfc_of_magnitude(x), x)));
}

}  // namespace lossfold::detail::branch_free
#endif
