//! How a prediction stands for a positive mean.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/math/elementary.hpp>
#include <lossfold/math/logistic.hpp>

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

template <link Link, class T>
LOSSFOLD_HD T log_mean_of(const T& x) {
  if constexpr (Link == link::log) {
    return x;
  } else {
    return lossfold::log(mean_of<Link>(x));
  }
}

}  // namespace detail
}  // namespace lossfold
