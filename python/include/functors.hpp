//! The functors and adaptors that generated sources use beyond the library's, on the CPU and under NVRTC.
#pragma once

#include <lossfold/adaptors.hpp>
#include <lossfold/detail/core/mixed_derivative.hpp>
#include <lossfold/detail/rows/call_types.hpp>
#include <lossfold/losses.hpp>
#include <lossfold/rows.hpp>

#include "fits.hpp"
#include "results.hpp"
#include "split_classes.hpp"
#include "traced.hpp"

namespace lossfold::python {

//! `ignore_nan`, with a run-time switch, so that the CPU needs no second set of kernels.
struct ignoring_nan_if : detail::dropping {
  static constexpr bool reads_target = true;
  bool ignores;

  template <class T, int Arity, class F, class Operands>
  LOSSFOLD_HD bool keeps(const Operands& operands) const {
    return detail::scalar::choose(ignores, detail::ignoring_nan::keeps<T, Arity, F>(operands), true);
  }

  template <class T, int Arity, class F, class Operands>
  LOSSFOLD_HD auto apply(const F& f, const Operands& operands) const {
    return detail::invoke_if<T, Arity>(keeps<T, Arity, F>(operands), f, operands);
  }
};

//! The derivative of `f` by operand `by[0]` and then, unless `by[1]` is negative, by that operand. Each of
//! the `Operands` is a double, or an integer that `f` takes as one.
template <class F, class... Operands>
struct partial_derivative : detail::bulky_functor {
  F f;
  int by[2];

#if defined(__CUDA_ARCH__)
  LOSSFOLD_HD
#else
  LOSSFOLD_OUT_OF_LINE  // Vectorizing it would compile slowly, and gain little.
#endif
  double operator()(Operands... operands) const {
    const int second = by[1];
    const auto found =
        detail::mixed_derivative<double>(f, 1U << by[0], second < 0 ? 0U : 1U << second, operands...);
    return second < 0 ? found.first : found.second;
  }
};

//! A library loss whose options are known to be the defaults, so that the compiler can fold them.
template <class Loss>
struct with_defaults : Loss {
  template <class... Operands>
  LOSSFOLD_HD auto operator()(Operands... operands) const -> decltype(Loss{}(operands...)) {
    return Loss{}(operands...);
  }
};

//! The negative binomial loss of a mean and a size, not of their logarithms.
struct negative_binomial_of_mean {
  template <class T>
  LOSSFOLD_HD T operator()(T mean, T size, T count) const {
    // At a count of zero nothing in the textbook's formula cancels, and it holds at a mean of zero.
    const T factorials =
        lossfold::lgamma(size) - lossfold::lgamma(count + size) + lossfold::lgamma(count + 1);
    const T at_zero = size * lossfold::log1p(mean / size) + factorials +
                      (lossfold::xlogy(count, mean + size) - lossfold::xlogy(count, mean));
    return lossfold::select(count == 0, at_zero,
                            negative_binomial_nll{}(lossfold::log(mean), lossfold::log(size), count));
  }
};

//! 1 for a row without NaN, else 0.
struct is_complete {
  template <class Row>
  LOSSFOLD_HD auto operator()(Row row) const {
    using T = typename Row::context_type::compute_type;
    return lossfold::min(lossfold::select(lossfold::isnan(row), T(0), T(1)));
  }
};

}  // namespace lossfold::python

template <class F, class... Operands>
struct lossfold::detail::adaptors_of<lossfold::python::partial_derivative<F, Operands...>> : adaptor {
  using compute_type = double;
};
