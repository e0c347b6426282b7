//! What a functor needs in order to handle dual numbers, which it receives in place of floats or doubles when
//! a call asks for derivatives. Every function here takes plain numbers too.
#pragma once

#include <lossfold/detail/autodiff/dual_number.hpp>

namespace lossfold {

//! `value_of(x)` is the float or double in `x`, without its derivatives. `with_derivatives` is the way back.
using detail::value_of;

//! `x` as a constant: the same value and type, with derivatives of zero.
template <class T>
LOSSFOLD_HD T stop_gradient(const T& x) {
  return T(detail::value_of(x));
}

//! `a` if `condition` holds, else `b`, without a branch. The other argument has no effect on the derivatives,
//! even if it is NaN or infinite.
template <class A, class B, class T = detail::stl::common_type_t<A, B>>
LOSSFOLD_HD T select(bool condition, const A& a, const B& b) {
  using detail::scalar::choose;
  // Not const: GCC would then keep a dual in memory, and not vectorize the loop around it.
  auto chosen = static_cast<T>(a);
  auto other = static_cast<T>(b);
  T result = choose(condition, detail::value_of(chosen), detail::value_of(other));
  if constexpr (detail::is_dual<T>) {
    // Member by member, so that flags which agree stay compile-time constants.
    LOSSFOLD_UNROLL
    for (int i = 0; i < T::directions; ++i) {
      const auto& s = chosen.tangents[i];
      const auto& t = other.tangents[i];
      result.tangents[i] = {choose(condition, s.active, t.active), choose(condition, s.first, t.first),
                            choose(condition, s.second, t.second), choose(condition, s.curved, t.curved)};
    }
  }
  return result;
}

}  // namespace lossfold
