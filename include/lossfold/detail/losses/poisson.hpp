//! The Poisson loss and its derivatives. With a constant term, the loss of a large count is a small
//! difference of large numbers, so it takes the form in saddle_point.hpp.
#pragma once

#include <lossfold/detail/losses/linked_mean.hpp>
#include <lossfold/detail/math/polygamma.hpp>
#include <lossfold/detail/math/saddle_point.hpp>
#include <lossfold/losses/constant.hpp>

namespace lossfold::detail {

//! The rate that the link gives for `x`, the logarithm of `rate + eps`, and the derivatives of both by `x`.
template <class V>
struct poisson_rate {
  V value;
  V slope;
  V curvature;
  V log;  //!< At most `beyond_overflow`, as is `log2`, so that an infinite rate gives an infinite loss.
  V log2;
  V log_above_cap;  //!< What the cap took off `log`.
  V log_slope;
  V log_bend;  //!< The logarithm's second derivative over its first.
};

//! The approximate logarithm does no harm here. Its error is absolute near one, but there the rate is the
//! larger term of the loss, or was itself rounded by as much. The saddle-point form does not use it there.
template <link Link, class V>
LOSSFOLD_HD poisson_rate<V> rate_of(V x, [[maybe_unused]] V eps) {
  constexpr auto cap = V(beyond_overflow);
  const V rate = Link == link::log ? scalar::exp_or_zero(x) : mean_of<Link>(x);
  if constexpr (Link == link::log) {
    const V log = at_most(x, cap);
    return {rate, rate, rate, log, log * V(1 / ln_2), lossfold::select(x > cap, x - cap, 0), 1, 0};
  } else if constexpr (Link == link::identity) {
    const V inverse = scalar::fast_quotient(V(1), rate + eps);
    return {rate,
            1,
            0,
            at_most(scalar::log(rate + eps), cap),
            at_most(scalar::fast_log2(rate + eps), cap),
            lossfold::select(is_finite(rate), 0, rate),
            inverse,
            -inverse};
  } else {
    // A softplus that underflows is exp(x), whose logarithm is known.
    const bool underflows = rate + eps < scalar::smallest_normal<V>;
    const V log2 =
        lossfold::select(underflows, x * V(1 / ln_2), at_most(scalar::fast_log2_of_normal(rate + eps), cap));
    const V inverse = scalar::fast_reciprocal(rate + eps);
    // The bend is sigmoid(-x) - sigmoid(x) / (rate + eps), which would cancel for negative x.
    logistic s(x);
    const V bend = lossfold::select(x < 0, s.complement * (eps * inverse - s.odds * inverse * s.shortfall()),
                                    s.complement - s.probability * inverse);
    return {rate,
            s.probability,
            s.slope(),
            log2 * V(ln_2),
            log2,
            lossfold::select(is_finite(rate), 0, rate),
            lossfold::select(underflows, 1, s.probability * inverse),
            lossfold::select(underflows, 0, bend)};
  }
}

//! Whether `y * log(rate + eps)` counts as zero even at an infinite logarithm. A negative rate keeps its NaN.
template <link Link, class V>
LOSSFOLD_HD bool drops_log([[maybe_unused]] V rate, [[maybe_unused]] V eps, V y) {
  if constexpr (Link == link::identity) {
    return scalar::abs(y) <= -scalar::abs(rate + eps);  // Both are zero, in one comparison.
  } else {
    return y == 0;
  }
}

//! The loss without its constant, as a function of the count `y`.
template <link Link, class V>
LOSSFOLD_HD expansion<V, 1> without_constant(V rate, V log_rate, V eps, V y) {
  return {lossfold::select(drops_log<Link>(rate, eps, y), rate, rate - y * log_rate), {-log_rate}, {0}};
}

//! The loss with its constant, as a function of the count `y`. At large counts it is in saddle-point form.
template <link Link, constant Constant, class V>
LOSSFOLD_HD expansion<V, 1> with_constant(V x, const poisson_rate<V>& rate, V eps, V y) {
  // Huge and fractional counts need more work, and share one branch that the usual counts skip.
  V excess = rate.value - y;
  V small_constant = 0;
  const bool is_fraction = Constant == constant::exact && (y < 1) & (y != 0);
  if (scalar::worth_computing(is_fraction | (Link == link::log && magnifies_exp(y)))) {
    if constexpr (Link == link::log) excess = excess_of_exp(x, rate.value, y);
    small_constant = lossfold::select(y < 0, scalar::nan<V>(), log_factorial_to_one(y));
  }

  // A small count divides by one instead, so one logarithm serves both forms, and it is never of zero.
  const bool is_large = Constant == constant::deviance ? y != 0 : y > 1;
  const V divisor = lossfold::select(is_large, y, 1);
  const V inverse = scalar::fast_reciprocal(divisor);
  const V log2_y =
      Constant == constant::deviance ? scalar::fast_log2(divisor) : scalar::fast_log2_of_normal(divisor);

  // A difference of logarithms cancels, so it serves only where the quotient leaves the normal range. With
  // the identity link and a divisor of at least one, the quotient can only be too small, which scaling cures.
  constexpr bool any_divisor = Constant == constant::deviance;
  const V quotient = (rate.value + eps) * inverse;
  bool in_range = quotient > V(0x1p-120);
  V log2 = 0;
  V log_rate = Link == link::log ? rate.log : rate.log2 * V(ln_2);
  if constexpr (Link != link::identity || any_divisor) {
    in_range &= quotient < V(0x1p120);
    if constexpr (Link != link::identity && any_divisor) {
      in_range &= rate.value + eps >= scalar::smallest_normal<V>;  // Else it has lost digits.
    }
    log2 = lossfold::select(in_range, scalar::fast_log2_of_normal(quotient), rate.log2 - log2_y);
  } else {
    log2 = scalar::fast_log2_of_normal(lossfold::select(in_range, quotient, (rate.value + eps) * V(0x1p32)));
    log2 = at_most(lossfold::select(in_range, log2, log2 - 32 - log2_y), V(beyond_overflow));
    log_rate = log2 * V(ln_2);  // Only small counts read it.
  }
  const bool near_one = is_near_one(log2) & (!any_divisor | in_range);
  const ratio<V> over_y{(excess + eps) * inverse, log2, near_one};

  expansion<V, 1> small = without_constant<Link>(rate.value, log_rate, eps, y);
  expansion<V, 1> large{over_y.divergence(y, excess + eps), {-over_y.log()}, {inverse}};

  if constexpr (Constant == constant::deviance) {
    large.value -= eps;
  } else {
    large.value += log2_y * V(ln_2 / 2) + (V(half_log_two_pi) - eps);
    large.slopes[0] += inverse / 2;
    large.curvatures[0] -= inverse * inverse / 2;
  }
  if constexpr (Constant == constant::exact) {
    large.value += stirling_error<0>(inverse);
    large.slopes[0] += stirling_error<1>(inverse);
    large.curvatures[0] += stirling_error<2>(inverse);
    small.value += small_constant;
    small.slopes[0] += positive_polygamma<0>(y + 1);
    small.curvatures[0] = positive_polygamma<1>(y + 1);
  }
  return select_expansion(is_large, large, small);
}

//! The loss as a function of `x`, `y` and `eps`. If `relative`, which needs the identity link, the
//! derivatives by `x` are relative to `x + eps`: see poles.hpp.
template <link Link, constant Constant, class V>
LOSSFOLD_HD expansion<V, 3> expand_poisson(V x, V y, V eps, bool relative = false) {
  const poisson_rate<V> rate = rate_of<Link>(x, eps);
  expansion<V, 1> loss = without_constant<Link>(rate.value, rate.log, eps, y);
  if constexpr (Constant != constant::none) loss = with_constant<Link, Constant>(x, rate, eps, y);
  // `pull` and `bend` are the first and second derivative of y log(rate + eps) by x.
  V pull = y * rate.log_slope;
  V bend = Link == link::log ? V(0) : pull * rate.log_bend;
  const V unit = lossfold::select(relative, x + eps, 1);
  if constexpr (Link == link::identity) {
    const V divisor = lossfold::select(relative, 1, x + eps);
    // By division: the reciprocal of a subnormal rate overflows.
    pull = lossfold::select(drops_log<Link>(x, eps, y), 0, scalar::fast_quotient(y, divisor));
    bend = lossfold::select(y == 0, 0, -scalar::fast_quotient(pull, divisor));
  }
  const V inverse = Link == link::log ? V(0) : 1 / (rate.value + eps);
  const V by_eps = -unless_zero(y, inverse);
  return {loss.value,
          {rate.slope * unit - pull, loss.slopes[0] - rate.log_above_cap, by_eps},
          {rate.curvature - bend, -rate.log_slope * unit, loss.curvatures[0], unless_zero(pull, inverse),
           -inverse, -unless_zero(by_eps, inverse)}};
}

}  // namespace lossfold::detail
