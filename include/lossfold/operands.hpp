//! Asking for derivatives: wrappers around a call's operands.
#pragma once

#include <lossfold/detail/call/request.hpp>

namespace lossfold {

//! The operand `x`, with a request to overwrite `gradient` with d(result)/dx. Like every output,
//! `gradient` is summed down to its own shape. It may be `x` itself, and must overlap nothing else.
template <class Input, class Gradient>
auto with_grad(Input&& x, Gradient&& gradient) {
  using output = decltype(detail::as_output(gradient));
  return detail::differentiated<decltype(detail::as_input(x)), output, output, 1>{
      detail::as_input(x), detail::as_output(gradient), {}};
}

//! As `with_grad`, and overwrites `hessian` with the Hessian's diagonal.
template <class Input, class Gradient, class Hessian>
auto with_hessian(Input&& x, Gradient&& gradient, Hessian&& hessian) {
  return detail::differentiated<decltype(detail::as_input(x)), decltype(detail::as_output(gradient)),
                                decltype(detail::as_output(hessian)), 2>{
      detail::as_input(x), detail::as_output(gradient), detail::as_output(hessian)};
}

//! As a call's last argument, multiplies its derivatives, but not its value, before they are summed or
//! narrowed. `scale` is a number, or an array that broadcasts to the output's shape: one element for a
//! loss scale, or the upstream gradient of each output element.
template <class Scale>
auto grad_scale(Scale&& scale) {
  return detail::gradient_scale<decltype(detail::as_input(scale))>{detail::as_input(scale)};
}

//! For a row loss: `array` has the operands' shape without the rows' axis, and the functor gets one number of
//! it. The gradient by it has that shape too. An output or a gradient scale may be marked so as well.
template <class Array>
auto per_row(Array&& array) {
  using operand = decltype(detail::as_operand(array));
  if constexpr (detail::is_flat_view<operand> || detail::is_strided_view<operand>) {
    return detail::per_row_view<operand>{detail::as_operand(array)};
  } else {
    return detail::as_operand(array);
  }
}

}  // namespace lossfold
