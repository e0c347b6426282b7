//! Unit deviances of the generalized linear models for positive amounts.
#pragma once

#include <lossfold/autodiff/chain.hpp>
#include <lossfold/config.hpp>
#include <lossfold/detail/core/parameter.hpp>
#include <lossfold/losses/link.hpp>
#include <lossfold/math.hpp>

namespace lossfold {

//! `2 (y / mean - log(y / mean) - 1)` for `y > 0`, where the link turns `x` into the mean.
template <link Link = link::log>
struct gamma_deviance {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T target) const {
    const T log_mean = detail::log_mean_of<Link>(x);
    const auto y = detail::value_of(target);
    const auto log_ratio = log(y) - detail::value_of(log_mean);
    const auto excess = expm1(log_ratio);
    const auto ratio = exp(log_ratio);
    // By hand, since the chain rule through log(y) cancels in the second derivative.
    return 2 * detail::chain({excess - log_ratio, {-excess, excess / y}, {ratio, -ratio / y, 1 / y / y}},
                             log_mean, target);
  }
};

//! The deviance of a target `y >= 0` whose variance is proportional to `mean^power`. Power 1 is Poisson's and
//! 2 is Gamma's, and the loss is as accurate near them as anywhere. From 2 on, a zero target costs infinity.
template <link Link = link::log>
class tweedie_deviance {
 public:
  LOSSFOLD_HD explicit tweedie_deviance(double power)
      : power_(detail::checked("tweedie_deviance's power", power, power >= 1, "at least 1")),
        one_less_power_(1 - power),
        two_less_power_(2 - power) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T target) const {
    using V = detail::value_t<T>;
    const T log_mean = detail::log_mean_of<Link>(x);
    const V eta = detail::value_of(log_mean);
    const V y = detail::value_of(target);
    const V a = two_less_power_.as<T>();
    const V b = one_less_power_.as<T>();
    const V log_y = log(y);
    const V log_ratio = select(y == 0, log_y, log_y - eta);

    // The deviance is twice the integral of (y - t) / t^power from the mean to y.
    const V mean_to_a = exp(a * eta);
    const V mean_to_b = exp(b * eta);
    const V by_target = 2 * mean_to_b * integral_of_exp(b, log_ratio);
    const V value = detail::unless_zero(y, by_target) - 2 * mean_to_a * integral_of_exp(a, log_ratio);
    const V scaled_y = detail::unless_zero(y, mean_to_b);
    return detail::chain(
        {value,
         {2 * (mean_to_a - scaled_y), by_target},
         {2 * (a * mean_to_a - b * scaled_y), -2 * mean_to_b, 2 * exp(-power_.as<T>() * log_y)}},
        log_mean, target);
  }

 private:
  //! The integral of `exp(rate * s)` from zero to `end`.
  template <class V>
  static LOSSFOLD_HD V integral_of_exp(V rate, V end) {
    return select(rate == 0, end, expm1(rate * end) / rate);
  }

  detail::parameter power_;
  // Subtracted in double: a power near 1 or 2 would lose its distance from them in float.
  detail::parameter one_less_power_;
  detail::parameter two_less_power_;
};

}  // namespace lossfold
