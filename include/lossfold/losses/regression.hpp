//! Regression losses, which measure the distance between a prediction `x` and its target `y`.
#pragma once

#include <lossfold/detail/core/options.hpp>
#include <lossfold/math.hpp>

namespace lossfold {

//! The squared error, `(x - y)^2`.
struct mse {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    const T error = x - y;
    const auto e = value_of(error);
    return detail::chain_loss<2>({e * e, {2 * e}, {2}}, error);
  }
};

//! The absolute error, `|x - y|`. Its derivative at zero is zero.
struct l1 {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    const T error = x - y;
    const auto e = value_of(error);
    return detail::chain_loss<2>({abs(e), {detail::sign(e)}, {0}}, error);
  }
};

//! For `e = x - y`: `e^2 / (2 beta)` if `|e| < beta`, else `|e| - beta / 2`. `beta` is at least 0, which
//! gives `l1`, and 1 by default.
class smooth_l1 {
 public:
  smooth_l1() = default;

  LOSSFOLD_HD explicit smooth_l1(double beta)
      : beta_(detail::checked_option<domains>("smooth_l1's beta", beta)) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return of(beta_.as<T>(), x, y);
  }

 private:
  friend class detail::options_first<smooth_l1>;
  using domains = detail::type_list<detail::domain::at_least_zero>;

  template <class Option, class T>
  static LOSSFOLD_HD T of(Option option, T x, T y) {
    const T error = x - y;
    const auto e = value_of(error);
    const auto beta = value_of(option);
    const bool curved = abs(e) < beta;
    const auto slope = select(curved, detail::scalar::fast_quotient(e, beta), detail::sign(e));
    const auto bend = select(curved, 1 / beta, 0);
    return detail::chain_loss_with<2>(option,
                                      {select(curved, slope * e / 2, abs(e) - beta / 2),
                                       {slope, -slope * slope / 2},
                                       {bend, -slope * bend, slope * slope * bend}},
                                      error);
  }

  detail::option_value beta_{1};
};

//! For `e = x - y`: `e^2 / 2` if `|e| < delta`, else `delta (|e| - delta / 2)`. `delta > 0`, 1 by default.
class huber {
 public:
  huber() = default;

  LOSSFOLD_HD explicit huber(double delta)
      : delta_(detail::checked_option<domains>("huber's delta", delta)) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return of(delta_.as<T>(), x, y);
  }

 private:
  friend class detail::options_first<huber>;
  using domains = detail::type_list<detail::domain::positive>;

  template <class Option, class T>
  static LOSSFOLD_HD T of(Option option, T x, T y) {
    using V = detail::value_t<T>;
    const T error = x - y;
    const V e = value_of(error);
    const V delta = value_of(option);
    const V slope = clamp(e, -delta, delta);
    const V inside = select(abs(e) < delta, V(1), 0);
    return detail::chain_loss_with<2>(option,
                                      {slope * (e - slope / 2),
                                       {slope, abs(e - slope)},
                                       {inside, (1 - inside) * detail::sign(e), inside - 1}},
                                      error);
  }

  detail::option_value delta_{1};
};

//! The pinball loss, which the `q` quantile minimizes: `q (y - x)` if `x < y`, else `(1 - q) (x - y)`. `q` is
//! from 0 to 1. At `x = y` the derivative by `x` is `1/2 - q`.
class quantile {
 public:
  LOSSFOLD_HD explicit quantile(double q)
      : under_(detail::checked_option<domains>("quantile's q", q)), over_(1 - q) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return of(under_.as<T>(), x, y, over_.as<T>());
  }

 private:
  friend class detail::options_first<quantile>;
  using domains = detail::type_list<detail::domain::zero_to_one>;

  template <class Option, class T>
  static LOSSFOLD_HD T of(Option q, T x, T y) {
    return of(q, x, y, 1 - value_of(q));
  }

  template <class Option, class T>
  static LOSSFOLD_HD T of(Option q, T x, T y, detail::value_t<T> over) {
    const T error = x - y;
    const auto e = value_of(error);
    const auto under = value_of(q);
    const auto slope = select(e > 0, over, select(e < 0, -under, (over - under) / 2));
    return detail::chain_loss_with(q, {detail::unless_zero(slope, e), {slope, -e}, {0, -1, 0}}, error);
  }

  detail::option_value under_;
  detail::option_value over_;  //!< `1 - q`, subtracted in double to keep its digits for a `q` near 1.
};

//! `log(cosh(x - y))`, which neither overflows nor loses small errors.
struct log_cosh {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    const T error = x - y;
    const auto e = detail::value_of(error);
    const auto curved = min(abs(e), 20);  // Beyond 20 it is linear, even in double.
    const auto m = expm1(curved);
    const auto value = log1p(m * m / (2 * m + 2)) + (abs(e) - curved);
    return detail::chain_loss<2>({value, {tanh(e)}, {4 * detail::logistic(2 * e).slope()}}, error);
  }
};

//! The Gaussian negative log-likelihood of `(mean, variance, y)`:
//! `(log(variance) + (mean - y)^2 / variance) / 2`, plus `log(2 pi) / 2` if `full`. A negative variance gives
//! NaN. As in PyTorch, a variance below `eps` counts as `eps` and gets the derivative there. `eps` is at
//! least 0, and 1e-6 by default.
class gaussian_nll {
 public:
  gaussian_nll() = default;

  LOSSFOLD_HD explicit gaussian_nll(double eps, bool full = false)
      : eps_(detail::checked_option<domains>("gaussian_nll's eps", eps)),
        constant_(full ? detail::half_log_two_pi : 0) {}

  template <class T>
  LOSSFOLD_HD T operator()(T mean, T variance, T y) const {
    return plus_constant(eps_.as<T>(), constant_.as<T>(), mean, variance, y);
  }

 private:
  friend class detail::options_first<gaussian_nll>;
  using domains = detail::type_list<detail::domain::at_least_zero, detail::domain::flag>;

  template <class Option, class Flag, class T>
  static LOSSFOLD_HD T of(Option eps, Flag full, T mean, T variance, T y) {
    return plus_constant(eps, select(full == 0, 0, detail::value_t<T>(detail::half_log_two_pi)), mean,
                         variance, y);
  }

  template <class Option, class T>
  static LOSSFOLD_HD T plus_constant(Option eps, detail::value_t<T> added, T mean, T variance, T y) {
    using V = detail::value_t<T>;
    const T error = mean - y;
    const V e = value_of(error);
    const V given = value_of(variance);
    const V v = max(given, value_of(eps));
    // Where eps replaces the variance, both get the derivative.
    if constexpr (detail::is_dual<Option>) variance += select(given < eps, eps, 0);
    const V slope = select(e == 0, 0, e / v);
    // For a subnormal variance, e / v can overflow although e^2 / v does not.
    const V half_square = select(detail::is_finite(slope), slope / 2 * e,
                                 e / (detail::at_most(v, V(1)) * V(0x1p64)) * e * V(0x1p63));
    const V value = select(detail::is_finite(half_square), log(v) / 2 + half_square, half_square);

    // Dividing by a small variance comes last, and by a large one first, so that only a result overflows.
    const bool small = v < 1;
    const bool relative = detail::is_near_pole<T>(v);
    const V divisor = select(relative, 1, v);
    const V by_variance = select(small, (V(0.5) - half_square) / divisor, V(0.5) / v - slope / 2 * slope);
    const V by_variance_twice =
        select(small, (2 * half_square - V(0.5)) / divisor / divisor, slope * (slope / v) - V(0.5) / v / v);
    const detail::expansion<V, 2> loss{
        value + added, {slope, by_variance}, {1 / v, select(e == 0, 0, -slope / divisor), by_variance_twice}};
    return detail::chain(detail::nan_where(detail::any_nan(e, given) | (given < 0), loss), error,
                         detail::in_units(relative, v, variance));
  }

  detail::option_value eps_{1e-6};
  detail::option_value constant_{0};
};

}  // namespace lossfold
