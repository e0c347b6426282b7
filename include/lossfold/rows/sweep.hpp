//! `sweep`, which takes several reductions in one read of a row and one exchange among its threads.
#pragma once

#include <lossfold/detail/rows/sweep_parts.hpp>

namespace lossfold {

//! Returns the result of each of the `parts`, for a structured binding or for `.get<I>()`. A part is a row,
//! which gives its sum, or comes from one of the functions below. Softmaxes are numbered from 0, in the order
//! of their `softmax_of`s.
template <class... Parts>
LOSSFOLD_HD auto sweep(const Parts&... parts) {
  return detail::take_sweep(detail::tuple_of(detail::as_part(parts)...));
}

//! The softmax of `logits`. Its result has the members `logsumexp`, `largest` and `excess`, as from
//! `split_logsumexp`, and `mean`, which has the mean of each of the `riders` under this softmax. A rider is a
//! row, a `log_p` or a `log_ratio`. Masked classes add nothing to a mean, whatever the rider is there.
template <class Context, class Formula, class... Riders>
LOSSFOLD_HD auto softmax_of(const detail::lazy_row<Context, Formula>& logits, const Riders&... riders) {
  const auto sums = detail::tuple_of(detail::as_part(riders)...);
  return detail::softmax_part<Context, Formula, detail::stl::remove_const_t<decltype(sums)>>{
      {}, logits, sums};
}

//! The log-probabilities of softmax number `K`, to be summed or to ride. Unlike the logits themselves, they
//! keep their digits if the logits share a large offset, or if one class is nearly certain.
template <int K = 0>
LOSSFOLD_HD auto log_p() {
  return detail::sum_part<detail::constant_formula<1>, K>{};
}

//! `factors * log_p<K>()`, but zero where the factor is zero and the class is masked.
template <int K = 0, class Context, class Formula>
LOSSFOLD_HD auto log_p(const detail::lazy_row<Context, Formula>& factors) {
  return detail::sum_part<Formula, K>{{}, factors.formula};
}

//! The rider `log(p / q)`, where `p` is the softmax that it rides on and `q` is softmax number `K`. Its mean
//! is KL(p || q).
template <int K>
LOSSFOLD_HD auto log_ratio() {
  return detail::ratio_part<K>{};
}

//! The log-probability of one class under softmax number `K`, or NaN if `label` is out of range. Its gradient
//! keeps its digits even if that class is nearly certain.
template <int K = 0, class Integer>
LOSSFOLD_HD auto log_p_at(Integer label) {
  static_assert(detail::stl::is_integral_v<Integer>,
                "lossfold: a row's index must be an integer; pass labels as lossfold::per_row(integers)");
  return detail::label_part<K>{{}, static_cast<index_t>(label)};
}

//! The first greatest element, or the first NaN. Its result has the members `value` and `index`.
template <class Context, class Formula>
LOSSFOLD_HD auto max_of(const detail::lazy_row<Context, Formula>& row) {
  return detail::extreme_part<Context, Formula, 1>{{}, row};
}

//! As `max_of`, for the least element.
template <class Context, class Formula>
LOSSFOLD_HD auto min_of(const detail::lazy_row<Context, Formula>& row) {
  return detail::extreme_part<Context, decltype((-row).formula), -1>{{}, -row};
}

}  // namespace lossfold
