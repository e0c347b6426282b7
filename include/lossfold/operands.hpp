//! Asking for derivatives: wrappers around a call's operands.
#pragma once

#include <type_traits>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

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
  static_assert(!detail::has_coefficients<std::decay_t<Input>>,
                "lossfold: parameters and linear have a whole Hessian; use with_full_hessian");
  return detail::differentiated<decltype(detail::as_input(x)), decltype(detail::as_output(gradient)),
                                decltype(detail::as_output(hessian)), 2>{
      detail::as_input(x), detail::as_output(gradient), detail::as_output(hessian)};
}

//! As `with_grad`, for `parameters` or `linear`, and overwrites `hessian`, of shape `{n, n}`, with the whole
//! symmetric Hessian by their `n` numbers: at most 16 parameters, or 128 coefficients.
template <class Input, class Gradient, class Hessian>
auto with_full_hessian(const Input& x, Gradient&& gradient, Hessian&& hessian) {
  static_assert(
      detail::has_coefficients<Input>,
      "lossfold: with_full_hessian takes parameters or linear; for an array's diagonal use with_hessian");
  return detail::differentiated<Input, decltype(detail::as_output(gradient)),
                                decltype(detail::as_output(hessian)), 2>{x, detail::as_output(gradient),
                                                                         detail::as_output(hessian)};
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

//! `array` holds `N` numbers, which reach the functor at every element as one `lossfold::values<T, N>`. They
//! are read where the executor runs, so a captured graph sees new values.
template <int N, class Array>
auto parameters(Array&& array) {
  static_assert(N >= 1 && N <= 64, "lossfold: parameters takes 1 to 64 numbers; for more, use linear");
  const auto whole = detail::as_plain_view(array);
  return detail::parameters_view<N, decltype(detail::as_input(whole))>{whole};
}

//! An operand whose element `i` is row `i` of `matrix` times `coefficients`. Derivatives are by the
//! coefficients, and come from the same read of the matrix.
template <class Matrix, class Coefficients>
auto linear(Matrix&& matrix, Coefficients&& coefficients) {
  const auto rows = detail::as_plain_view(matrix);
  const auto vector = detail::as_plain_view(coefficients);
  return detail::linear_view<decltype(detail::as_input(rows)), decltype(detail::as_input(vector))>{rows,
                                                                                                   vector};
}

//! `array` has a number for each range of elements `[offsets[k], offsets[k + 1])`. As an operand it is
//! repeated over its range, and as an output or a gradient reduced over it. Elements in no range are dropped.
//! Offsets that decrease or leave the elements throw on the host, and on a GPU make every output NaN.
template <class Array, class Offsets>
auto segments(Array&& array, Offsets&& offsets) {
  using offsets_view = decltype(detail::as_plain_view(offsets));
  using offset = typename offsets_view::element_type;
  static_assert(std::is_integral_v<offset> && (sizeof(offset) == 4 || sizeof(offset) == 8),
                "lossfold: offsets must be integers of 32 or 64 bits");
  return detail::segments_view<decltype(detail::as_plain_view(array)), offsets_view>{
      detail::as_plain_view(array), detail::as_plain_view(offsets)};
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
