//! A functor's value and derivatives at one element, computed by the calling thread: in your own kernel, or
//! on the host. It includes no kernel and no executor, and compiles under NVRTC.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/adaptors.hpp>
#include <lossfold/detail/core/one_element.hpp>

namespace lossfold {

//! Returns `lossfold::values` with `f(arguments...)`, and then its derivative by each of the arguments at
//! `Positions`, which count from 0: `const auto [value, by_x] = value_and_grad<0>(f, x, y).items`.
//!
//! `f` is any elementwise functor, with or without adaptors. If it has several results, they all come before
//! the derivatives, which are those of the first. The arguments are numbers of any type that an array may
//! hold. The items are doubles if an argument is one, and otherwise floats; `compute` overrides that.
template <int... Positions, class F, class... Arguments>
[[nodiscard]] LOSSFOLD_HD auto value_and_grad(const F& f, const Arguments&... arguments) {
  return detail::differentiate_element<1>(detail::indices<Positions...>{}, f, arguments...);
}

//! As `value_and_grad`, and after the first derivatives come the second ones by the same arguments: the
//! Hessian's diagonal.
template <int... Positions, class F, class... Arguments>
[[nodiscard]] LOSSFOLD_HD auto value_and_hessian(const F& f, const Arguments&... arguments) {
  return detail::differentiate_element<2>(detail::indices<Positions...>{}, f, arguments...);
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
