//! Calls a functor that may supply its own derivatives.
#pragma once

#include <lossfold/detail/autodiff/own_gradient.hpp>
#include <lossfold/dual.hpp>

namespace lossfold {

//! `f(arguments...)`. If the arguments carry derivatives and `f` has a member `gradient`, that member
//! replaces automatic differentiation. It takes the same arguments, and returns `lossfold::values` with one
//! partial derivative for each. Second derivatives come from differentiating it. If `f` has several
//! results, these are the first one's derivatives, and the others are constants.
//!
//! The library calls every functor this way. Use it where one functor calls another that has a `gradient`.
template <class F, class... Arguments>
LOSSFOLD_HD auto evaluate(const F& f, const Arguments&... arguments) {
  if constexpr (!detail::uses_own_gradient<F, Arguments...>()) {
    return detail::user::call(f, arguments...);
  } else if constexpr (!detail::check_own_gradient<F, Arguments...>()) {
    return detail::stl::common_type_t<Arguments...>();
  } else {
    using common = detail::stl::common_type_t<Arguments...>;
    const auto partials = detail::user::gradient(f, detail::one_order_lower<common>(arguments)...);
    auto value = detail::user::call(f, value_of(arguments)...);
    // The result has the precision that it has without derivatives.
    using item = detail::item_t<decltype(value)>;
    using T = detail::stl::conditional_t<detail::stl::is_floating_point_v<item>,
                                         typename common::template with_precision<item>, common>;
    auto result = static_cast<detail::rebind_t<decltype(value), T>>(value);
    int position = 0;
    if constexpr (detail::item_count<decltype(value)> > 0) {
      (detail::add_partial(result[0], T(arguments), partials[position++]), ...);
    } else {
      (detail::add_partial(result, T(arguments), partials[position++]), ...);
    }
    return result;
  }
}

}  // namespace lossfold
