//! The Tweedie deviance for any power, of which the Gamma deviance is one case.
//!
//! The textbook formula cancels near the powers 1 and 2, and its terms overflow before their sum does. So the
//! deviance is computed as an integral over `log(t)`, from the mean to the target: a difference of two
//! integrals of decaying exponentials, times the larger power of the mean or the target.
#pragma once

#include <lossfold/detail/losses/linked_mean.hpp>

namespace lossfold::detail {

// Zero targets are common. The next three functions avoid a math library's slow paths at zero and infinity.

template <class V>
LOSSFOLD_HD V log_of_target(V y) {
  const bool is_zero = is_equal(y, V(0));
  return lossfold::select(is_zero, -scalar::infinity<V>(), scalar::log(lossfold::select(is_zero, 1, y)));
}

//! `exp(-x)`.
template <class V>
LOSSFOLD_HD V exp_of_negative(V x) {
  const bool underflows = x > V(beyond_overflow);
  return lossfold::select(underflows, 0, scalar::exp(lossfold::select(underflows, 0, -x)));
}

//! `1 - exp(-x)`.
template <class V>
LOSSFOLD_HD V one_minus_exp_capped(V x) {
  return -scalar::expm1(-at_most(x, V(64)));
}

//! `log(y / mean)`, and minus infinity for a zero `y`.
template <link Link, class V>
LOSSFOLD_HD V log_ratio_to(const linked_mean<V>& mean, V y, V log_y) {
  V log_ratio = log_y - mean.log;
  if constexpr (Link != link::log) {
    // The difference of two large logarithms cancels, so it is used only where the quotient is out of range.
    const bool in_range = mean.is_linear & (scalar::abs(log_ratio) < 80);
    log_ratio =
        lossfold::select(in_range, scalar::log(lossfold::select(in_range, y / mean.value, 1)), log_ratio);
  }
  return lossfold::select(y == 0, log_y, log_ratio);
}

//! The integral of `exp(-|rate| s)` from zero to `end`.
template <class V>
LOSSFOLD_HD V integral_of_decay(V rate, V end) {
  return lossfold::select(rate == 0, end, one_minus_exp_capped(scalar::abs(rate) * end) / scalar::abs(rate));
}

//! The integrals over `s` from zero to `end` of `exp(-|rate| s)` times `log(t)` and times its square, where
//! `log(t)` is `start + direction * s` and `direction` is 1 or -1.
template <class V>
LOSSFOLD_HD values<V, 2> logarithms_under_decay(V rate, V end, V start, V direction) {
  const V speed = scalar::abs(rate);
  const V x = speed * end;
  const V last = exp_of_negative(x);
  const V plain = integral_of_decay(rate, end);

  // Integration by parts gives the integrals with the factors s and s^2 from the plain one, but cancels for a
  // small x. There a series gives the one with s^2, and the one with s follows from that.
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

//! Twice the integral of `(y - t) / t^power` from the mean to `y`, given `a = 2 - power` and `b = 1 - power`.
//! `option` is the power, as a dual if its derivatives are wanted. The value and each derivative are
//! differences of two powers, of which the larger is factored out as a `wide_exp`.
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

  const V share = exp_of_negative(unless_zero(select(above, at_most(-b, V(1)), select(a > 0, a, 0)), gap));
  const auto remainder = [&](V of_a, V of_b) {
    return select(above, of_b, of_a) - unless_zero(share, select(above, of_a, of_b));
  };
  const wide_exp<V> lead(unless_zero(select(above, b, a), select(above | (a >= 0), mean.log, log_y)));

  // Where a curvature may overflow, the derivatives are relative to the mean or the target: see poles.hpp.
  const bool relative = Link == link::identity && is_steep<T>(mean.value, mean.log, power + 1);
  const bool relative_y = is_steep<T>(y, log_y, power);
  const V unit_y = select(relative_y, y, 1);
  // Not const: GCC would then keep them in memory, and not vectorize the loop around them.
  T scaled_x = in_units(relative, mean.value, x);
  T scaled_y = in_units(relative_y, y, target);

  // The exponents in the first and second derivative by x. For a linear link each derivative lowers them by
  // one, unless it is relative.
  const bool lowers = mean.is_linear & !relative;
  const V link_bend = select(relative, -1, mean.bend);
  const V a1 = select(lowers, b, a);
  const V b1 = select(lowers, -power, b);
  const V a2 = select(lowers, -power, a);
  const V b2 = select(lowers, -power - 1, b);
  const V lesser = exp_of_negative(gap);
  const V difference = select(above, V(-2), 2) * one_minus_exp_capped(gap);
  const V bend =
      2 * ((a1 + link_bend) * select(above, lesser, 1) - (b1 + link_bend) * select(above, 1, lesser));
  const wide_exp<V> first_lead(unless_zero(select(above, b1, a1), mean.log));
  const wide_exp<V> second_lead(unless_zero(select(above, b2, a2), mean.log));
  const wide_exp<V> target_lead(unless_zero(b, select(above, mean.log, log_y)));

  // Near the minimum, rounding can make the remainder negative. Its absolute value is as accurate, and free.
  const expansion<V, 2> deviance{lead.times(larger_y, 2 * scalar::abs(remainder(integral_a, integral_b))),
                                 {first_lead.times(larger_y, mean.slope * difference),
                                  target_lead.times(select(above, V(2), -2) * integral_b * unit_y)},
                                 {second_lead.times(larger_y, mean.slope * mean.slope * bend),
                                  wide_exp<V>(unless_zero(b1, mean.log)).times(-2 * mean.slope * unit_y),
                                  2 * scalar::exp(select(relative_y, a, -power) * log_y)}};
  const bool undefined = any_nan(mean.log, log_y);
  if constexpr (is_dual<Option>) {
    // Each derivative by the power puts a factor of -log(t) under the integral. Each integral starts from the
    // end at which its power of t is largest.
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
    return chain(nan_where(undefined, with_power), scaled_x, scaled_y, option);
  } else {
    return chain(nan_where(undefined, deviance), scaled_x, scaled_y);
  }
}

}  // namespace lossfold::detail
