//! Functors around functors, from which the PyTorch layer builds means and second derivatives.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/core/mixed_derivative.hpp>
#include <lossfold/detail/torch/kernels/kernel.hpp>
#include <lossfold/math.hpp>
#include <lossfold/values.hpp>

// A GPU uses a rolled loop instead: where a function spills, ptxas 13.0 can lose its caller's registers.
#if defined(__CUDA_ARCH__)
#define LOSSFOLD_OUT_OF_LINE_ON_HOST LOSSFOLD_HD
#elif defined(__CUDACC__)
#define LOSSFOLD_OUT_OF_LINE_ON_HOST __host__ __device__ __noinline__
#else
#define LOSSFOLD_OUT_OF_LINE_ON_HOST __attribute__((noinline))
#endif

namespace lossfold::pytorch {

//! Makes a functor of a class whose member `at` takes all the operands as one `values`.
template <class Derived>
struct variadic {
  template <class T, class... Rest>
  LOSSFOLD_HD T operator()(T first, Rest... rest) const {
    return static_cast<const Derived&>(*this).at(values<T, 1 + sizeof...(Rest)>{{first, rest...}});
  }

 private:
  variadic() = default;
  friend Derived;
};

//! What `f`, which may be an adaptor, adds to a sum.
template <class F>
struct summand : variadic<summand<F>> {
  F f;

  explicit summand(const F& inner) : f(inner) {}

  template <class T, int N>
  LOSSFOLD_HD T at(const values<T, N>& operands) const {
    return detail::without_weight(detail::invoke<N>(f, operands));
  }
};

//! What the adaptor `f` adds to the divisor of a mean.
template <class F>
struct kept_weight : variadic<kept_weight<F>> {
  F f;

  explicit kept_weight(const F& inner) : f(inner) {}

  template <class T, int N>
  LOSSFOLD_HD T at(const values<T, N>& operands) const {
    return detail::weight_of(detail::as_weighted<T>(detail::invoke<N>(f, operands)));
  }
};

//! `f`, compiled once and not once for each element of a tile: slower to run, much faster to build. It
//! must be the outermost functor.
template <class F>
struct bulky : variadic<bulky<F>>, detail::bulky_functor {
  F f;

  explicit bulky(const F& inner) : f(inner) {}

  template <class T, int N>
  LOSSFOLD_OUT_OF_LINE_ON_HOST T at(values<T, N> operands) const {
    return detail::invoke<N>(f, operands);
  }
};

//! `f` with its first operand added to those of the others that are in `direction`.
template <class F>
struct displaced {
  F f;
  operand_set direction;

  template <class T, class... Rest>
  LOSSFOLD_HD T operator()(T step, Rest... rest) const {
    constexpr int arity = sizeof...(Rest);
    values<T, arity> operands{{rest...}};
    LOSSFOLD_UNROLL
    for (int i = 0; i < arity; ++i) {
      if ((direction >> i & 1U) != 0) operands[i] += step;
    }
    return detail::invoke<arity>(f, operands);
  }
};

}  // namespace lossfold::pytorch

namespace lossfold::detail {

//! Its derivatives by its first operand are the `mixed_derivative` of `f` at the others. Its value is zero.
template <class F>
struct differentiated_twice {
  F f;
  pytorch::operand_set along;
  pytorch::operand_set across;

  template <class T, class... Rest>
  LOSSFOLD_HD T operator()(T step, Rest... rest) const {
    const auto found = mixed_derivative<value_t<T>>(f, along, across, value_of(rest)...);
    return lossfold::with_derivatives({step}, 0, {found.first}, {found.second});
  }
};

}  // namespace lossfold::detail

#undef LOSSFOLD_OUT_OF_LINE_ON_HOST
