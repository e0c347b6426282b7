//! Reductions of a row to a number, which later formulas may use, and the softmax functions. Each reduction
//! is a `sweep` of its own, and propagates NaN.
#pragma once

#include <lossfold/rows/elementwise.hpp>
#include <lossfold/rows/sweep.hpp>

namespace lossfold {

//! The sums of several rows, as `values`, from one sweep.
template <class Context, class... Formulas>
LOSSFOLD_HD auto sums(const detail::lazy_row<Context, Formulas>&... rows) {
  using number = typename Context::number;
  constexpr int none = detail::no_softmax;
  const auto found = detail::context_of(rows...)->sweep(
      detail::tuple_of(detail::sum_item<number, none, none, none>(rows.formula, detail::tuple<>{})...));
  values<number, sizeof...(Formulas)> totals;
  LOSSFOLD_UNROLL
  for (int i = 0; i < int{sizeof...(Formulas)}; ++i) totals[i] = found[i].number;
  return totals;
}

template <class Context, class Formula>
LOSSFOLD_HD auto sum(const detail::lazy_row<Context, Formula>& row) {
  return lossfold::sums(row)[0];
}

template <class Context, class Formula>
LOSSFOLD_HD auto mean(const detail::lazy_row<Context, Formula>& row) {
  return lossfold::sum(row) / static_cast<typename Context::compute_type>(row.size());
}

//! The greatest element. If several are equal, the first gets the derivative.
template <class Context, class Formula>
LOSSFOLD_HD auto max(const detail::lazy_row<Context, Formula>& row) {
  return lossfold::sweep(lossfold::max_of(row)).template get<0>().value;
}

//! The least element. If several are equal, the first gets the derivative.
template <class Context, class Formula>
LOSSFOLD_HD auto min(const detail::lazy_row<Context, Formula>& row) {
  return -lossfold::max(-row);
}

//! The index of the first greatest element, or of the first NaN. It is -1 for an empty row.
template <class Context, class Formula>
LOSSFOLD_HD index_t argmax(const detail::lazy_row<Context, Formula>& row) {
  return lossfold::sweep(lossfold::max_of(row)).template get<0>().index;
}

//! The index of the first least element, or of the first NaN. It is -1 for an empty row.
template <class Context, class Formula>
LOSSFOLD_HD index_t argmin(const detail::lazy_row<Context, Formula>& row) {
  return lossfold::argmax(-row);
}

//! `logsumexp(row)` as the sum of two members. `largest` is the greatest element, as a constant, and `excess`
//! has the derivatives of the whole. Subtract `largest` from a logit first: an offset that all logits share
//! then cancels exactly.
template <class Context, class Formula>
LOSSFOLD_HD auto split_logsumexp(const detail::lazy_row<Context, Formula>& row) {
  using number = typename Context::number;
  const auto found = row.context->sweep(detail::tuple_of(detail::softmax_item<number, 0>(row.formula)));
  return detail::split_sum<number>{found[0].saved[1], found[0].number};
}

//! `log(sum(exp(row)))`, in one sweep and without overflow.
template <class Context, class Formula>
LOSSFOLD_HD auto logsumexp(const detail::lazy_row<Context, Formula>& row) {
  const auto total = lossfold::split_logsumexp(row);
  return total.excess + total.largest;
}

namespace detail {

//! `x - largest`, but zero where they are equal and infinite.
template <class V>
struct row_below {
  V largest;

  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return with_value(x, below(value_of(x), largest));
  }
};

}  // namespace detail

//! `log_softmax(row)`, given the row's `split_logsumexp`.
template <class Context, class Formula, class Total>
LOSSFOLD_HD auto log_softmax(const detail::lazy_row<Context, Formula>& row, const Total& total) {
  return lossfold::map(detail::row_below<typename Context::compute_type>{total.largest}, row) - total.excess;
}

template <class Context, class Formula>
LOSSFOLD_HD auto log_softmax(const detail::lazy_row<Context, Formula>& row) {
  return lossfold::log_softmax(row, lossfold::split_logsumexp(row));
}

template <class Context, class Formula>
LOSSFOLD_HD auto softmax(const detail::lazy_row<Context, Formula>& row) {
  return lossfold::exp(lossfold::log_softmax(row));
}

// A functor of rows that is passed without `rows` calls these functions on numbers. The overloads say so.
#define LOSSFOLD_NEEDS_A_ROW(name)                                                                    \
  template <class Number,                                                                             \
            detail::stl::enable_if_t<detail::stl::is_arithmetic_v<detail::value_t<Number>>, int> = 0> \
  LOSSFOLD_HD auto name(const Number& number) {                                                       \
    static_assert(detail::dependent_false<Number>,                                                    \
                  "lossfold: " #name                                                                  \
                  " of one argument needs a row, not a number. Pass a row's functor as "              \
                  "lossfold::rows(f)");                                                               \
    return number;                                                                                    \
  }

LOSSFOLD_NEEDS_A_ROW(argmax)
LOSSFOLD_NEEDS_A_ROW(argmin)
LOSSFOLD_NEEDS_A_ROW(index)
LOSSFOLD_NEEDS_A_ROW(log_softmax)
LOSSFOLD_NEEDS_A_ROW(logsumexp)
LOSSFOLD_NEEDS_A_ROW(max)
LOSSFOLD_NEEDS_A_ROW(mean)
LOSSFOLD_NEEDS_A_ROW(min)
LOSSFOLD_NEEDS_A_ROW(softmax)
LOSSFOLD_NEEDS_A_ROW(softmax_of)
LOSSFOLD_NEEDS_A_ROW(split_logsumexp)
LOSSFOLD_NEEDS_A_ROW(sum)

#undef LOSSFOLD_NEEDS_A_ROW

}  // namespace lossfold
