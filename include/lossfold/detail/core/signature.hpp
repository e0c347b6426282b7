//! What the compiler can tell from a call's argument types, and the misuse that it can stop.
#pragma once

#include <algorithm>
#include <type_traits>

#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/core/tuple.hpp>
#include <lossfold/operands.hpp>

namespace lossfold::detail {

template <class Input, bool = is_view<Input>>
inline constexpr bool is_double_array = false;
template <class Input>
inline constexpr bool is_double_array<Input, true> =
    std::is_same_v<const typename Input::element_type, const double>;

template <class Argument>
inline constexpr bool has_strides = is_strided_view<input_t<Argument>>;
template <class Input, class Gradient, class Hessian, int Order>
inline constexpr bool has_strides<differentiated<Input, Gradient, Hessian, Order>> =
    is_strided_view<Input> || is_strided_view<Gradient> || is_strided_view<Hessian>;

//! The positions of the flags that are set.
template <int Position, int... Found>
constexpr indices<Found...> positions(indices<Found...> found, indices<> /*flags*/) {
  return found;
}

template <int Position, int... Found, int Flag, int... Flags>
constexpr auto positions(indices<Found...> /*found*/, indices<Flag, Flags...> /*flags*/) {
  using next = std::conditional_t<Flag != 0, indices<Found..., Position>, indices<Found...>>;
  return positions<Position + 1>(next{}, indices<Flags...>{});
}

template <int... Is>
constexpr int last_of(indices<Is...> /*ascending*/) {
  return std::max({-1, Is...});
}

template <class... Arguments>
struct signature {
  using scales = decltype(positions<0>(indices<>{}, indices<is_gradient_scale<Arguments>...>{}));
  using variables = decltype(positions<0>(indices<>{}, indices<derivative_order<Arguments>...>{}));
  using compute_type =
      std::conditional_t<((is_double_array<input_t<Arguments>> && !is_gradient_scale<Arguments>) || ...),
                         double, float>;

  static constexpr bool scaled = scales::size() > 0;
  static constexpr int arity = static_cast<int>(sizeof...(Arguments) - scales::size());
  static constexpr int directions = static_cast<int>(variables::size());
  static constexpr int last_variable = last_of(variables{});
  static constexpr int order = std::max({0, derivative_order<Arguments>...});
  static constexpr bool flat = !(has_strides<Arguments> || ...);

  static_assert(arity > 0, "lossfold: a call needs at least one operand after the functor");
  static_assert(!scaled || (scales::size() == 1 && last_of(scales{}) == arity),
                "lossfold: grad_scale comes once, as the last argument");
  static_assert(!scaled || directions > 0,
                "lossfold: grad_scale scales derivatives; ask for one with with_grad or with_hessian");
};

//! Stops the compiler, with advice, unless `F` can be called as `Signature` needs.
template <class F, class Signature>
constexpr bool check_functor() {
  using number = typename Signature::compute_type;
  using operands = loss_operands<F, Signature::arity>;
  constexpr bool callable = accepts<innermost_t<F>, number>(operands{});
  static_assert(callable,
                "lossfold: the functor needs a const call operator with one parameter for each operand "
                "(weighted and masked each take one operand more)");
  if constexpr (callable && Signature::directions > 0) {
    constexpr bool differentiable =
        accepts<innermost_t<F>, dual<number, Signature::directions, Signature::order>>(operands{});
    static_assert(differentiable,
                  "lossfold: this functor cannot be differentiated; make its call operator a template, "
                  "template <class T> LOSSFOLD_HD T operator()(T...) const, or give it a gradient() member");
    return differentiable;
  } else {
    return callable;
  }
}

template <class Element, class Answer>
inline constexpr bool can_hold =
    std::is_floating_point_v<Answer> ? is_real<Element> : std::is_constructible_v<Element, Answer>;

}  // namespace lossfold::detail
