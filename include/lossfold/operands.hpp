//! Asking for derivatives: wrappers around a call's operands.
#pragma once

#include <lossfold/detail/call/operand.hpp>

namespace lossfold {
namespace detail {

//! An input with the arrays that receive its derivatives. `hessian` counts only if `Order` is 2.
template <class Input, class Gradient, class Hessian, int Order>
struct differentiated {
  static_assert(is_real<typename Gradient::element_type> && is_real<typename Hessian::element_type>,
                "lossfold: a derivative's elements must be float, double, __half or __nv_bfloat16");
  Input input;
  Gradient gradient;
  Hessian hessian;
};

template <class Input>
struct gradient_scale {
  Input input;
};

template <class T>
inline constexpr int derivative_order = 0;
template <class Input, class Gradient, class Hessian, int Order>
inline constexpr int derivative_order<differentiated<Input, Gradient, Hessian, Order>> = Order;

template <class T>
inline constexpr bool is_gradient_scale = false;
template <class Input>
inline constexpr bool is_gradient_scale<gradient_scale<Input>> = true;

template <class T>
inline constexpr bool is_request = derivative_order<T> != 0 || is_gradient_scale<T>;

//! A call's operand in the library's own types: a view, a number, or a request around one.
template <class T>
auto as_argument(T& x) {
  if constexpr (is_request<std::remove_cv_t<T>>) {
    return x;
  } else {
    return as_input(x);
  }
}

//! The view or number that the functor reads.
template <class Argument>
const auto& input_of(const Argument& argument) {
  if constexpr (is_request<Argument>) {
    return argument.input;
  } else {
    return argument;
  }
}

template <class Argument>
using input_t = std::decay_t<decltype(input_of(std::declval<Argument>()))>;

}  // namespace detail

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

}  // namespace lossfold
