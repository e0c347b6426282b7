//! The logarithm of the gamma function for the host, without branches.
#pragma once

#include <lossfold/detail/math/branch_free/logarithm.hpp>
#include <lossfold/detail/math/branch_free/trigonometric.hpp>

#if defined(LOSSFOLD_VECTOR_MATH)
namespace lossfold::detail::branch_free {

//! For `z >= 0`. Below 3, a recurrence and a polynomial on [1, 2] serve. From 3 on, Stirling's series does.
template <class V>
LOSSFOLD_HD V positive_lgamma(V z) {
  const V logarithm = log(choose((z >= 2) & (z < 3), z - 1, z));
  const V y = z - choose(z < 1, V(0), choose(z < 2, V(1), V(2)));
  const V step = choose(z < 1, -logarithm, choose(z < 2, V(0), logarithm));
  const V near = y * (y - 1) * horner(coefficients::log_factorial<V>(), y - V(0.5)) + step;

  const V inverse = 1 / choose(z > V(0x1p40), V(0x1p40), z);  // Capped, so its square stays normal.
  const V error = inverse * horner(coefficients::stirling_error<V>(), inverse * inverse);
  const V far = (z - V(0.5)) * (logarithm - 1) + (V(half_log_two_pi - 0.5) + error);
  return choose(z < 3, near, far);
}

template <class V>
LOSSFOLD_HD V lgamma(V x) {
  const V positive = positive_lgamma(choose(x < 0, 1 - x, x));
  const V offset = abs(x - rint(x));
  const V reflected = choose(offset == 0, infinity<V>(), -log(sin_pi_over_pi(offset)) - positive);
  return choose(is_finite(x), choose(x < 0, reflected, positive), abs(x));
}

}  // namespace lossfold::detail::branch_free
#endif
