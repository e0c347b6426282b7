//! Step functions: rounding to a whole number, and the sign. Their derivatives are zero, at the steps too.
#pragma once

#include <lossfold/detail/math/compare.hpp>
#include <lossfold/detail/math/scalar.hpp>

namespace lossfold {

template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T floor(const A& x) {
  return detail::scalar::floor(detail::plain<T>(x));
}

template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T ceil(const A& x) {
  return detail::scalar::ceil(detail::plain<T>(x));
}

//! Rounds toward zero.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T trunc(const A& x) {
  return detail::scalar::trunc(detail::plain<T>(x));
}

//! The nearest whole number. Ties go away from zero, as in <cmath>.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T round(const A& x) {
  return detail::scalar::round(detail::plain<T>(x));
}

//! The nearest whole number. Ties go to the even one, as in `torch.round` and `numpy.round`.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T rint(const A& x) {
  return detail::scalar::rint(detail::plain<T>(x));
}

//! -1, 0 or 1, or NaN for NaN.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T sign(const A& x) {
  return detail::sign(detail::plain<T>(x));
}

}  // namespace lossfold
