//! Any one entry of a functor's gradient and of its Hessian, chosen at run time.
#pragma once

#include <lossfold/detail/core/invoke.hpp>

namespace lossfold::detail {

//! The derivative of what `f` adds to a sum as the operands in `along` move together, and the derivative of
//! that as those in `across` do. A set has one bit for each operand.
template <class F, class V, int N>
LOSSFOLD_HD tangent<V> mixed_derivative(const F& f, const values<V, N>& operands, unsigned along,
                                        unsigned across) {
  values<full_dual<V, 2>, N> moving;
  LOSSFOLD_UNROLL
  for (int i = 0; i < N; ++i) {
    moving[i] = operands[i];
    if ((across >> i & 1U) != 0) moving[i].tangents[0] = {true, 1};
    if ((along >> i & 1U) != 0) moving[i].tangents[1] = {true, 1};
  }
  const full_dual<V, 2> found = without_weight(detail::invoke<N>(f, moving));
  return {found.tangents[1].active, found.tangents[1].first, found.tangents[2].second,
          found.tangents[2].curved};
}

}  // namespace lossfold::detail
