//! What the host does with a request for derivatives (core/request.hpp), and the traits that only it needs.
#pragma once

#include <type_traits>

#include <lossfold/detail/call/operand.hpp>

namespace lossfold::detail {

//! `request`, with views that the driver can describe.
template <class Input, class Gradient, class Hessian, int Order>
auto with_views(const differentiated<Input, Gradient, Hessian, Order>& request) {
  static_assert(!has_coefficients<Input> || !(is_segments<Gradient> || is_segments<Hessian>),
                "lossfold: the derivatives by parameters or by linear go to plain arrays");
  if constexpr (is_thread_items<Input> || is_thread_items<Gradient> || is_thread_number<Gradient>) {
    using output = decltype(as_output(request.gradient));
    return differentiated<decltype(as_input(request.input)), output, output, Order>{
        as_input(request.input), as_output(request.gradient), {}};
  } else {
    return request;
  }
}

//! Converts a call's argument to the library's own types: a view, a number, or a request around either.
template <class T>
auto as_argument(T& x) {
  if constexpr (derivative_order<std::remove_cv_t<T>> != 0) {
    return with_views(x);
  } else if constexpr (is_gradient_scale<std::remove_cv_t<T>>) {
    return x;
  } else {
    return as_input(x);
  }
}

//! `request`, with `input` in place of its own.
template <class Old, class Gradient, class Hessian, int Order, class Input>
auto with_input(const differentiated<Old, Gradient, Hessian, Order>& request, const Input& input) {
  return differentiated<Input, Gradient, Hessian, Order>{input, request.gradient, request.hessian};
}

template <class Old, class Input>
auto with_input(const gradient_scale<Old>& /*request*/, const Input& input) {
  return gradient_scale<Input>{input};
}

//! Whether an output, or a derivative that an argument asks for, is made of doubles.
template <class T, class = void>
inline constexpr bool holds_doubles = false;
template <class View>
inline constexpr bool holds_doubles<View, std::void_t<typename View::element_type>> =
    std::is_same_v<item_t<in_memory_t<typename View::element_type>>, double>;
template <class Input, class Gradient, class Hessian, int Order>
inline constexpr bool holds_doubles<differentiated<Input, Gradient, Hessian, Order>> =
    holds_doubles<Gradient> || holds_doubles<Hessian>;

template <class Argument>
inline constexpr bool has_segments = is_segments<input_t<Argument>>;
template <class Input, class Gradient, class Hessian, int Order>
inline constexpr bool has_segments<differentiated<Input, Gradient, Hessian, Order>> =
    is_segments<Input> || is_segments<Gradient> || is_segments<Hessian>;

}  // namespace lossfold::detail
