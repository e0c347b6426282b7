//! Cross-entropy whose classes are split among ranks. Each rank reduces its classes to four statistics for
//! each row, and the statistics of all ranks give the loss. No large number is added to a small one on the
//! way, so an offset that the logits share cancels, and a confident row keeps its tiny loss.
#pragma once

#include <lossfold/rows.hpp>

namespace lossfold::python {

//! The sum of four statistics of one rank's scaled and capped logits, each times a factor. A functor has only
//! one result, so the forward pass gets the statistics as the gradient by the factors. The backward pass
//! gives the statistics' upstream gradients as the factors, and so gets the loss's gradient by the logits.
//!
//! - `largest`: the largest logit, as a constant.
//! - `others`: the logsumexp of all logits but the label's, minus `largest`.
//! - `logit`: the label's logit, or 0 if another rank has that class.
//! - `spread`: the weighted sum of the logits' distances below `largest`, or 0 unless the loss `smooths`.
struct rank_statistics {
  static constexpr int reductions = 6;

  template <class Scale, class Cap, class T, class Row, class Weights, class Label, class Factor>
  LOSSFOLD_HD auto operator()(Scale scale, Cap cap, T smooths, Row logits, Weights weights, Label label,
                              Factor of_largest, Factor of_others, Factor of_logit, Factor of_spread) const {
    return detail::with_final_logits(logits, scale, cap, [&](const auto& z) {
      const bool has_label = label >= 0 && label < z.size();
      const auto logit = z[label];
      const auto others = lossfold::split_logsumexp(
          lossfold::select(lossfold::index(z) == label, -detail::scalar::infinity<T>(), z));
      const auto largest = has_label ? detail::raised(others.largest, value_of(logit)) : others.largest;
      auto total = detail::optional_term(of_others, detail::below(others.largest, largest) + others.excess) +
                   detail::optional_term(of_logit, lossfold::select(has_label, logit, 0)) +
                   of_largest * largest;
      if (smooths != 0) {
        const auto distances = lossfold::map(detail::weighted_logarithm{}, weights, z - largest);
        total += detail::optional_term(of_spread, -lossfold::sum(distances));
      }
      return total;
    });
  }
};

//! The loss, from rows that hold each rank's statistics and its total class weight. `logit` and `weight` are
//! the label's. The statistics include the scale and the cap, which are passed only for their domain check.
struct cross_entropy_of_ranks {
  static constexpr int reductions = 4;
  using domains = detail::cross_entropy_domains;

  template <class Smoothing, class Scale, class Cap, class ZLoss, class Largest, class Others, class Spread,
            class Weights, class Logit, class Weight, class Count>
  static LOSSFOLD_HD auto of(const Smoothing& smoothing, const Scale& /*scale*/, const Cap& /*cap*/,
                             const ZLoss& z_loss, const Largest& largest, const Others& others,
                             const Spread& spread, const Weights& weights, const Logit& logit,
                             const Weight& weight, const Count& classes) {
    const auto top = value_of(lossfold::max(largest));
    const auto offsets =
        lossfold::map(detail::row_below<typename Largest::context_type::compute_type>{top}, largest);
    const auto rest = lossfold::logsumexp(offsets + others);
    const auto own = detail::with_value(logit, detail::below(value_of(logit), top));
    const auto log_total = lossfold::logaddexp(own, rest);  // Relative to `top`, as are `own` and `rest`.
    const auto totals =
        lossfold::sums(weights, spread - lossfold::map(detail::weighted_logarithm{}, weights, offsets));
    return weight * detail::label_terms(smoothing, z_loss, lossfold::softplus(rest - own), top + log_total) +
           detail::optional_term(smoothing / classes, totals[0] * log_total + totals[1]);
  }
};

}  // namespace lossfold::python
