//! A call's arguments as types alone, what follows from them, and the misuse that they reveal.
#pragma once

#include <cuda/std/type_traits>

#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/core/tuple.hpp>

namespace lossfold::detail {

//! In place of an element type: one number, passed by value.
struct plain_number {};

//! The element types of an operand and of the derivatives that it asks for.
template <class Element, class Gradient = void, class Hessian = void>
struct operand_of {
  using element = Element;
  using gradient = Gradient;
  //! Where another operand asks for a Hessian, this one's is computed and skipped.
  using hessian = cuda::std::conditional_t<cuda::std::is_void_v<Hessian>, Gradient, Hessian>;
  static constexpr int order = int{!cuda::std::is_void_v<Gradient>} + int{!cuda::std::is_void_v<Hessian>};
  static constexpr bool is_scale = false;
};

template <class Element>
struct scale_of : operand_of<Element> {
  static constexpr bool is_scale = true;
};

//! `Arguments` are an `operand_of` for each operand, and then perhaps a `scale_of`.
template <class... Arguments>
struct signature {
  using scales = positions_of<Arguments::is_scale...>;
  using variables = positions_of<(Arguments::order > 0)...>;
  using compute_type = cuda::std::conditional_t<
      ((cuda::std::is_same_v<typename Arguments::element, double> && !Arguments::is_scale) || ...), double,
      float>;

  template <int I>
  using argument = typename type_list<Arguments...>::template item<I>;

  static constexpr bool scaled = scales::size() > 0;
  static constexpr int arity = static_cast<int>(sizeof...(Arguments) - scales::size());
  static constexpr int directions = static_cast<int>(variables::size());
  static constexpr int last_variable = greatest(variables{});
  static constexpr int order = greatest(indices<0, Arguments::order...>{});

  static_assert(arity > 0, "lossfold: a call needs at least one operand after the functor");
  static_assert(!scaled || (scales::size() == 1 && greatest(scales{}) == arity),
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

}  // namespace lossfold::detail
