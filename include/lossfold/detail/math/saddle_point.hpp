//! Parts of the saddle-point form of a count likelihood. The textbook form subtracts terms of size
//! `count * log(count)`, and loses every digit at a large count. This form is a sum of terms
//! `t - log(1 + t)`, where `1 + t` is a ratio such as the mean over the count, and none of them is negative.
#pragma once

#include <lossfold/detail/math/series.hpp>
#include <lossfold/dual.hpp>

namespace lossfold::detail {

//! Whether `exp(x)` needs double, as the likelihood magnifies its rounding error by about `sqrt(count)`.
template <class V>
LOSSFOLD_HD bool magnifies_exp(V count) {
  return scalar::is_float<V> && count > 1024;
}

//! `exp(x) - count`, given `exp(x)`. Where that is too coarse, it is computed again in double.
template <class V>
LOSSFOLD_HD V excess_of_exp([[maybe_unused]] V x, V exp_x, V count) {
  if constexpr (scalar::is_float<V>) {
    if (scalar::worth_computing(magnifies_exp(count))) return scalar::exp_minus(x, count);
  }
  return exp_x - count;
}

//! Whether a ratio with this base-2 logarithm is close enough to one for `log1p_shortfall`.
template <class V>
LOSSFOLD_HD bool is_near_one(V log2) {
  return scalar::abs(log2) < V(log1p_shortfall_reach / ln_2);
}

//! A ratio in two representations: `offset` is accurate near one, and `log2` away from one.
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
