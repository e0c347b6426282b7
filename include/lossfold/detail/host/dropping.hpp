//! Applies the adaptors that drop elements, on the CPU. A branch at each element would stop vectorization. So
//! a block's kept elements are first packed together, and the functor then runs without its tests.
#pragma once

#include <type_traits>

#include <lossfold/adaptors.hpp>
#include <lossfold/detail/core/evaluators.hpp>
#include <lossfold/detail/host/simd.hpp>

namespace lossfold::detail {

template <class Adaptor>
inline constexpr bool is_dropping = std::is_base_of_v<dropping, Adaptor>;

template <class F>
inline constexpr bool drops_elements = false;
template <class Adaptor, class F>
inline constexpr bool drops_elements<adapted<Adaptor, F>> = is_dropping<Adaptor> || drops_elements<F>;

//! Whether every adaptor of `f` keeps the element. `f` takes the first `Arity` of `operands`.
template <class T, int Arity, class F, class Operands>
LOSSFOLD_IN_LOOP inline bool is_kept([[maybe_unused]] const F& f, [[maybe_unused]] const Operands& operands) {
  if constexpr (drops_elements<F>) {
    using how = decltype(f.how);
    bool kept = is_kept<T, Arity - how::own_operands>(f.inner, operands);
    if constexpr (is_dropping<how>) kept &= f.how.template keeps<T, Arity, decltype(f.inner)>(operands);
    return kept;
  } else {
    return true;
  }
}

//! Whether `operand`, one of the `Arity` that `F` takes, serves only to drop elements.
template <class F, int Arity>
LOSSFOLD_IN_LOOP constexpr bool is_mask([[maybe_unused]] int operand) {
  if constexpr (drops_elements<F>) {
    using how = decltype(F::how);
    constexpr int inner_arity = Arity - how::own_operands;
    return operand >= inner_arity ? is_dropping<how> && operand < Arity
                                  : is_mask<decltype(F::inner), inner_arity>(operand);
  } else {
    return false;
  }
}

//! Replaces an adaptor that drops elements, where every element is known to be kept.
template <int OwnOperands>
struct keeping_all : adaptor {
  static constexpr int own_operands = OwnOperands;

  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD auto apply(const F& f, const Operands& operands) {
    return as_weighted<T>(invoke_in<T, Arity - OwnOperands>(f, operands));
  }
};

//! `f` without the tests of its adaptors. It is valid only for elements that `f` keeps.
template <class F>
auto without_tests(const F& f) {
  if constexpr (drops_elements<F>) {
    using how = decltype(f.how);
    using inner = decltype(without_tests(f.inner));
    if constexpr (is_dropping<how>) {
      return adapted<keeping_all<how::own_operands>, inner>{{}, without_tests(f.inner)};
    } else {
      return adapted<how, inner>{f.how, without_tests(f.inner)};
    }
  } else {
    return f;
  }
}

}  // namespace lossfold::detail
