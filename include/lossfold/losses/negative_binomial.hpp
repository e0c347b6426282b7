//! The negative log-likelihood of an overdispersed count.
#pragma once

#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/losses/negative_binomial.hpp>

namespace lossfold {

//! The full negative log-likelihood of a count `y` with mean `m`, size `r` and variance `m + m^2 / r`:
//!
//!     lgamma(r) + lgamma(y + 1) - lgamma(y + r) + r log(1 + m / r) + y log(1 + r / m)
//!
//! It takes `(log(m), log(r), y)`. The count may be fractional, and a negative one gives NaN. In float it is
//! accurate for counts from 0 to 1e6, at any mean and size. It is fastest with one size for each column.
struct negative_binomial_nll {
  static constexpr int column_operand = 1;

  template <class T>
  LOSSFOLD_HD T operator()(T log_mean, T log_size, T count) const {
    using V = detail::value_t<T>;
    const V m = value_of(log_mean);
    const V s = value_of(log_size);
    const V y = value_of(count);
    detail::expansion<V, 3> loss{};
    if constexpr (detail::tries_moderate_form) loss = detail::negative_binomial<V, true>(m, s, y).expand();
    if (detail::scalar::worth_computing(!detail::is_moderate(m, s, y)))
      loss = detail::expand_negative_binomial(m, s, y);
    return detail::chain_loss<3>(loss, log_mean, log_size, count);
  }
};

template <>
struct detail::usual_form<negative_binomial_nll> {
  using type = usual_negative_binomial_nll;
};

}  // namespace lossfold
