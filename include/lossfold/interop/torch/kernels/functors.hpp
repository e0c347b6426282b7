//! Functors around functors, from which the PyTorch layer builds means and second derivatives.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/invoke.hpp>
#include <lossfold/interop/torch/kernels/kernel.hpp>
#include <lossfold/math.hpp>
#include <lossfold/values.hpp>

#if defined(__CUDACC__)
#define LOSSFOLD_OUT_OF_LINE __host__ __device__ __noinline__
#else
#define LOSSFOLD_OUT_OF_LINE __attribute__((noinline))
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
    return detail::invoke<N>(f, operands).weight;
  }
};

//! `f`, compiled once and not once for each element of a tile: slower to run, much faster to build.
template <class F>
struct out_of_line : variadic<out_of_line<F>> {
  F f;

  explicit out_of_line(const F& inner) : f(inner) {}

  template <class T, int N>
  LOSSFOLD_OUT_OF_LINE T at(values<T, N> operands) const {
    return detail::invoke<N>(f, operands);
  }
};

//! `f` with its first operand added to those of the others that are in `direction`.
template <class F>
struct displaced {
  out_of_line<F> f;
  operand_set direction;

  template <class T, class... Rest>
  LOSSFOLD_HD T operator()(T step, Rest... rest) const {
    constexpr int arity = sizeof...(Rest);
    values<T, arity> operands{{rest...}};
    LOSSFOLD_UNROLL
    for (int i = 0; i < arity; ++i) {
      if ((direction >> i & 1U) != 0) operands[i] += step;
    }
    return f.at(operands);
  }
};

}  // namespace lossfold::pytorch

#undef LOSSFOLD_OUT_OF_LINE
