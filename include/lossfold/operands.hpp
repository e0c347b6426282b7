//! Wrappers for a call's operands. They ask for derivatives, or change how an array maps to the elements.
//!
//! They copy no elements. The call checks their shapes, and throws `std::invalid_argument` if invalid.
//! kernel_operands.hpp has the overloads that device code can call too.
#pragma once

#include <type_traits>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/call/member.hpp>
#include <lossfold/detail/call/request.hpp>
#include <lossfold/kernel_operands.hpp>

namespace lossfold {

//! Passes `x` as an operand, and has the call overwrite `gradient` with the result's derivative by `x`. If
//! the result has several elements, their sum is differentiated.
//!
//! Like every output, `gradient` is summed down to its own shape. It may be the same array as `x`, and must
//! overlap nothing else.
template <class Input, class Gradient,
          std::enable_if_t<!detail::is_head<std::decay_t<Input>> && !detail::are_held<Input, Gradient> &&
                               !detail::has_pointer<Input, Gradient>,
                           int> = 0>
auto with_grad(Input&& x, Gradient&& gradient) {
  using output = decltype(detail::as_output(gradient));
  return detail::differentiated<decltype(detail::as_input(x)), output, output, 1>{
      detail::as_input(x), detail::as_output(gradient), {}};
}

//! As `with_grad`, and also overwrites `hessian` with the Hessian's diagonal. The call must be a sum, or a
//! mean whose weights are not differentiated.
template <class Input, class Gradient, class Hessian>
auto with_hessian(Input&& x, Gradient&& gradient, Hessian&& hessian) {
  static_assert(!detail::is_head<std::decay_t<Input>>, "lossfold: a head has no Hessian; use with_grad");
  static_assert(!detail::has_coefficients<std::decay_t<Input>>,
                "lossfold: parameters and linear have a whole Hessian; use with_full_hessian");
  return detail::differentiated<decltype(detail::as_input(x)), decltype(detail::as_output(gradient)),
                                decltype(detail::as_output(hessian)), 2>{
      detail::as_input(x), detail::as_output(gradient), detail::as_output(hessian)};
}

//! As `with_grad`, for an `x` that is `parameters` or `linear` with `n` numbers. It also overwrites
//! `hessian`, of shape `{n, n}`, with the whole symmetric Hessian. `n` is at most 16 for `parameters`, and
//! 128 for `linear`.
template <class Input, class Gradient, class Hessian>
auto with_full_hessian(const Input& x, Gradient&& gradient, Hessian&& hessian) {
  static_assert(
      detail::has_coefficients<Input>,
      "lossfold: with_full_hessian takes parameters or linear; for an array's diagonal use with_hessian");
  return detail::differentiated<Input, decltype(detail::as_output(gradient)),
                                decltype(detail::as_output(hessian)), 2>{x, detail::as_output(gradient),
                                                                         detail::as_output(hessian)};
}

//! Marks an output or a derivative that the call adds to, and does not overwrite. The addition is in at least
//! the compute type, and its sum is rounded once to the array's type. It uses no atomics, so calls that add
//! to one array must not run at the same time.
template <class Output,
          std::enable_if_t<!detail::is_held_array<Output> && !detail::is_variable<Output>, int> = 0>
auto accumulate(Output&& output) {
  detail::check_accumulated<decltype(detail::as_output(output))>();
  return detail::as_accumulating(detail::as_output(output));
}

//! Multiplies a call's derivatives, but not its value, by `scale`, before they are summed or rounded to 16
//! bits. Pass it as the call's last argument.
//!
//! `scale` is a number, or an array that broadcasts to the output's shape: one element for a loss scale, or
//! the upstream gradient of each element of the output.
template <class Scale, std::enable_if_t<!detail::is_one_number<Scale>, int> = 0>
auto grad_scale(Scale&& scale) {
  static_assert(!detail::has_coefficients<std::decay_t<Scale>>,
                "lossfold: grad_scale takes a number or an array");
  return detail::gradient_scale<decltype(detail::as_input(scale))>{detail::as_input(scale)};
}

//! A strided view of one member of each struct in `array`, as in `field(points, &float4::y)`. It can be an
//! operand or an output. A member that is itself an array adds a last axis.
template <class Array, class Member, class Struct>
auto field(Array&& array, Member Struct::* member) {
  return detail::view_of_member(detail::as_plain_view(array), member);
}

//! Marks an operand of a row loss that has one number for each row, such as a label. `array` has the other
//! operands' shape without the rows' axis, and so does the gradient by it. An output or a gradient scale of
//! that shape may be marked too.
template <class Array>
auto per_row(Array&& array) {
  using operand = decltype(detail::as_operand(array));
  if constexpr (detail::is_flat_view<operand> || detail::is_strided_view<operand> ||
                detail::is_iterator_view<operand>) {
    return detail::per_row_view<operand>{detail::as_operand(array)};
  } else {
    return detail::as_operand(array);
  }
}

//! Marks an operand of a row loss whose rows have a length of their own, of at most 1024, such as a teacher's
//! top-k values or indices. Along the other axes it broadcasts as usual. See `gather`.
template <class Array>
auto short_rows(Array&& array) {
  using operand = decltype(detail::as_operand(array));
  static_assert(
      detail::is_flat_view<operand> || detail::is_strided_view<operand> || detail::is_iterator_view<operand>,
      "lossfold: short_rows takes a plain array; put with_grad around it");
  return detail::short_rows_view<operand>{detail::as_operand(array)};
}

//! An operand of `N` numbers, from 1 to 64, that reach the functor at every element as one
//! `lossfold::values<T, N>`. They are read when the call runs, so a captured graph sees new values.
template <int N, class Array>
auto parameters(Array&& array) {
  static_assert(N >= 1 && N <= 64, "lossfold: parameters takes 1 to 64 numbers; for more, use linear");
  const auto whole = detail::as_plain_view(array);
  return detail::parameters_view<N, decltype(detail::as_input(whole))>{whole};
}

//! An operand whose element `i` is row `i` of `matrix` times the vector `coefficients`. The product is never
//! stored. Derivatives are by the coefficients, and come from the same read of the matrix. For a matrix of
//! coefficients, see heads.hpp.
template <class Matrix, class Coefficients>
auto linear(Matrix&& matrix, Coefficients&& coefficients) {
  const auto rows = detail::as_plain_view(matrix);
  const auto vector = detail::as_plain_view(coefficients);
  return detail::linear_view<decltype(detail::as_input(rows)), decltype(detail::as_input(vector))>{rows,
                                                                                                   vector};
}

//! Marks `array` as having one number for each segment, where segment `k` is the elements from `offsets[k]`
//! up to `offsets[k + 1]`. An operand is repeated over its segment, and an output or a gradient is reduced
//! over it. Elements in no segment are dropped.
//!
//! `offsets` holds 32-bit or 64-bit integers. If they decrease or are out of range, the host executor throws
//! `std::invalid_argument`, and a GPU makes every output NaN.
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
