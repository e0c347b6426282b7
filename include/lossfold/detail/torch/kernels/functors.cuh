//! Wrappers of a user's functor, from which the PyTorch layer builds weighted means and second derivatives.
#pragma once

#include <lossfold/detail/core/mixed_derivative.hpp>
#include <lossfold/detail/torch/kernels/compiled_call.hpp>
#include <lossfold/math.hpp>

namespace lossfold::detail::pytorch {

//! `result`, unless it holds several.
template <class Result>
LOSSFOLD_HD auto only_result(const Result& result) {
  static_assert(item_count<Result> == 0,
                "lossfold: a PyTorch operation has one result; return one number from the functor, or write "
                "the loss for the Python package, which takes several");
  if constexpr (item_count<Result> == 0) {
    return result;
  } else {
    return result[0];
  }
}

//! What an element adds to the numerator of the adaptor `f`'s mean. Unlike `f`, this is a plain functor.
template <class F>
struct summand {
  F f;

  template <class T, class... Rest>
  LOSSFOLD_HD T operator()(T first, Rest... rest) const {
    constexpr int arity = 1 + sizeof...(Rest);
    return only_result(without_weight(detail::invoke<arity>(f, values<T, arity>{{first, rest...}})));
  }
};

//! What an element adds to the denominator of the adaptor `f`'s mean.
template <class F>
struct kept_weight {
  F f;

  template <class T, class... Rest>
  LOSSFOLD_HD T operator()(T first, Rest... rest) const {
    constexpr int arity = 1 + sizeof...(Rest);
    return weight_of(as_weighted<T>(detail::invoke<arity>(f, values<T, arity>{{first, rest...}})));
  }
};

//! Takes a dummy operand before those of `f`. Its first and second derivatives by the dummy are those of `f`
//! by the operands that `order` chooses at run time, so one instantiation serves every pair. Its value is 0.
//!
//! To build quickly, it is compiled once and not for each element of a tile: out of line on the host, and
//! in a rolled loop on a GPU, where ptxas 13.0 can lose the caller's registers if a callee spills.
template <class F>
struct differentiated_twice : bulky_functor {
  F f;
  derivative_order order;

  template <class T, class... Rest>
#if defined(__CUDA_ARCH__)
  LOSSFOLD_HD
#else
  __host__ __device__ __noinline__
#endif
  T operator()(T dummy, Rest... rest) const {
    const auto found =
        mixed_derivative<value_t<T>>(f, 1U << order.first, 1U << order.second, value_of(rest)...);
    return lossfold::with_derivatives({dummy}, 0, {found.first}, {found.second});
  }
};

}  // namespace lossfold::detail::pytorch
