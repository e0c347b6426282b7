//! Functors that supply their own derivative.
#pragma once

#include <lossfold/autodiff/dual.hpp>
#include <lossfold/config.hpp>
#include <lossfold/detail/user_code.hpp>
#include <lossfold/values.hpp>

namespace lossfold {
namespace detail {

template <class Void, class F, class... Args>
inline constexpr bool has_gradient_for = false;
template <class F, class... Args>
inline constexpr bool has_gradient_for<
    stl::void_t<decltype(stl::declval<const F&>().gradient(stl::declval<Args>()...))>, F, Args...> = true;

//! Whether calling `F` on these duals should go through its `gradient` member.
template <class F, class... Arguments>
inline constexpr bool uses_own_gradient =
    (is_dual<Arguments> || ...) && has_gradient_for<void, F, value_t<Arguments>...>;

//! An argument of a call on `Dual`s, with `Order` orders of derivatives. An integer stays one.
template <class Dual, int Order, class Argument>
LOSSFOLD_HD auto with_order(const Argument& argument) {
  if constexpr (stl::is_integral_v<Argument>) {
    return argument;
  } else if constexpr (Order == 0) {
    return Dual(argument).value;
  } else {
    const Dual x = argument;
    dual<typename Dual::value_type, Dual::directions, 1> lowered = x.value;
    LOSSFOLD_UNROLL
    for (int i = 0; i < Dual::directions; ++i) lowered.tangents[i] = x.tangents[i];
    return lowered;
  }
}

//! Adds to `result` what it owes to the argument `x`, given the partial derivative with respect to it.
template <class Dual, class Partial>
LOSSFOLD_HD void add_partial(Dual& result, const Dual& x, const Partial& partial) {
  using value_type = typename Dual::value_type;
  LOSSFOLD_UNROLL
  for (int i = 0; i < Dual::directions; ++i) {
    result.tangents[i] = result.tangents[i] + x.tangents[i] * static_cast<value_type>(value_of(partial));
    if constexpr (is_dual<Partial>)
      result.tangents[i] = result.tangents[i] + cross_term(x, partial, i, value_type(1));
  }
}

}  // namespace detail

//! Calls `f`. Where a derivative is needed and `f` has a member `gradient`, which takes the same arguments
//! and returns `lossfold::values` with one partial derivative for each, that member supplies it. Second
//! derivatives come from differentiating `gradient`. Every call evaluates its functor this way; a functor
//! needs this function only to call another such functor.
template <class F, class... Arguments>
LOSSFOLD_HD auto evaluate(const F& f, const Arguments&... arguments) {
  if constexpr (detail::uses_own_gradient<F, Arguments...>) {
    using T = detail::stl::common_type_t<Arguments...>;
    static_assert(
        T::order == 1 || detail::has_gradient_for<void, F, decltype(detail::with_order<T, 1>(arguments))...>,
        "lossfold: with_hessian differentiates the functor's gradient(), so make it a template: "
        "template <class T> LOSSFOLD_HD lossfold::values<T, N> gradient(T...) const");
    const auto partials = detail::user::gradient(f, detail::with_order<T, T::order - 1>(arguments)...);
    static_assert(sizeof(partials) == sizeof...(Arguments) * sizeof(partials[0]),
                  "lossfold: gradient() must return one partial derivative for each argument");
    T result = detail::user::call(f, detail::with_order<T, 0>(arguments)...);
    int position = 0;
    (detail::add_partial(result, T(arguments), partials[position++]), ...);
    return result;
  } else {
    return detail::user::call(f, arguments...);
  }
}

}  // namespace lossfold
