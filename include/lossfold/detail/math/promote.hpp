//! The type in which a math function computes.
#pragma once

#include <lossfold/dual.hpp>

namespace lossfold::detail {

//! The dual if there is one, else the wider floating-point type; double for integers alone.
template <class A, class B = A, class Common = stl::common_type_t<A, B>>
using real_t = stl::conditional_t<stl::is_integral_v<Common>, double, Common>;

//! `x` as a plain number of the precision that `T` computes in.
template <class T, class U>
LOSSFOLD_HD value_t<T> plain(const U& x) {
  return static_cast<value_t<T>>(value_of(x));
}

}  // namespace lossfold::detail
