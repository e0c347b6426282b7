//! The types that `with_grad`, `with_hessian` and `grad_scale` return, and their traits.
#pragma once

#include <type_traits>

#include <lossfold/detail/call/operand.hpp>

namespace lossfold::detail {

//! An input with the arrays that receive its derivatives. `hessian` is used only if `Order` is 2.
template <class Input, class Gradient, class Hessian, int Order>
struct differentiated {
  static_assert(is_real<in_memory_t<typename Gradient::element_type>> &&
                    is_real<in_memory_t<typename Hessian::element_type>>,
                "lossfold: a derivative's elements must be float, double, float16, bfloat16, __half or "
                "__nv_bfloat16");
  static_assert(!has_coefficients<Input> || !(is_segments<Gradient> || is_segments<Hessian>),
                "lossfold: the derivatives by parameters or by linear go to plain arrays");
  Input input;
  Gradient gradient;
  Hessian hessian;
};

template <class Input>
struct gradient_scale {
  static_assert(!has_coefficients<Input>, "lossfold: grad_scale takes a number or an array");
  Input input;
};

template <class T>
inline constexpr int derivative_order = 0;
template <class Input, class Gradient, class Hessian, int Order>
inline constexpr int derivative_order<differentiated<Input, Gradient, Hessian, Order>> = Order;

template <class T>
inline constexpr bool is_gradient_scale = is_instance_of<gradient_scale, T>;

template <class T>
inline constexpr bool is_request = derivative_order<T> != 0 || is_gradient_scale<T>;

//! Converts a call's argument to the library's own types: a view, a number, or a request around either.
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

//! `request`, with `input` in place of its own.
template <class Old, class Gradient, class Hessian, int Order, class Input>
auto with_input(const differentiated<Old, Gradient, Hessian, Order>& request, const Input& input) {
  return differentiated<Input, Gradient, Hessian, Order>{input, request.gradient, request.hessian};
}

template <class Old, class Input>
auto with_input(const gradient_scale<Old>& /*request*/, const Input& input) {
  return gradient_scale<Input>{input};
}

template <class Argument>
using input_t = std::decay_t<decltype(input_of(std::declval<Argument>()))>;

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
