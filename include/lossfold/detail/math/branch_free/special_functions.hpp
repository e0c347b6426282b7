//! The error function and the logarithm of the gamma function for the host, without branches.
#pragma once

#include <lossfold/detail/math/branch_free/exponential.hpp>
#include <lossfold/detail/math/branch_free/logarithm.hpp>
#include <lossfold/detail/math/branch_free/trigonometric.hpp>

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
