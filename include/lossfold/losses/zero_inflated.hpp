//! Counts with extra zeros: with probability `sigmoid(gate_logit)` the count is zero whatever its mean.
#pragma once

#include <lossfold/autodiff/chain.hpp>
#include <lossfold/config.hpp>
#include <lossfold/losses/negative_binomial.hpp>
#include <lossfold/losses/poisson.hpp>
#include <lossfold/math.hpp>

namespace lossfold {
namespace detail {

//! `log(1 + factor * exp(x))` for a factor in [0, 1] that is not tiny where `x` is large.
template <class V>
LOSSFOLD_HD V scaled_softplus(V factor, V x) {
  constexpr V linear_from = 60;
  const V capped = lossfold::select(x > linear_from, linear_from, x);
  const V t = factor * scalar::exp(capped);
  const V large = scalar::fast_log2_of_normal(1 + t) * V(ln_2) + (x - capped);
  return lossfold::select(t <= 1, log1p_to_one(t), large);
}

//! The loss of the mixture, given the loss `nll` of its count component.
template <class T>
LOSSFOLD_HD T inflate_zeros(const T& nll, const T& gate_logit, bool is_zero) {
  using V = value_t<T>;
  using lossfold::select;
  const V m = value_of(nll);
  const V g = value_of(gate_logit);
  logistic gate(g);
  logistic posterior(g + m);  // That a zero came from the gate.
  const V nonzero = one_minus_exp(m);

  // A zero costs log(1 + (1 - exp(-m)) / (exp(g) + exp(-m))), any other count log(1 + exp(g)) + m.
  const V value = scaled_softplus(select(is_zero, nonzero * posterior.larger, 1),
                                  select(is_zero, select(m < -g, m, -g), g)) +
                  select(is_zero, 0, m);
  const V by_nll = select(is_zero, posterior.complement, 1);
  const V by_gate = select(is_zero, -posterior.probability * gate.complement * nonzero, gate.probability);
  const V by_both = select(is_zero, -posterior.slope(), 0);
  const V by_gate_twice = select(is_zero, by_gate * (posterior.complement - gate.probability), gate.slope());
  return chain({value, {by_nll, by_gate}, {by_both, by_both, by_gate_twice}}, nll, gate_logit);
}

}  // namespace detail

//! The full negative log-likelihood of a zero-inflated Poisson count.
struct zero_inflated_poisson_nll {
  template <class T>
  LOSSFOLD_HD T operator()(T log_rate, T gate_logit, T count) const {
    // The gate explains a zero long before the rate overflows, which would turn the derivatives to NaN.
    const T capped = select(count == 0 && log_rate > 80, detail::with_value(log_rate, 80), log_rate);
    const T nll = poisson_nll<link::log, constant::exact>{}(capped, count);
    return detail::inflate_zeros(nll, gate_logit, count == 0);
  }
};

//! The full negative log-likelihood of a zero-inflated negative binomial count.
struct zero_inflated_negative_binomial_nll {
  template <class T>
  LOSSFOLD_HD T operator()(T log_mean, T log_size, T gate_logit, T count) const {
    return detail::inflate_zeros(negative_binomial_nll{}(log_mean, log_size, count), gate_logit, count == 0);
  }
};

}  // namespace lossfold
