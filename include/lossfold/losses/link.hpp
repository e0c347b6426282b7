//! How a prediction stands for a positive mean.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/math/limits.hpp>
#include <lossfold/math/elementary.hpp>
#include <lossfold/math/logistic.hpp>
#include <lossfold/math/piecewise.hpp>

namespace lossfold {

enum class link : unsigned char {
  log,       //!< The mean is `exp(x)`.
  identity,  //!< The mean is `x`.
  softplus,  //!< The mean is `softplus(x)`.
};

namespace detail {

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

//! A mean `m` as a function of `x`, in terms that stay in range where `m` or `1 / m` does not. With `k` zero
//! if `is_linear` and else one, `m' = slope * m^k` and `m m'' / m'^2 = k + bend`.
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
    // Below zero the mean is exp(x) (1 - shortfall).
    logistic s(x);
    const bool below = x < 0;
    const V shortfall = s.shortfall();
    return {mean, scalar::log(lossfold::select(below, 1 - shortfall, mean)) + lossfold::select(below, x, 0),
            !below, s.larger / lossfold::select(below, 1 - shortfall, 1),
            lossfold::select(below, -shortfall, unless_zero(s.odds, mean))};
  }
}

}  // namespace detail
}  // namespace lossfold
