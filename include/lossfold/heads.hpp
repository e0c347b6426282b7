//! Heads: operands that stand for a matrix product, such as a classifier's logits, which is never whole in
//! memory. interop/cublas.hpp and interop/cblas.hpp include this header, and supply the products.
//!
//! The products concept. An object that is cheap to copy, with these members:
//! - `static constexpr bool on_device`: whether it serves a `device_executor`, or else a `host_executor`.
//! - `static constexpr bool takes_16_bits`: whether it multiplies `float16` and `bfloat16` into float. If
//! not,
//!   such arrays are copied to float.
//! - `static constexpr index_t alignment`: addresses, pitches, and the numbers of classes and features are
//!   padded to multiples of this many elements. It is a power of two, up to 32 on a GPU and 2 on the host.
//! - `operator()(executor, result, a, b, adds) const`: `result = a b`, or `result += a b` if `adds`, on the
//!   executor's stream. The three are `strided_view`s with two axes, and never empty. `result` is row-major,
//!   and holds double if `a` and `b` do, and otherwise float. Each of those is row-major or column-major.
#pragma once

#include <type_traits>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/heads/call.hpp>
#include <lossfold/reduce.hpp>

namespace lossfold {

//! In `with_grad` of a head, it stands in place of a gradient that is not wanted.
struct frozen_t {};
inline constexpr frozen_t frozen{};

namespace detail {

template <class Products>
using if_products = std::enable_if_t<std::is_same_v<decltype(Products::takes_16_bits), const bool>, int>;

template <class Array>
using head_element = portable_t<std::remove_const_t<typename Array::element_type>>;

//! The type in which a hidden state and a weight are multiplied.
template <class Products, class Hidden, class Weight>
using product_operand = std::conditional_t<
    std::is_same_v<Hidden, double> || std::is_same_v<Weight, double>, double,
    std::conditional_t<std::is_same_v<Hidden, Weight> && Products::takes_16_bits, Hidden, float>>;

template <class Gradient>
typed_layout head_gradient([[maybe_unused]] Gradient& gradient, [[maybe_unused]] const char* name) {
  if constexpr (std::is_same_v<std::remove_const_t<Gradient>, frozen_t>) {
    return {};
  } else {
    return typed_layout_of(as_output(gradient), name);
  }
}

}  // namespace detail

//! The operand `hidden weight^T`, of shape `{rows, classes}`, for a row loss or an elementwise one. `hidden`
//! has shape `{rows, features}`, and `weight` `{classes, features}`. The loss sees floats, or doubles if
//! either holds doubles. Rows that the adaptors drop are never multiplied; to count them a call synchronizes
//! the stream once, unless that is being captured.
//!
//! `linear(...).in_chunks_of(rows)` limits how many rows are in memory at once.
template <class Products, class Hidden, class Weight, detail::if_products<Products> = 0>
auto linear(const Products& products, Hidden&& hidden, Weight&& weight) {
  const auto state = detail::as_plain_view(hidden);
  const auto matrix = detail::as_plain_view(weight);
  using operand = detail::product_operand<Products, detail::head_element<decltype(detail::as_input(state))>,
                                          detail::head_element<decltype(detail::as_input(matrix))>>;
  detail::head_view<Products, operand, false> head{{}, products, {}};
  head.arrays.hidden = detail::typed_layout_of(state, "linear's hidden state");
  head.arrays.weight = detail::typed_layout_of(matrix, "linear's weight");
  return head;
}

//! The same plus `bias`, which has one number for each class.
template <class Products, class Hidden, class Weight, class Bias, detail::if_products<Products> = 0>
auto linear(const Products& products, Hidden&& hidden, Weight&& weight, Bias&& bias) {
  auto head = lossfold::linear(products, hidden, weight);
  head.arrays.bias = detail::typed_layout_of(detail::as_input(bias), "linear's bias");
  return head;
}

//! `with_grad` for a head. Each gradient has its array's shape, and may be `frozen` or inside `accumulate`.
//! It is summed in the logits' type, and rounded once. No output of the call may overlap another array.
template <class Head, class ByHidden, class ByWeight = const frozen_t&, class ByBias = const frozen_t&,
          std::enable_if_t<detail::is_head<Head>, int> = 0>
auto with_grad(const Head& head, ByHidden&& by_hidden, ByWeight&& by_weight = frozen,
               ByBias&& by_bias = frozen) {
  static_assert(
      !(std::is_same_v<std::decay_t<ByHidden>, frozen_t> &&
        std::is_same_v<std::decay_t<ByWeight>, frozen_t> && std::is_same_v<std::decay_t<ByBias>, frozen_t>),
      "lossfold: every gradient is frozen; pass the head without with_grad");
  typename Head::learning learning{{}, head.products, head.arrays};
  learning.arrays.by_hidden = detail::head_gradient(by_hidden, "the gradient of linear's hidden state");
  learning.arrays.by_weight = detail::head_gradient(by_weight, "the gradient of linear's weight");
  learning.arrays.by_bias = detail::head_gradient(by_bias, "the gradient of linear's bias");
  return learning;
}

}  // namespace lossfold

LOSSFOLD_END_HEADER
