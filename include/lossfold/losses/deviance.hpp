//! Unit deviances of the generalized linear models for positive amounts.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/detail/core/options.hpp>
#include <lossfold/detail/math/limits.hpp>
#include <lossfold/detail/math/poles.hpp>
#include <lossfold/losses/link.hpp>
#include <lossfold/math.hpp>
#include <lossfold/math/with_derivatives.hpp>

namespace lossfold {
namespace detail {

// Zero targets are common, and the host's vector library is slow at a zero or an infinity. These spare it
// both.

template <class V>
LOSSFOLD_HD V log_of_target(V y) {
  const bool is_zero = is_equal(y, V(0));
  return lossfold::select(is_zero, -scalar::infinity<V>(), scalar::log(lossfold::select(is_zero, 1, y)));
}

//! `exp(-x)`.
template <class V>
LOSSFOLD_HD V fade(V x) {
  const bool is_gone = x > V(beyond_overflow);
  return lossfold::select(is_gone, 0, scalar::exp(lossfold::select(is_gone, 0, -x)));
}

//! `1 - exp(-x)`.
template <class V>
LOSSFOLD_HD V rise(V x) {
  return -scalar::expm1(-at_most(x, V(64)));
}

//! `log(y / mean)`, and minus infinity for a zero `y`.
template <link Link, class V>
LOSSFOLD_HD V log_ratio_to(const linked_mean<V>& mean, V y, V log_y) {
  V log_ratio = log_y - mean.log;
  if constexpr (Link != link::log) {
    // Large logarithms would cancel, so they serve only where the quotient is out of range.
    const bool in_range = mean.is_linear & (scalar::abs(log_ratio) < 80);
    log_ratio =
        lossfold::select(in_range, scalar::log(lossfold::select(in_range, y / mean.value, 1)), log_ratio);
  }
  return lossfold::select(y == 0, log_y, log_ratio);
}

//! The integral of `exp(-|rate| s)` from zero to `end`.
template <class V>
LOSSFOLD_HD V integral_of_decay(V rate, V end) {
  return lossfold::select(rate == 0, end, rise(scalar::abs(rate) * end) / scalar::abs(rate));
}

//! The integrals over `s` from zero to `end` of `exp(-|rate| s)` times `log(t)` and times its square, where
//! `log(t)` is `start + direction * s` and `direction` is 1 or -1.
template <class V>
LOSSFOLD_HD values<V, 2> logarithms_under_decay(V rate, V end, V start, V direction) {
  const V speed = scalar::abs(rate);
  const V x = speed * end;
  const V last = fade(x);
  const V plain = integral_of_decay(rate, end);

  // The integrals with the factors s and s^2 follow from the plain one by parts. That cancels for a small x,
  // where a series gives the second, and the first follows from it.
  V series = 1;
  LOSSFOLD_UNROLL
  for (int n = scalar::is_float<V> ? 12 : 20; n > 3; --n)
    series = 1 + series * x * (V(1) / static_cast<V>(n));
  const V first = lossfold::select(x < 1, end * end * last * (x * series / 3 + 1) / 2,
                                   (plain - unless_zero(last, end)) / speed);
  const V second = lossfold::select(x < 1, end * end * end * last * series / 3,
                                    (2 * first - unless_zero(last, end * end)) / speed);
  return {start * plain + direction * first, start * (start * plain + 2 * direction * first) + second};
}

//! Whether second derivatives of `T`s are wanted, and `x^-power` is huge.
template <class T, class V>
LOSSFOLD_HD bool is_steep(V x, V log_x, V power) {
  return has_curvature<T> && (is_in_range(x) & (power * log_x < -40));
}

//! Twice the integral of `(y - t) / t^power` from the mean `m` to `y`, given `a = 2 - power` and
//! `b = 1 - power`. Each output is a difference of two powers. The larger is factored out as a `wide_exp`, so
//! that nothing overflows before the result does.
template <link Link, class Option, class T, class V>
LOSSFOLD_HD T power_deviance(const Option& option, const T& x, const T& target, V a, V b) {
  using lossfold::select;
  const V power = value_of(option);
  const linked_mean<V> mean = link_at<Link>(value_of(x));
  const V y = value_of(target);
  const V log_y = log_of_target(y);
  const V log_ratio = log_ratio_to<Link>(mean, y, log_y);
  const bool above = log_ratio > 0;
  const V gap = scalar::abs(log_ratio);
  const V integral_a = integral_of_decay(a, gap);
  const V integral_b = integral_of_decay(b, gap);
  const V larger_y = select(above, y, 1);

  const V share = fade(unless_zero(select(above, at_most(-b, V(1)), select(a > 0, a, 0)), gap));
  const auto remainder = [&](V of_a, V of_b) {
    return select(above, of_b, of_a) - unless_zero(share, select(above, of_a, of_b));
  };
  const wide_exp<V> lead(unless_zero(select(above, b, a), select(above | (a >= 0), mean.log, log_y)));

  // Where a curvature may overflow, the mean or the target is its own unit; see math/poles.hpp.
  const bool relative = Link == link::identity && is_steep<T>(mean.value, mean.log, power + 1);
  const bool relative_y = is_steep<T>(y, log_y, power);
  const V unit_y = select(relative_y, y, 1);
  // Not const: GCC would then keep them in memory, and not vectorise the loop around them.
  T moved_x = in_units(relative, mean.value, x);
  T moved_y = in_units(relative_y, y, target);

  // Otherwise each derivative of a linear mean lowers both powers by one.
  const bool lowers = mean.is_linear & !relative;
  const V link_bend = select(relative, -1, mean.bend);
  const V a1 = select(lowers, b, a);
  const V b1 = select(lowers, -power, b);
  const V a2 = select(lowers, -power, a);
  const V b2 = select(lowers, -power - 1, b);
  const V lesser = fade(gap);
  const V difference = select(above, V(-2), 2) * rise(gap);
  const V bend =
      2 * ((a1 + link_bend) * select(above, lesser, 1) - (b1 + link_bend) * select(above, 1, lesser));
  const wide_exp<V> first_lead(unless_zero(select(above, b1, a1), mean.log));
  const wide_exp<V> second_lead(unless_zero(select(above, b2, a2), mean.log));
  const wide_exp<V> target_lead(unless_zero(b, select(above, mean.log, log_y)));

  // Near the minimum the remainder may round to below zero. Its magnitude is as accurate, and costs nothing.
  const expansion<V, 2> deviance{lead.times(larger_y, 2 * scalar::abs(remainder(integral_a, integral_b))),
                                 {first_lead.times(larger_y, mean.slope * difference),
                                  target_lead.times(select(above, V(2), -2) * integral_b * unit_y)},
                                 {second_lead.times(larger_y, mean.slope * mean.slope * bend),
                                  wide_exp<V>(unless_zero(b1, mean.log)).times(-2 * mean.slope * unit_y),
                                  2 * scalar::exp(select(relative_y, a, -power) * log_y)}};
  const bool undefined = any_nan(mean.log, log_y);
  if constexpr (is_dual<Option>) {
    // Each derivative by the power puts a factor of -log(t) under the integral. A power of t decays from the
    // end where it is largest.
    const V lower = select(above, mean.log, log_y);
    const V upper = select(above, log_y, mean.log);
    const auto logs_a = logarithms_under_decay(a, gap, select(a > 0, upper, lower), select(a > 0, V(-1), 1));
    const auto logs_b = logarithms_under_decay(b, gap, lower, V(1));
    const expansion<V, 3> with_power{
        deviance.value,
        {deviance.slopes[0], deviance.slopes[1], lead.times(larger_y, -2 * remainder(logs_a[0], logs_b[0]))},
        {deviance.curvatures[0], deviance.curvatures[1], deviance.curvatures[2],
         -unless_zero(deviance.slopes[0], mean.log),
         target_lead.times(select(above, V(-2), 2) * logs_b[0] * unit_y),
         lead.times(larger_y, 2 * remainder(logs_a[1], logs_b[1]))}};
    return chain(nan_where(undefined, with_power), moved_x, moved_y, option);
  } else {
    return chain(nan_where(undefined, deviance), moved_x, moved_y);
  }
}

}  // namespace detail

//! `2 (y / mean - log(y / mean) - 1)` for `y > 0`, where the link turns `x` into the mean.
template <link Link = link::log>
struct gamma_deviance {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T target) const {
    using V = detail::value_t<T>;
    return detail::power_deviance<Link>(V(2), x, target, V(0), V(-1));
  }
};

//! The deviance of a target `y >= 0` whose variance is proportional to `mean^power`. Power 1 is Poisson's and
//! 2 is Gamma's, and the loss is as accurate near them as anywhere. From 2 on, a zero target costs infinity.
template <link Link = link::log>
class tweedie_deviance {
 public:
  LOSSFOLD_HD explicit tweedie_deviance(double power)
      : power_(detail::checked_option<domains>("tweedie_deviance's power", power)),
        one_less_power_(1 - power),
        two_less_power_(2 - power) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T target) const {
    return detail::power_deviance<Link>(power_.as<T>(), x, target, two_less_power_.as<T>(),
                                        one_less_power_.as<T>());
  }

 private:
  friend class detail::options_first<tweedie_deviance>;
  using domains = detail::type_list<detail::domain::at_least_one>;

  template <class Option, class T>
  static LOSSFOLD_HD T of(Option power, T x, T target) {
    return detail::power_deviance<Link>(power, x, target, 2 - value_of(power), 1 - value_of(power));
  }

  detail::option_value power_;
  // Subtracted in double: a power near 1 or 2 would lose its distance from them in float.
  detail::option_value one_less_power_;
  detail::option_value two_less_power_;
};

}  // namespace lossfold
