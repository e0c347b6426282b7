//! Losses on the distance between a prediction and its target.
#pragma once

#include <lossfold/autodiff/chain.hpp>
#include <lossfold/config.hpp>
#include <lossfold/detail/core/parameter.hpp>
#include <lossfold/math.hpp>

namespace lossfold {

//! `(x - y)^2`.
struct mse {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return pow(x - y, 2);
  }
};

//! `|x - y|`.
struct l1 {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return abs(x - y);
  }
};

//! `l1` less `beta / 2`, with a parabola where `|x - y| < beta`. A zero `beta` gives `l1`.
class smooth_l1 {
 public:
  smooth_l1() = default;

  LOSSFOLD_HD explicit smooth_l1(double beta)
      : beta_(detail::checked("smooth_l1's beta", beta, beta >= 0, "at least 0")),
        half_inverse_(beta > 0 ? 0.5 / beta : 0) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    const T error = x - y;
    const auto beta = beta_.as<T>();
    return select(abs(error) < beta, error * half_inverse_.as<T>() * error, abs(error) - beta / 2);
  }

 private:
  detail::parameter beta_{1};
  detail::parameter half_inverse_{0.5};
};

//! `(x - y)^2 / 2` where `|x - y| < delta`, and its tangent beyond.
class huber {
 public:
  huber() = default;

  LOSSFOLD_HD explicit huber(double delta)
      : delta_(detail::checked("huber's delta", delta, delta > 0, "above 0")) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    const T error = x - y;
    const auto delta = delta_.as<T>();
    return select(abs(error) < delta, T(0.5) * error * error, delta * (abs(error) - delta / 2));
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
    return max(under_.as<T>() * (y - x), over_.as<T>() * (x - y));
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
    return detail::chain({value, {tanh(e)}, {4 * detail::logistic(2 * e).slope()}}, error);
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
    const auto given = detail::value_of(variance);
    const auto raised =
        select(given < 0, detail::scalar::nan<detail::value_t<T>>(), max(given, eps_.as<T>()));
    const T clamped = detail::with_value(variance, raised);
    return T(0.5) * (log(clamped) + pow(mean - y, 2) / clamped) + constant_.as<T>();
  }

 private:
  detail::parameter eps_{1e-6};
  detail::parameter constant_{0};
};

}  // namespace lossfold
