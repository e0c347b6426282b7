//! Applies a link function to a prediction.
#pragma once

#include <lossfold/losses/link.hpp>
#include <lossfold/math/elementary.hpp>
#include <lossfold/math/logistic.hpp>

namespace lossfold::detail {

template <link Link, class T>
LOSSFOLD_HD T mean_of(const T& x) {
  if constexpr (Link == link::log) {
    return lossfold::exp(x);
  } else if constexpr (Link == link::softplus) {
    return lossfold::softplus(x);
  } else {
    return x;
  }
}

//! A mean `m` and its derivatives by the prediction, in a form that stays finite where `m` or `1 / m`
//! overflows. With `k = 0` if `is_linear` and `k = 1` otherwise, `m' = slope * m^k` and
//! `m m'' / m'^2 = k + bend`.
template <class V>
struct linked_mean {
  V value;
  V log;
  bool is_linear;
  V slope;
  V bend;
};

template <link Link, class V>
LOSSFOLD_HD linked_mean<V> link_at(V x) {
  const V mean = mean_of<Link>(x);
  if constexpr (Link == link::log) {
    return {mean, x, false, 1, 0};
  } else if constexpr (Link == link::identity) {
    return {mean, scalar::log(x), true, 1, 0};
  } else {
    // Below zero the mean is exp(x) (1 - shortfall), whose logarithm is known even where it underflows.
    logistic s(x);
    const bool below = x < 0;
    const V shortfall = s.shortfall();
    return {mean, scalar::log(lossfold::select(below, 1 - shortfall, mean)) + lossfold::select(below, x, 0),
            !below, s.larger / lossfold::select(below, 1 - shortfall, 1),
            lossfold::select(below, -shortfall, unless_zero(s.odds, mean))};
  }
}

}  // namespace lossfold::detail
