//! The wrappers of operands.hpp, for what device code can hold: numbers, built-in arrays, `lossfold::values`
//! and flat views. They mean the same in a scope (scopes.cuh) as on an executor. NVRTC compiles this header.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/core/held.hpp>
#include <lossfold/reducers.hpp>

namespace lossfold {
namespace detail {

template <class Output>
LOSSFOLD_HD constexpr auto check_accumulated() {
  using element = in_memory_t<typename Output::element_type>;
  static_assert(
      is_element<item_t<element>> || stl::is_same_v<element, partial>,
      "lossfold: accumulate takes an array of numbers, of lossfold::values or of lossfold::partial");
}

}  // namespace detail

//! In a scope, the derivative by a number goes to a variable.
template <class Input, class Gradient, detail::stl::enable_if_t<detail::are_held<Input, Gradient>, int> = 0>
LOSSFOLD_HD auto with_grad(Input&& x, Gradient&& gradient) {
  using output = decltype(detail::held_output(gradient));
  return detail::differentiated<decltype(detail::held_input(x)), output, output, 1>{
      detail::held_input(x), detail::held_output(gradient), {}};
}

//! Only gives the error, which device code would otherwise get as a call to a host function.
template <class Input, class Gradient,
          detail::stl::enable_if_t<detail::has_pointer<Input, Gradient>, int> = 0>
LOSSFOLD_HD auto with_grad(Input&& /*x*/, Gradient&& /*gradient*/) {
  static_assert(detail::dependent_false<Input>, "lossfold: wrap a pointer as lossfold::view(pointer, size)");
  return 0;
}

template <class Output,
          detail::stl::enable_if_t<detail::is_held_array<Output> || detail::is_variable<Output>, int> = 0>
LOSSFOLD_HD auto accumulate(Output&& output) {
  detail::check_accumulated<decltype(detail::held_output(output))>();
  return detail::held_accumulating(detail::held_output(output));
}

template <class Scale, detail::stl::enable_if_t<detail::is_one_number<Scale>, int> = 0>
LOSSFOLD_HD auto grad_scale(const Scale& scale) {
  using number = detail::stl::conditional_t<detail::stl::is_integral_v<Scale>, Scale, double>;
  return detail::gradient_scale<number>{detail::convert<number>(scale)};
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
