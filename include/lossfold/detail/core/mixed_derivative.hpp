//! Computes one entry of a functor's gradient and one of its Hessian, chosen at run time.
#pragma once

#include <lossfold/detail/core/invoke.hpp>

namespace lossfold::detail {

//! Operand `I` as a dual, with a tangent for each of the two sets that contains it. An integer stays one.
template <class V, int I, class Operand>
LOSSFOLD_HD auto moving_operand(Operand operand, [[maybe_unused]] unsigned along,
                                [[maybe_unused]] unsigned across) {
  if constexpr (stl::is_integral_v<Operand>) {
    return operand;
  } else {
    full_dual<V, 2> moving = operand;
    if ((across >> I & 1U) != 0) moving.tangents[0] = {true, 1};
    if ((along >> I & 1U) != 0) moving.tangents[1] = {true, 1};
    return moving;
  }
}

template <class V, int... Is, class... Operands>
LOSSFOLD_HD auto moving_operands(indices<Is...> /*each*/, unsigned along, unsigned across,
                                 Operands... operands) {
  return tuple_of(moving_operand<V, Is>(operands, along, across)...);
}

//! Differentiates the term that `f` adds to a sum. `first` is its derivative as the operands in `along` all
//! move together, and `second` is the derivative of `first` as those in `across` do. Each set has one bit for
//! each operand, and an operand is a `V` or an integer.
template <class V, class F, class... Operands>
LOSSFOLD_HD tangent<V> mixed_derivative(const F& f, unsigned along, unsigned across, Operands... operands) {
  constexpr int arity = sizeof...(Operands);
  const auto moving = moving_operands<V>(make_indices<arity>{}, along, across, operands...);
  const full_dual<V, 2> found = without_weight(detail::invoke_in<full_dual<V, 2>, arity>(f, moving));
  return {found.tangents[1].active, found.tangents[1].first, found.tangents[2].second,
          found.tangents[2].curved};
}

}  // namespace lossfold::detail
