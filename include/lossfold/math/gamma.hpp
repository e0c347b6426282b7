//! The logarithm of the gamma function, and its derivatives.
#pragma once

#include <lossfold/detail/math/polygamma.hpp>

namespace lossfold {

//! `log |gamma(x)|`. Safe to call from several threads.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T lgamma(const A& x) {
  return detail::chain_polygamma<0>(detail::scalar::lgamma(detail::plain<T>(x)), T(x));
}

//! The derivative of `lgamma`; NaN at the negative integers.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T digamma(const A& x) {
  return detail::chain_polygamma<1>(detail::polygamma<0>(detail::plain<T>(x)), T(x));
}

//! The derivative of `digamma`; infinite at zero and the negative integers.
template <class A, class T = detail::real_t<A>>
LOSSFOLD_HD T trigamma(const A& x) {
  return detail::chain_polygamma<2>(detail::polygamma<1>(detail::plain<T>(x)), T(x));
}

}  // namespace lossfold
