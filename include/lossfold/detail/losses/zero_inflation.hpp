//! Turns the expansion of a count's loss, `nll`, into that of its zero-inflated mixture. The gate is the
//! component that gives only zeros.
#pragma once

#include <lossfold/detail/losses/negative_binomial.hpp>

namespace lossfold::detail {

//! `log(1 + factor * exp(x))` for a factor in [0, 1] that is not tiny where `x` is large.
template <class V>
LOSSFOLD_HD V scaled_softplus(V factor, V x) {
  constexpr V linear_from = 60;
  const V capped = lossfold::select(x > linear_from, linear_from, x);
  const V t = factor * scalar::exp(capped);
  const V large = scalar::fast_log2_of_normal(1 + t) * V(ln_2) + (x - capped);
  return lossfold::select(t <= 1, log1p_to_one(t), large);
}

//! The chain rule for `mixture(nll, gate)`. Where the gate alone explains a zero, the derivative by `nll` is
//! zero, and the derivatives of `nll` are dropped even if they overflow.
template <class V, int K, int... Is, int... Js>
LOSSFOLD_HD expansion<V, K + 1> compose_with_gate(const expansion<V, 2>& mixture, const expansion<V, K>& nll,
                                                  indices<Is...> /*slopes*/, indices<Js...> /*curvatures*/) {
  const V by_nll = mixture.slopes[0];
  const V by_nll_twice = mixture.curvatures[0];
  return {mixture.value,
          {unless_zero(by_nll, nll.slopes[Is])..., mixture.slopes[1]},
          {(unless_zero(by_nll, nll.curvatures[Js]) +
            unless_zero(unless_zero(by_nll_twice, nll.slopes[curvature_row<Js>]),
                        nll.slopes[curvature_column<Js>]))...,
           unless_zero(mixture.curvatures[1], nll.slopes[Is])..., mixture.curvatures[2]}};
}

//! The loss of the mixture, given that of its count component. The gate logit `g` becomes the last argument.
template <class V, int K>
LOSSFOLD_HD expansion<V, K + 1> inflate_zeros(const expansion<V, K>& nll, V g, bool is_zero) {
  using lossfold::select;
  const V m = nll.value;
  // The logit of the probability that a zero came from the gate. The cap keeps it -inf, not NaN, at g = -inf.
  const V evidence = g + at_most(m, V(scalar::largest<V>));
  logistic gate(g);
  logistic posterior(evidence);
  const V nonzero = one_minus_exp(m);

  // A zero costs log(1 + (1 - exp(-m)) / (exp(g) + exp(-m))), any other count log(1 + exp(g)) + m.
  const V value = scaled_softplus(select(is_zero, nonzero * posterior.larger, 1),
                                  select(is_zero, select(m < -g, m, -g), g)) +
                  select(is_zero, 0, m);
  const bool undefined = scalar::is_nan(evidence);
  const V by_nll = select(undefined, evidence, select(is_zero, posterior.complement, 1));
  const V by_gate =
      select(undefined, evidence,
             select(is_zero, -posterior.probability * gate.complement * nonzero, gate.probability));
  const V by_both = select(is_zero, -posterior.slope(), 0);

  const V by_gate_twice = select(is_zero, by_gate * (posterior.complement - gate.probability), gate.slope());
  return compose_with_gate(expansion<V, 2>{value, {by_nll, by_gate}, {by_both, by_both, by_gate_twice}}, nll,
                           make_indices<K>{}, curvature_positions<K>{});
}

//! The same for a moderate gate logit, whose odds cannot overflow.
template <class V, int K>
LOSSFOLD_HD expansion<V, K + 1> inflate_zeros_moderately(const expansion<V, K>& nll, V g, bool is_zero) {
  using lossfold::select;
  const V m = nll.value;
  const V odds = exp_of_moderate(-g);           // That a count is not from the gate.
  const V zero_odds = exp_of_moderate(-g - m);  // That a zero is not from the gate.
  const V gate = scalar::fast_reciprocal(1 + odds);
  const V inverse = scalar::fast_reciprocal(select(is_zero, 1 + zero_odds, odds));

  const V t = select(is_zero, odds * one_minus_exp(m), 1) * inverse;
  const V logarithm = select(t <= 1, log1p_to_one(t), scalar::fast_log2_of_normal(1 + t) * V(ln_2));
  const V by_nll = select(is_zero, zero_odds * inverse, 1);
  const V by_gate = select(is_zero, -t, 1) * gate;
  const V by_both = select(is_zero, -by_nll * inverse, 0);
  const V by_gate_twice = by_gate * select(is_zero, by_nll - gate, odds * gate);
  return compose_with_gate(
      expansion<V, 2>{
          logarithm + select(is_zero, 0, m), {by_nll, by_gate}, {by_both, by_both, by_gate_twice}},
      nll, make_indices<K>{}, curvature_positions<K>{});
}

template <class V>
LOSSFOLD_HD expansion<V, 4> expand_inflated_negative_binomial(V log_mean, V log_size, V gate_logit, V count) {
  // Not const: GCC would then keep it in memory, and not vectorize the loop around it.
  auto nll = expand_negative_binomial(log_mean, log_size, count);
  return inflate_zeros(nll, gate_logit, count == 0);
}

//! Out of line only in float, for the same reason as `expand_negative_binomial`.
LOSSFOLD_COLD expansion<float, 4> expand_inflated_negative_binomial(float log_mean, float log_size,
                                                                    float gate_logit, float count) {
  return expand_inflated_negative_binomial<float>(log_mean, log_size, gate_logit, count);
}

struct usual_inflated_negative_binomial_nll : for_usual_sizes {
  template <class T>
  LOSSFOLD_HD T operator()(T log_mean, T log_size, T gate_logit, T count) const {
    negative_binomial<value_t<T>, false> general(value_of(log_mean), value_of(log_size), value_of(count));
    auto nll = general.expand();
    auto loss = inflate_zeros(nll, value_of(gate_logit), value_of(count) == 0);
    return chain_loss<5>(loss, log_mean, log_size, count, gate_logit);
  }
};

}  // namespace lossfold::detail
