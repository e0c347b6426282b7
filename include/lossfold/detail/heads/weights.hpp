//! What a call with heads computes from its adaptors, without any logits: which rows it keeps, and what its
//! means divide by.
#pragma once

#include <lossfold/adaptors.hpp>
#include <lossfold/detail/core/accumulation.hpp>
#include <lossfold/detail/heads/any_matrix.hpp>
#include <lossfold/detail/rows/evaluator.hpp>

namespace lossfold::detail {

//! Around a call's adaptors and a `unit_loss`, it gives 1 for an element that must be evaluated, and else 0.
//! One of weight zero must be, if weights are differentiated.
template <bool FreeWeights>
struct counting_kept : adaptor {
  template <class T, int Arity, class F, class Operands>
  static LOSSFOLD_HD T apply(const F& f, const Operands& operands) {
    const auto unit = as_scaled<T>(invoke_in<T, Arity>(f, operands));
    return is_zero(FreeWeights ? unit.unscaled.weight : weight_of(unit)) ? 0 : 1;
  }
};

//! A row functor that gives the `mean_weight` of `Loss`, or 1 if it has none.
template <class Loss, bool HasLaterHead>
struct weight_of_row {
  static constexpr int reductions = reductions_of<Loss>;
  Loss loss;

  template <class First, class... Rest>
  LOSSFOLD_HD auto operator()(First /*prediction*/, [[maybe_unused]] Rest... rest) const {
    if constexpr (compiles<own_mean_weight, Loss, First, Rest...>) {
      static_assert(!HasLaterHead,
                    "lossfold: a loss with a mean_weight takes a head only as its first operand");
      return user::mean_weight(loss, rest...);
    } else {
      return 1.0F;
    }
  }
};

//! An action that gives each element of a mean the scale of its derivatives: the call's own, over its weight.
//! With `sums`, it gives the scale of the derivatives of that weight.
template <class T>
struct scale_of_means {
  T* scales;  //!< Contiguous, as are the next two.
  const double* weights;
  const double* sums;  //!< Null, or `results` numbers for each element.
  int results;
  index_t columns;
  any_matrix given;  //!< The call's scale, if that is an array.
  double number;     //!< Otherwise this.

  LOSSFOLD_HD void operator()(index_t i) const {
    double scale = number;
    if (given.exists())
      given.with_reals(
          [&](auto* data) { scale = convert<double>(data[given.offset(i / columns, i % columns)]); });
    if (sums != nullptr && !is_zero(scale)) scale *= -sums[i * results] / weights[i];
    scales[i] = static_cast<T>(is_zero(weights[i]) ? 0 : scale / weights[i]);
  }
};

//! An action that writes each element of the output, from its sum and, unless `Reducer` is a sum, its weight.
template <class Reducer, class Sum, class Element>
struct finish_sums {
  const Sum* sums;
  const double* weights;
  any_matrix output;

  LOSSFOLD_HD void operator()(index_t i) const {
    auto* const data = static_cast<Element*>(output.data);
    const index_t offset = output.offset(i / output.columns, i % output.columns);
    if constexpr (stl::is_base_of_v<weighted_summation, Reducer>) {
      put(data, offset, Reducer{}.finish(weighted_summation::state<Sum>{sums[i], weights[i]}));
    } else {
      put(data, offset, sums[i]);
    }
  }
};

}  // namespace lossfold::detail
