//! Losses of zero-inflated counts. Such a count is zero with probability `g = sigmoid(gate_logit)`, and
//! otherwise comes from a plain count distribution. If that distribution's loss is `nll`, the loss of a zero
//! is `-log(g + (1 - g) exp(-nll))`, and that of any other count `nll - log(1 - g)`.
#pragma once

#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/core/options.hpp>
#include <lossfold/detail/losses/poisson.hpp>
#include <lossfold/detail/losses/zero_inflation.hpp>

namespace lossfold {

//! The full negative log-likelihood of `(log_rate, gate_logit, count)`, over a Poisson distribution.
struct zero_inflated_poisson_nll {
  template <class T>
  LOSSFOLD_HD T operator()(T log_rate, T gate_logit, T count) const {
    using V = detail::value_t<T>;
    // Not const: GCC would then keep it in memory, and not vectorize the loop around it.
    auto nll = detail::without_last(
        detail::expand_poisson<link::log, constant::exact>(value_of(log_rate), value_of(count), -V(0)));
    return detail::chain_loss<4>(detail::inflate_zeros(nll, value_of(gate_logit), count == 0), log_rate,
                                 count, gate_logit);
  }
};

//! The same of `(log_mean, log_size, gate_logit, count)`, over the distribution of `negative_binomial_nll`.
struct zero_inflated_negative_binomial_nll {
  static constexpr int column_operand = 1;

  template <class T>
  LOSSFOLD_HD T operator()(T log_mean, T log_size, T gate_logit, T count) const {
    using V = detail::value_t<T>;
    const V m = value_of(log_mean);
    const V s = value_of(log_size);
    const V g = value_of(gate_logit);
    const V y = value_of(count);
    detail::expansion<V, 4> loss{};
    if constexpr (detail::tries_moderate_form)
      loss =
          detail::inflate_zeros_moderately(detail::negative_binomial<V, true>(m, s, y).expand(), g, y == 0);
    const bool moderate_counts = detail::is_moderate(m, s, y);
    const bool moderate_gate = detail::is_moderate(g);
    if (detail::scalar::worth_computing(!(moderate_counts & moderate_gate)))
      loss = detail::expand_inflated_negative_binomial(m, s, g, y);
    return detail::chain_loss<5>(loss, log_mean, log_size, count, gate_logit);
  }
};

template <>
struct detail::usual_form<zero_inflated_negative_binomial_nll> {
  using type = usual_inflated_negative_binomial_nll;
};

}  // namespace lossfold
