//! Losses on the distance between a prediction and its target.
#pragma once

#include <lossfold/autodiff/chain.hpp>
#include <lossfold/config.hpp>
#include <lossfold/detail/core/parameter.hpp>
#include <lossfold/math.hpp>
#include <lossfold/math/limits.hpp>

namespace lossfold {

//! `(x - y)^2`.
struct mse {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    const T error = x - y;
    const auto e = value_of(error);
    return detail::chain_loss<2>({e * e, {2 * e}, {2}}, error);
  }
};

//! `|x - y|`.
struct l1 {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    const T error = x - y;
    const auto e = value_of(error);
    return detail::chain_loss<2>({abs(e), {detail::sign(e)}, {0}}, error);
  }
};

//! `l1` less `beta / 2`, with a parabola where `|x - y| < beta`. A zero `beta` gives `l1`.
class smooth_l1 {
 public:
  smooth_l1() = default;

  LOSSFOLD_HD explicit smooth_l1(double beta)
      : beta_(detail::checked("smooth_l1's beta", beta, beta >= 0, "at least 0")) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    const T error = x - y;
    const auto e = value_of(error);
    const auto beta = beta_.as<T>();
    const bool curved = abs(e) < beta;
    const auto slope = select(curved, detail::scalar::fast_quotient(e, beta), detail::sign(e));
    return detail::chain_loss<2>(
        {select(curved, slope * e / 2, abs(e) - beta / 2), {slope}, {select(curved, 1 / beta, 0)}}, error);
  }

 private:
  detail::parameter beta_{1};
};

//! `(x - y)^2 / 2` where `|x - y| < delta`, and its tangent beyond.
class huber {
 public:
  huber() = default;

  LOSSFOLD_HD explicit huber(double delta)
      : delta_(detail::checked("huber's delta", delta, delta > 0, "above 0")) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    using V = detail::value_t<T>;
    const T error = x - y;
    const auto e = value_of(error);
    const auto delta = delta_.as<T>();
    const auto slope = clamp(e, -delta, delta);
    return detail::chain_loss<2>({slope * (e - slope / 2), {slope}, {select(abs(e) < delta, V(1), 0)}},
                                 error);
  }

 private:
  detail::parameter delta_{1};
};

//! The pinball loss, which the `q` quantile minimizes: `q (y - x)` if `x < y`, else `(1 - q) (x - y)`.
class quantile {
 public:
  LOSSFOLD_HD explicit quantile(double q)
      : under_(detail::checked("quantile's q", q, q >= 0 && q <= 1, "from 0 to 1")), over_(1 - q) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    const T error = x - y;
    const auto e = value_of(error);
    const auto under = under_.as<T>();
    const auto over = over_.as<T>();
    const auto slope = select(e > 0, over, select(e < 0, -under, (over - under) / 2));
    return detail::chain_loss({detail::unless_zero(slope, e), {slope}, {0}}, error);
  }

 private:
  detail::parameter under_;
  detail::parameter over_;
};

//! `log(cosh(x - y))`, which neither overflows nor loses small errors.
struct log_cosh {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    const T error = x - y;
    const auto e = detail::value_of(error);
    const auto curved = min(abs(e), 20);  // The rest is a straight line, even in double.
    const auto m = expm1(curved);
    const auto value = log1p(m * m / (2 * m + 2)) + (abs(e) - curved);
    return detail::chain_loss<2>({value, {tanh(e)}, {4 * detail::logistic(2 * e).slope()}}, error);
  }
};

//! `(log(variance) + (mean - y)^2 / variance) / 2`, plus `log(2 pi) / 2` if `full`. A variance below `eps`
//! counts as `eps` and gets the derivative there; a negative one gives NaN.
class gaussian_nll {
 public:
  gaussian_nll() = default;

  LOSSFOLD_HD explicit gaussian_nll(double eps, bool full = false)
      : eps_(detail::checked("gaussian_nll's eps", eps, eps >= 0, "at least 0")),
        constant_(full ? detail::half_log_two_pi : 0) {}

  template <class T>
  LOSSFOLD_HD T operator()(T mean, T variance, T y) const {
    using V = detail::value_t<T>;
    const T error = mean - y;
    const V e = value_of(error);
    const V given = value_of(variance);
    const V v = max(given, eps_.as<T>());
    const V slope = select(e == 0, 0, e / v);
    // The slope overflows first where the variance is subnormal.
    const V half_square = select(detail::is_finite(slope), slope / 2 * e,
                                 e / (detail::at_most(v, V(1)) * V(0x1p64)) * e * V(0x1p63));
    const V value = select(detail::is_finite(half_square), log(v) / 2 + half_square, half_square);

    // Dividing by a small variance comes last, and by a large one first, so that only a result overflows.
    const bool small = v < 1;
    const V by_variance = select(small, (V(0.5) - half_square) / v, V(0.5) / v - slope / 2 * slope);
    const V by_variance_twice =
        select(small, (2 * half_square - V(0.5)) / v / v, slope * (slope / v) - V(0.5) / v / v);
    const detail::expansion<V, 2> loss{value + constant_.as<T>(),
                                       {slope, by_variance},
                                       {1 / v, select(e == 0, 0, -slope / v), by_variance_twice}};
    return detail::chain(detail::nan_where(detail::any_nan(e, given) | (given < 0), loss), error, variance);
  }

 private:
  detail::parameter eps_{1e-6};
  detail::parameter constant_{0};
};

}  // namespace lossfold
