//! The parts of a count likelihood's saddle-point form, in which no large terms cancel.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/math/scalar.hpp>
#include <lossfold/detail/math/series.hpp>
#include <lossfold/math/piecewise.hpp>

namespace lossfold::detail {

//! The likelihood magnifies the rounding of `exp(x)` by about `sqrt(count)`. Whether that is too much.
template <class V>
LOSSFOLD_HD bool magnifies_exp(V count) {
  return scalar::is_float<V> && count > 1024;
}

//! `exp(x) - count`, given `exp(x)`.
template <class V>
LOSSFOLD_HD V excess_of_exp([[maybe_unused]] V x, V exp_x, V count) {
  if constexpr (scalar::is_float<V>) {
    if (scalar::worth_computing(magnifies_exp(count))) return scalar::exp_minus(x, count);
  }
  return exp_x - count;
}

//! Whether a ratio with this logarithm is close enough to one for the series.
template <class V>
LOSSFOLD_HD bool is_near_one(V log2) {
  return scalar::abs(log2) < V(log1p_shortfall_reach / ln_2);
}

//! A ratio known in two ways: `offset` is accurate near one, and `log2` away from it.
template <class V>
struct ratio {
  V offset;  //!< The ratio less one.
  V log2;
  bool near_one = is_near_one(log2);

  LOSSFOLD_HD V log() const {
    return lossfold::select(near_one, offset - offset * log1p_shortfall(offset), log2 * V(ln_2));
  }

  //! `weight * (offset - log())`, which is never negative, given `excess = weight * offset`.
  LOSSFOLD_HD V divergence(V weight, V excess) const {
    return lossfold::select(near_one, excess * log1p_shortfall(offset), excess - weight * V(ln_2) * log2);
  }
};

}  // namespace lossfold::detail
