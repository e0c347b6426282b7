//! The logistic function on plain numbers, from which sigmoid, softplus and the losses on logits are built.
#pragma once

#include <lossfold/detail/math/series.hpp>
#include <lossfold/dual.hpp>

namespace lossfold::detail {

//! The two probabilities that a logit `x` stands for. Each is computed directly, since `1 - p` would lose
//! every digit of the smaller one.
template <class V>
struct logistic {
  V odds;         //!< `exp(-|x|)`, the smaller probability over the larger.
  V larger;       //!< `sigmoid(|x|)`
  V probability;  //!< `sigmoid(x)`
  V complement;   //!< `sigmoid(-x)`

  LOSSFOLD_HD explicit logistic(V x)
      : odds(scalar::exp(-scalar::abs(x))),
        larger(scalar::fast_reciprocal(1 + odds)),
        probability(lossfold::select(x < 0, odds * larger, larger)),
        complement(lossfold::select(x < 0, larger, odds * larger)) {}

  //! The derivative of `probability`.
  LOSSFOLD_HD V slope() const { return odds * larger * larger; }

  //! `softplus(-|x|)`.
  LOSSFOLD_HD V tail() const { return log1p_to_one(odds); }

  //! `1 - tail() / odds`, by a polynomial, since that difference cancels for small odds.
  LOSSFOLD_HD V shortfall() const { return odds * horner(coefficients::log1p_to_one<V>(), odds); }
};

}  // namespace lossfold::detail
