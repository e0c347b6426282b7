//! Detects and checks a functor's `gradient` member, for `lossfold::evaluate`. A member that is declared
//! wrongly is a compile error, since ignoring it would silently give other derivatives.
#pragma once

#include <lossfold/detail/autodiff/dual_number.hpp>
#include <lossfold/detail/user_code.hpp>

namespace lossfold::detail {

template <class F, class... Arguments>
using own_gradient = decltype(stl::declval<const F&>().gradient(stl::declval<Arguments>()...));
template <class F, class... Arguments>
using mutating_gradient = decltype(stl::declval<F&>().gradient(stl::declval<Arguments&>()...));
template <class F>
using gradient_address = decltype(&F::gradient);
template <class Partials>
using first_partial = decltype(stl::declval<const Partials&>()[0]);

//! In `with_other_gradient<F>` the name `gradient` is ambiguous if `F` declares it too. That detects
//! templates, overloads and private members, whose address cannot be taken.
struct other_gradient {
  int gradient;
};
template <class F>
struct with_other_gradient : F, other_gradient {};

//! Whether `F` has a member function `gradient`, callable with these arguments or not.
template <class F, class... Arguments>
LOSSFOLD_HD constexpr bool declares_gradient() {
  if constexpr (compiles<gradient_address, F>) {
    return stl::is_member_function_pointer_v<gradient_address<F>> ||
           stl::is_function_v<stl::remove_pointer_t<gradient_address<F>>>;
  } else if constexpr (stl::is_class_v<F> && !stl::is_final_v<F>) {
    return !compiles<gradient_address, with_other_gradient<F>>;
  } else {
    return compiles<mutating_gradient, F, Arguments...>;
  }
}

//! Whether calling `F` on these duals should go through its `gradient` member.
template <class F, class... Arguments>
LOSSFOLD_HD constexpr bool uses_own_gradient() {
  if constexpr ((is_dual<Arguments> || ...)) {
    return compiles<own_gradient, F, value_t<Arguments>...> || declares_gradient<F, value_t<Arguments>...>();
  } else {
    return false;
  }
}

//! For functors that are always differentiated automatically: a compile error if `F` has a `gradient`.
template <class F>
LOSSFOLD_HD constexpr auto refuse_own_gradient() {
  static_assert(!declares_gradient<F>(),
                "lossfold: gradient() would be ignored, as only a functor of plain numbers can have one. "
                "Move that step to such a functor, and call it with lossfold::evaluate, or on rows with "
                "lossfold::map; or else rename the member");
}

//! The argument that `gradient` receives in a call on `Dual`s: a plain number, or a first-order dual if the
//! call needs second derivatives.
template <class Dual, class Argument>
LOSSFOLD_HD auto one_order_lower(const Argument& argument) {
  if constexpr (Dual::order == 1 || stl::is_integral_v<Argument>) {
    return value_of(argument);
  } else {
    dual<value_t<Argument>, Dual::directions, 1> first_order = value_of(argument);
    if constexpr (is_dual<Argument>) {
      LOSSFOLD_UNROLL
      for (int i = 0; i < Dual::directions; ++i) first_order.tangents[i] = argument.tangents[i];
    }
    return first_order;
  }
}

template <class Partials, int Count>
LOSSFOLD_HD constexpr bool holds_partials() {
  if constexpr (stl::is_class_v<Partials> && compiles<first_partial, Partials>) {
    return sizeof(Partials) == Count * sizeof(first_partial<Partials>);
  } else {
    return false;
  }
}

//! A compile error with advice, unless the `gradient` member of `F` can serve a call on these duals.
template <class F, class... Arguments>
LOSSFOLD_HD constexpr bool check_own_gradient() {
  using number = stl::common_type_t<Arguments...>;
  constexpr bool callable = compiles<own_gradient, F, value_t<Arguments>...>;
  static_assert(callable,
                "lossfold: gradient() must be public and const, and take the call operator's parameters, "
                "by value or by const reference");
  if constexpr (callable) {
    constexpr bool is_complete =
        holds_partials<stl::decay_t<own_gradient<F, value_t<Arguments>...>>, sizeof...(Arguments)>();
    static_assert(is_complete,
                  "lossfold: gradient() must return one partial derivative for each argument, as "
                  "lossfold::values<T, N>");
    constexpr bool has_order =
        compiles<own_gradient, F, decltype(one_order_lower<number>(stl::declval<Arguments>()))...>;
    static_assert(has_order,
                  "lossfold: with_hessian differentiates the functor's gradient(), so make it a template: "
                  "template <class T> LOSSFOLD_HD lossfold::values<T, N> gradient(T...) const");
    return is_complete && has_order;
  } else {
    return false;
  }
}

//! Adds the chain rule's term for the argument `x` to `result`, given the partial derivative by `x`.
template <class Dual, class Partial>
LOSSFOLD_HD void add_partial(Dual& result, const Dual& x, const Partial& partial) {
  using value_type = typename Dual::value_type;
  LOSSFOLD_UNROLL
  for (int i = 0; i < Dual::directions; ++i) {
    result.tangents[i] = result.tangents[i] + x.tangents[i] * static_cast<value_type>(value_of(partial));
    if constexpr (is_dual<Partial>) {
      using same_precision = dual<value_type, Dual::directions, 1>;
      result.tangents[i] = result.tangents[i] + cross_term(x, same_precision(partial), i, value_type(1));
    }
  }
}

}  // namespace lossfold::detail
