//! The adaptors of a call with a linear operand.
#pragma once

#include <lossfold/detail/core/invoke.hpp>

namespace lossfold::python {

//! Takes one more operand, the offset, and adds it to operand `Position`.
template <int Position>
struct offsetting : detail::adaptor {
  static constexpr int own_operands = 1;

  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD auto apply(const F& f, Operands operands) {
    detail::at<Position>(operands) += static_cast<T>(detail::at<Arity - 1>(operands));
    return detail::invoke_in<T, Arity - 1>(f, operands);
  }
};

//! Replaces the loss by its derivative in one `Direction`, so that the gradient is one row of its Hessian.
//! The operands must be linear in the variables.
template <int Direction>
struct differentiating : detail::adaptor {
  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD T apply([[maybe_unused]] const F& f, [[maybe_unused]] const Operands& operands) {
    T slope = 0;  // A pass without duals reads only the weights, so the value is unused.
    if constexpr (detail::is_dual<T>) {
      using curved = detail::full_dual<detail::value_t<T>, T::directions>;
      auto loss =
          detail::invoke_in<curved, Arity>(f, raised<curved>(operands, detail::make_indices<Arity>{}));
      slope = loss.tangents[Direction].first;
      LOSSFOLD_UNROLL
      for (int i = 0; i < curved::directions; ++i) {
        const int one = curved::first_variable(i);
        const int other = curved::second_variable(i);
        if (one == Direction || other == Direction)
          slope.tangents[one + other - Direction] = {true, loss.tangents[i].second};
      }
    }
    return slope;
  }

 private:
  //! The operand as a dual that also carries second derivatives. An integer is returned unchanged.
  template <class Curved, class Operand>
  static LOSSFOLD_HD auto raised(const Operand& operand) {
    if constexpr (detail::is_dual<Operand>) {
      Curved x = operand.value;
      LOSSFOLD_UNROLL
      for (int i = 0; i < Operand::directions; ++i)
        x.tangents[i] = {operand.tangents[i].active, operand.tangents[i].first};
      return x;
    } else {
      return operand;
    }
  }

  template <class Curved, class Operands, int... Is>
  static LOSSFOLD_HD auto raised(const Operands& operands, detail::indices<Is...> /*used*/) {
    return detail::tuple_of(raised<Curved>(detail::at<Is>(operands))...);
  }
};

}  // namespace lossfold::python
