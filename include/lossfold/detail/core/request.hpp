//! The types that `with_grad`, `with_hessian` and `grad_scale` return, and the checks of what arrays hold.
#pragma once

#include <lossfold/detail/core/accumulating.hpp>

namespace lossfold::detail {

// These checks return `auto`, so that they are compiled at once, and their error comes first.

template <class Element>
LOSSFOLD_HD constexpr auto check_input() {
  static_assert(
      !accumulates<stl::remove_const_t<Element>>,
      "lossfold: accumulate marks a loss's output or derivative, as in with_grad(x, accumulate(dx))");
  static_assert(is_element<in_memory_t<stl::remove_const_t<Element>>>,
                "lossfold: an input's elements must be float, double, float16, bfloat16, __half, "
                "__nv_bfloat16, bool or integers; for a member of a struct, use lossfold::field");
}

template <class Element>
LOSSFOLD_HD constexpr auto check_output() {
  static_assert(!stl::is_const_v<Element>,
                "lossfold: an output must be writable, but its elements are const");
}

//! An input with the arrays that receive its derivatives. `hessian` is used only if `Order` is 2.
template <class Input, class Gradient, class Hessian, int Order>
struct differentiated {
  static_assert(is_real<in_memory_t<stl::remove_const_t<typename Gradient::element_type>>> &&
                    is_real<in_memory_t<stl::remove_const_t<typename Hessian::element_type>>>,
                "lossfold: a derivative's elements must be float, double, float16, bfloat16, __half or "
                "__nv_bfloat16");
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
inline constexpr bool is_gradient_scale = is_instance_of<gradient_scale, T>;

template <class T>
inline constexpr bool is_request = derivative_order<T> != 0 || is_gradient_scale<T>;

//! The view or number that the functor reads.
template <class Argument>
LOSSFOLD_HD const auto& input_of(const Argument& argument) {
  if constexpr (is_request<Argument>) {
    return argument.input;
  } else {
    return argument;
  }
}

template <class Argument>
using input_t = stl::decay_t<decltype(input_of(stl::declval<Argument>()))>;

}  // namespace lossfold::detail
