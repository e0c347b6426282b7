//! Row losses of one categorical distribution, which is given by its logits.
#pragma once

#include <lossfold/detail/losses/soft_cap.hpp>
#include <lossfold/detail/losses/tempered.hpp>

namespace lossfold {
namespace detail {

//! Stands in for class weights where a call has none.
struct equal_weights {
  template <class Label>
  LOSSFOLD_HD int operator[](Label /*label*/) const {
    return 1;
  }
};

struct log_probability_formula {
  static constexpr int reductions = 2;
  using one_plain_sweep = log_probability_formula;

  template <class Factor, class Logits, class Label>
  static LOSSFOLD_HD auto of(const Factor& inverse, const Logits& logits, Label label) {
    return lossfold::sweep(lossfold::softmax_of(scale_logits(logits, inverse)), lossfold::log_p_at(label))
        .template get<1>();
  }
};

struct entropy_formula {
  static constexpr int reductions = 2;
  using one_plain_sweep = entropy_formula;

  template <class Factor, class Logits>
  static LOSSFOLD_HD auto of(const Factor& inverse, const Logits& logits) {
    using T = typename Logits::context_type::compute_type;
    const auto [p] = lossfold::sweep(lossfold::softmax_of(scale_logits(logits, inverse), lossfold::log_p()));
    const auto total = 0 - p.mean[0];
    // No term is negative, so only the upper bound needs a clamp. Rows far below it skip the logarithm.
    const auto classes = static_cast<T>(logits.size());
    if (!scalar::worth_computing(quick_exp(value_of(total)) > classes * T(0.999))) return total;
    return within_range(total, rounded_down(lossfold::log(lossfold::max(classes, 1))));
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
//! gives NaN. `cross_entropy{}` compiles no code for the options. The second template parameter is internal.
template <bool HasOptions = false, detail::cap_form CapForm = detail::cap_form::unknown>
class cross_entropy {
 public:
  //! The compiler counts those of all three forms of the soft cap.
  static constexpr int reductions = !HasOptions ? 4 : (CapForm == detail::cap_form::unknown ? 10 : 5);
  using one_plain_sweep =
      detail::stl::conditional_t<!HasOptions || CapForm == detail::cap_form::none, cross_entropy, void>;

  cross_entropy() = default;

  LOSSFOLD_HD explicit cross_entropy(const cross_entropy_options& options)
      : smoothing_(
            detail::checked_option<domains, 0>("cross_entropy's label_smoothing", options.label_smoothing)),
        scale_(detail::checked_option<domains, 1>("cross_entropy's logit_scale", options.logit_scale)),
        cap_(detail::checked_option<domains, 2>("cross_entropy's soft_cap", options.soft_cap)),
        inverse_cap_(options.soft_cap == 0 ? 0 : 1 / options.soft_cap),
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
    return of_raw(smoothing_.as<T>(), scale_.as<T>(), cap_.as<T>(), inverse_cap_.as<T>(), z_loss_.as<T>(),
                  logits, class_weights, target);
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
  static LOSSFOLD_HD auto of(const Smoothing& smoothing, const Scale& scale, const Cap& cap,
                             const ZLoss& z_loss, const Logits& logits, const Weights& class_weights,
                             const Target& target) {
    return of_raw(smoothing, scale, cap, 1 / cap, z_loss, logits, class_weights, target);
  }

  //! The loss of logits that are not yet scaled and capped.
  template <class Smoothing, class Scale, class Cap, class ZLoss, class Logits, class Weights, class Target>
  static LOSSFOLD_HD auto of_raw(const Smoothing& smoothing, [[maybe_unused]] const Scale& scale,
                                 [[maybe_unused]] const Cap& cap, [[maybe_unused]] const Cap& inverse_cap,
                                 const ZLoss& z_loss, const Logits& logits, const Weights& class_weights,
                                 const Target& target) {
    if constexpr (HasOptions) {
      return detail::with_final_logits<CapForm>(
          logits, scale, cap, inverse_cap, [&](const auto& final_logits) LOSSFOLD_INLINE_LAMBDA {
            return of_final(smoothing, z_loss, final_logits, class_weights, target);
          });
    } else {
      return of_final(smoothing, z_loss, logits, class_weights, target);
    }
  }

  //! The sweep's part for the sum of the log-probabilities, each times its class's weight.
  template <class Weights>
  static LOSSFOLD_HD auto all_log_p([[maybe_unused]] const Weights& weights) {
    if constexpr (detail::is_row<Weights>) {
      return lossfold::log_p(weights);
    } else {
      return lossfold::log_p();
    }
  }

  //! The loss for a label, of logits that are already scaled and capped.
  template <class Smoothing, class ZLoss, class Logits, class Weights, class Label,
            detail::stl::enable_if_t<!detail::is_row<Label>, int> = 0>
  static LOSSFOLD_HD auto of_final([[maybe_unused]] const Smoothing& smoothing,
                                   [[maybe_unused]] const ZLoss& z_loss, const Logits& logits,
                                   const Weights& class_weights, Label label) {
    const auto weight = class_weights[label];
    if constexpr (HasOptions) {
      using T = typename Logits::context_type::compute_type;
      const auto [p, of_label, of_all] =
          lossfold::sweep(lossfold::softmax_of(logits), lossfold::log_p_at(label), all_log_p(class_weights));
      return weight * detail::label_terms(smoothing, z_loss, 0 - of_label, p.logsumexp) -
             detail::optional_term(smoothing / static_cast<T>(logits.size()), of_all);
    } else {
      return weight *
             (0 - lossfold::sweep(lossfold::softmax_of(logits), lossfold::log_p_at(label)).template get<1>());
    }
  }

  //! The same for a row of probabilities.
  template <class Smoothing, class ZLoss, class Logits, class Weights, class Target,
            detail::stl::enable_if_t<detail::is_row<Target>, int> = 0>
  static LOSSFOLD_HD auto of_final([[maybe_unused]] const Smoothing& smoothing,
                                   [[maybe_unused]] const ZLoss& z_loss, const Logits& logits,
                                   const Weights& class_weights, const Target& probabilities) {
    const auto against = [&](const auto& target) {
      if constexpr (detail::is_row<Weights>) {
        return lossfold::sweep(lossfold::softmax_of(logits), lossfold::log_p(target * class_weights));
      } else {
        return lossfold::sweep(lossfold::softmax_of(logits), lossfold::log_p(target));
      }
    };
    if constexpr (HasOptions) {
      const auto even = smoothing / static_cast<typename Logits::context_type::compute_type>(logits.size());
      const auto [p, total] = against(probabilities * (1 - smoothing) + even);
      return detail::z_penalty(z_loss, p.logsumexp) - total;
    } else {
      return 0 - against(probabilities).template get<1>();
    }
  }

  detail::option_value smoothing_{0};
  detail::option_value scale_{1};
  detail::option_value cap_{0};
  detail::option_value inverse_cap_{0};
  detail::option_value z_loss_{0};
};

cross_entropy(const cross_entropy_options&) -> cross_entropy<true>;

//! `log_softmax(logits / temperature)[label]`. It takes `(logits, label)`. The constructor takes the
//! temperature, which is positive and 1 by default.
using log_probability = detail::tempered<detail::log_probability_formula>;

//! The entropy of `softmax(logits / temperature)`, in nats.
using entropy = detail::tempered<detail::entropy_formula>;

}  // namespace lossfold
