//! Elementwise losses for classification, on probabilities, logits and labels.
#pragma once

#include <lossfold/detail/core/options.hpp>
#include <lossfold/losses/link.hpp>
#include <lossfold/math.hpp>

namespace lossfold {

//! Binary cross-entropy, `-y log(p) - (1 - y) log(1 - p)`; NaN for a `p` outside [0, 1]. As in PyTorch, it
//! stays finite at 0 and 1: each logarithm is at least -100, and the derivatives divide by
//! `max(p (1 - p), 1e-12)`.
struct bce {
  template <class T>
  LOSSFOLD_HD T operator()(T probability, T target) const {
    using V = detail::value_t<T>;
    const V p = detail::value_of(probability);
    const V y = detail::value_of(target);
    const V if_one = min(-log(p), 100);
    const V if_zero = min(-log1p(-p), 100);
    const V inverse = 1 / max(p * (1 - p), V(1e-12));
    const V curvature = (y * (1 - p) * (1 - p) + (1 - y) * p * p) * inverse * inverse;
    return detail::chain_loss<2>(
        {y * if_one + (1 - y) * if_zero, {(p - y) * inverse, if_one - if_zero}, {curvature, -inverse, 0}},
        probability, target);
  }
};

//! Binary cross-entropy of a logit `x`: `pos_weight y softplus(-x) + (1 - y) softplus(x)`. It needs none of
//! the clamps of `bce`. `pos_weight` is at least 0, and 1 by default.
class bce_with_logits {
 public:
  bce_with_logits() = default;

  LOSSFOLD_HD explicit bce_with_logits(double pos_weight)
      : pos_weight_(detail::checked_option<domains>("bce_with_logits' pos_weight", pos_weight)) {}

  template <class T>
  LOSSFOLD_HD T operator()(T logit, T target) const {
    return of(pos_weight_.as<T>(), logit, target);
  }

 private:
  friend class detail::options_first<bce_with_logits>;
  using domains = detail::type_list<detail::domain::at_least_zero>;

  template <class Option, class T>
  static LOSSFOLD_HD T of(Option pos_weight, T logit, T target) {
    using V = detail::value_t<T>;
    using detail::unless_zero;
    const V x = value_of(logit);
    const V y = value_of(target);
    const V weight = value_of(pos_weight);
    const V positive = weight * y;
    const V negative = 1 - y;
    detail::logistic s(x);
    const V if_one = select(x < 0, -x, 0) + s.tail();
    const V if_zero = select(x > 0, x, 0) + s.tail();
    return detail::chain_loss_with(
        pos_weight,
        {unless_zero(positive, if_one) + unless_zero(negative, if_zero),
         {negative * s.probability - positive * s.complement, unless_zero(weight, if_one) - if_zero,
          unless_zero(y, if_one)},
         {(positive + negative) * s.slope(), -s.probability - weight * s.complement, 0, -y * s.complement,
          if_one, 0}},
        logit, target);
  }

  detail::option_value pos_weight_{1};
};

//! One term of a Kullback-Leibler divergence: `y (log(y) - log_probability)`, or zero if `y` is zero. With
//! `link::log` the target is given as `log(y)`, as under PyTorch's `log_target=True`.
template <link TargetLink = link::identity>
struct kl_divergence {
  static_assert(TargetLink != link::softplus,
                "lossfold: kl_divergence's target is a probability (link::identity) or its log (link::log)");

  template <class T>
  LOSSFOLD_HD T operator()(T log_probability, T target) const {
    using V = detail::value_t<T>;
    const V x = value_of(log_probability);
    const V y = value_of(target);
    if constexpr (TargetLink == link::log) {
      const bool masked = (y < 0) & !detail::is_finite(y);
      const V log_ratio = select(masked, 0, y - x);
      const detail::wide_exp<V> mass(y);
      return detail::chain_loss({mass.times(log_ratio),
                                 {mass.times(-1), mass.times(log_ratio + 1)},
                                 {0, mass.times(-1), mass.times(log_ratio + 2)}},
                                log_probability, target);
    } else {
      const V log_ratio = select(y == 0, 0, log(y)) - x;
      return detail::chain_loss({detail::unless_zero(y, log_ratio),
                                 {-y, log_ratio + select(y == 0, 0, 1)},
                                 {0, -1, select(y == 0, 0, 1 / y)}},
                                log_probability, target);
    }
  }
};

//! `log(1 + exp(-label * x))`, for labels of -1 and 1.
struct soft_margin {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T label) const {
    using detail::unless_zero;
    const auto score = value_of(x);
    const auto y = value_of(label);
    const auto z = -unless_zero(y, score);
    detail::logistic s(z);
    return detail::chain_loss({softplus(z),
                               {-y * s.probability, -unless_zero(s.probability, score)},
                               {y * s.slope() * y, -s.probability - unless_zero(s.slope(), z),
                                unless_zero(unless_zero(s.slope(), score), score)}},
                              x, label);
  }
};

}  // namespace lossfold
