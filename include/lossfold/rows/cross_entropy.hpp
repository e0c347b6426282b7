//! Row losses of one categorical distribution, which is given by its logits.
#pragma once

#include <lossfold/detail/losses/row_guards.hpp>

namespace lossfold {
namespace detail {

//! A label's logit, and the logsumexp of the other logits. The loss is the softplus of their difference.
//! `logsumexp(logits) - logit` would cancel, and lose the loss and the gradient of a confident row.
template <class Number>
struct label_odds {
  Number logit;
  Number others;
  Number loss;  //!< `-log_softmax(logits)[label]`
};

//! The `split_logsumexp` of all logits but the label's.
template <class Logits, class Label>
LOSSFOLD_HD auto logsumexp_of_others(const Logits& logits, Label label) {
  using T = typename Logits::context_type::compute_type;
  return lossfold::split_logsumexp(
      lossfold::select(lossfold::index(logits) == label, -scalar::infinity<T>(), logits));
}

template <class Logits, class Label>
LOSSFOLD_HD auto odds_of(const Logits& logits, Label label) {
  const auto logit = logits[label];
  const auto others = logsumexp_of_others(logits, label);
  return label_odds<stl::remove_const_t<decltype(logit)>>{
      logit, others.excess + others.largest, lossfold::softplus((others.largest - logit) + others.excess)};
}

//! Stands in for class weights where a call has none.
struct equal_weights {
  template <class Label>
  LOSSFOLD_HD int operator[](Label /*label*/) const {
    return 1;
  }
};

//! `-p log p`, of `log p`. The gradient leaves out the term `-p`, which contributes zero through a softmax.
struct entropy_term {
  template <class T>
  LOSSFOLD_HD T operator()(T log_p) const {
    return lossfold::select(is_masked(log_p), 0, -quick_exp(log_p) * log_p);
  }

  template <class T>
  LOSSFOLD_HD values<T, 1> gradient(T log_p) const {
    return {(*this)(log_p)};
  }
};

//! The domains of label_smoothing, logit_scale, soft_cap and z_loss.
using cross_entropy_domains =
    type_list<domain::zero_to_one, domain::positive, domain::at_least_zero, domain::at_least_zero>;

template <class ZLoss, class Number>
LOSSFOLD_HD Number z_penalty(const ZLoss& z_loss, const Number& log_total) {
  return optional_term(z_loss, log_total * log_total);
}

//! The terms that the label's class weight multiplies, given the plain loss and the logits' logsumexp.
template <class Smoothing, class ZLoss, class Number>
LOSSFOLD_HD Number label_terms(const Smoothing& smoothing, const ZLoss& z_loss, const Number& loss,
                               const Number& log_total) {
  return (1 - smoothing) * loss + z_penalty(z_loss, log_total);
}

//! Returns `use(logits)` for the logits after scaling and, unless `cap` is zero, soft capping. The two cases
//! have different types, hence the callback.
template <class Logits, class Scale, class Cap, class Use>
LOSSFOLD_HD auto with_final_logits(const Logits& logits, const Scale& scale, const Cap& cap, const Use& use) {
  const auto scaled = scale_logits(logits, scale);
  if (cap != 0) return use(cap * lossfold::tanh(scale_logits(scaled, 1 / cap)));
  return use(scaled);
}

}  // namespace detail

//! `logit_scale` is positive, `label_smoothing` is from 0 to 1, and the others are at least 0.
struct cross_entropy_options {
  double label_smoothing = 0;  //!< The fraction of the target that is spread evenly over the classes.
  double logit_scale = 1;      //!< Multiplies the logits.
  double soft_cap = 0;         //!< Unless 0, a scaled logit `x` becomes `soft_cap * tanh(x / soft_cap)`.
  double z_loss = 0;           //!< Adds this times the square of the logsumexp of those logits.
};

//! Softmax cross-entropy, as in PyTorch. It takes `(logits, target)` or `(logits, class_weights, target)`,
//! where the target is a `per_row` integer label or a row of probabilities. A label that is out of range
//! gives NaN. `cross_entropy{}` compiles no code for the options.
template <bool HasOptions = false>
class cross_entropy {
 public:
  static constexpr int reductions = HasOptions ? 12 : 4;

  cross_entropy() = default;

  LOSSFOLD_HD explicit cross_entropy(const cross_entropy_options& options)
      : smoothing_(
            detail::checked_option<domains, 0>("cross_entropy's label_smoothing", options.label_smoothing)),
        scale_(detail::checked_option<domains, 1>("cross_entropy's logit_scale", options.logit_scale)),
        cap_(detail::checked_option<domains, 2>("cross_entropy's soft_cap", options.soft_cap)),
        z_loss_(detail::checked_option<domains, 3>("cross_entropy's z_loss", options.z_loss)) {
    static_assert(HasOptions,
                  "lossfold: write lossfold::cross_entropy{options}, which deduces cross_entropy<true>");
  }

  template <class Logits, class Target>
  LOSSFOLD_HD auto operator()(Logits logits, Target target) const {
    return (*this)(logits, detail::equal_weights{}, target);
  }

  template <class Logits, class Weights, class Target>
  LOSSFOLD_HD auto operator()(Logits logits, Weights class_weights, Target target) const {
    static_assert(detail::is_row<Target> || detail::stl::is_integral_v<Target>,
                  "lossfold: cross_entropy's target is per_row integer labels, or a row of probabilities");
    static_assert(!detail::is_integer_array<Target>,
                  "lossfold: cross_entropy's labels must be lossfold::per_row(labels)");
    using T = typename Logits::context_type::compute_type;
    return of(smoothing_.as<T>(), scale_.as<T>(), cap_.as<T>(), z_loss_.as<T>(), logits, class_weights,
              target);
  }

  //! With class weights and labels, a mean divides by the sum of the labels' weights, as in PyTorch.
  template <class Weights, class Label, detail::stl::enable_if_t<detail::stl::is_integral_v<Label>, int> = 0>
  LOSSFOLD_HD auto mean_weight(Weights class_weights, Label label) const {
    return class_weights[label];
  }

 private:
  friend class detail::options_first<cross_entropy>;
  using domains = detail::cross_entropy_domains;

  template <class Smoothing, class Scale, class Cap, class ZLoss, class Logits, class Target>
  static LOSSFOLD_HD auto of(const Smoothing& smoothing, const Scale& scale, const Cap& cap,
                             const ZLoss& z_loss, const Logits& logits, const Target& target) {
    return of(smoothing, scale, cap, z_loss, logits, detail::equal_weights{}, target);
  }

  template <class Smoothing, class Scale, class Cap, class ZLoss, class Logits, class Weights, class Target>
  static LOSSFOLD_HD auto of(const Smoothing& smoothing, [[maybe_unused]] const Scale& scale,
                             [[maybe_unused]] const Cap& cap, const ZLoss& z_loss, const Logits& logits,
                             const Weights& class_weights, const Target& target) {
    if constexpr (HasOptions) {
      return detail::with_final_logits(logits, scale, cap, [&](const auto& final_logits) {
        return of_final(smoothing, z_loss, final_logits, class_weights, target);
      });
    } else {
      return of_final(smoothing, z_loss, logits, class_weights, target);
    }
  }

  //! The sum of the weights, and the weighted sum of `row`.
  template <class Row, class Weights>
  static LOSSFOLD_HD auto weighted_sum(const Row& row, [[maybe_unused]] const Weights& weights) {
    if constexpr (detail::is_row<Weights>) {
      return lossfold::sums(weights, lossfold::map(detail::weighted_logarithm{}, weights, row));
    } else {
      const auto total = lossfold::sum(row);
      return values{decltype(total)(row.size()), total};
    }
  }

  //! The loss for a label, of logits that are already scaled and capped.
  template <class Smoothing, class ZLoss, class Logits, class Weights, class Label,
            detail::stl::enable_if_t<!detail::is_row<Label>, int> = 0>
  static LOSSFOLD_HD auto of_final([[maybe_unused]] const Smoothing& smoothing,
                                   [[maybe_unused]] const ZLoss& z_loss, const Logits& logits,
                                   const Weights& class_weights, Label label) {
    const auto odds = detail::odds_of(logits, label);
    auto weight = decltype(odds.loss)(class_weights[label]);
    if constexpr (HasOptions) {
      using T = typename Logits::context_type::compute_type;
      const auto loss = weight * detail::label_terms(smoothing, z_loss, odds.loss,
                                                     lossfold::logaddexp(odds.logit, odds.others));
      if (!detail::is_dual<Smoothing> && smoothing == 0) return loss;
      const auto spread = weighted_sum(logits - odds.logit, class_weights);
      const auto uniform =
          lossfold::select(detail::is_finite(odds.loss), spread[0] * odds.loss - spread[1], odds.loss);
      return loss + detail::optional_term(smoothing / static_cast<T>(logits.size()), uniform);
    } else {
      return weight * odds.loss;
    }
  }

  //! The same for a row of probabilities.
  template <class Smoothing, class ZLoss, class Logits, class Weights, class Target,
            detail::stl::enable_if_t<detail::is_row<Target>, int> = 0>
  static LOSSFOLD_HD auto of_final([[maybe_unused]] const Smoothing& smoothing,
                                   [[maybe_unused]] const ZLoss& z_loss, const Logits& logits,
                                   const Weights& class_weights, const Target& probabilities) {
    const auto total = lossfold::split_logsumexp(logits);
    const auto against = [&](const auto& target) {
      const auto log_p = lossfold::log_softmax(logits, total);
      if constexpr (detail::is_row<Weights>) {
        return -lossfold::sum(lossfold::map(detail::weighted_logarithm{}, target * class_weights, log_p));
      } else {
        return -lossfold::sum(lossfold::map(detail::weighted_logarithm{}, target, log_p));
      }
    };
    if constexpr (HasOptions) {
      const auto floor = smoothing / static_cast<decltype(total.largest)>(logits.size());
      return against(probabilities * (1 - smoothing) + floor) +
             detail::z_penalty(z_loss, total.excess + total.largest);
    } else {
      return against(probabilities);
    }
  }

  detail::option_value smoothing_{0};
  detail::option_value scale_{1};
  detail::option_value cap_{0};
  detail::option_value z_loss_{0};
};

cross_entropy(const cross_entropy_options&) -> cross_entropy<true>;

//! `log_softmax(logits)[label]`. It takes `(logits, label)`.
struct log_probability {
  static constexpr int reductions = 2;

  template <class Logits, class Label>
  LOSSFOLD_HD auto operator()(Logits logits, Label label) const {
    return -detail::odds_of(logits, label).loss;
  }
};

//! The entropy of `softmax(logits)`, in nats.
struct entropy {
  static constexpr int reductions = 2;

  template <class Logits>
  LOSSFOLD_HD auto operator()(Logits logits) const {
    using T = typename Logits::context_type::compute_type;
    const auto total = lossfold::sum(lossfold::map(detail::entropy_term{}, lossfold::log_softmax(logits)));
    // No term is negative, so only the upper bound needs a clamp. Rows far below it skip the logarithm.
    const auto classes = static_cast<T>(logits.size());
    if (detail::quick_exp(value_of(total)) <= classes * T(0.999)) return total;
    return detail::within_range(total, detail::rounded_down(lossfold::log(lossfold::max(classes, 1))));
  }
};

}  // namespace lossfold
