//! Losses on probabilities and labels.
#pragma once

#include <lossfold/autodiff/chain.hpp>
#include <lossfold/config.hpp>
#include <lossfold/detail/core/parameter.hpp>
#include <lossfold/losses/link.hpp>
#include <lossfold/math.hpp>

namespace lossfold {

//! `-y log(p) - (1 - y) log(1 - p)`. As in PyTorch it stays finite at 0 and 1: a logarithm is at least -100,
//! and the derivatives divide by at least 1e-12 in place of `p (1 - p)`.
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
    return detail::chain(
        {y * if_one + (1 - y) * if_zero, {(p - y) * inverse, if_one - if_zero}, {curvature, -inverse, 0}},
        probability, target);
  }
};

//! `bce` of `sigmoid(logit)`, without its clamps. `pos_weight` multiplies the term of the positive class.
class bce_with_logits {
 public:
  bce_with_logits() = default;

  LOSSFOLD_HD explicit bce_with_logits(double pos_weight)
      : pos_weight_(
            detail::checked("bce_with_logits' pos_weight", pos_weight, pos_weight >= 0, "at least 0")) {}

  template <class T>
  LOSSFOLD_HD T operator()(T logit, T y) const {
    return pos_weight_.as<T>() * y * softplus(-logit) + (1 - y) * softplus(logit);
  }

 private:
  detail::parameter pos_weight_{1};
};

//! `y (log(y) - log_probability)`, and zero where `y` is. With `link::log` the target is `log(y)`: PyTorch's
//! `log_target=True`.
template <link TargetLink = link::identity>
struct kl_divergence {
  static_assert(TargetLink != link::softplus,
                "lossfold: kl_divergence's target is a probability (link::identity) or its log (link::log)");

  template <class T>
  LOSSFOLD_HD T operator()(T log_probability, T target) const {
    if constexpr (TargetLink == link::log) {
      return exp(target) * (target - log_probability);
    } else {
      return xlogy(target, target) - target * log_probability;
    }
  }
};

//! `log(1 + exp(-label * x))`, for labels of -1 and 1.
struct soft_margin {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T label) const {
    return softplus(-label * x);
  }
};

}  // namespace lossfold
