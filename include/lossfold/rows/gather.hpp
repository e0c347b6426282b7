//! `gather`, which picks a short row out of a whole one.
#pragma once

#include <lossfold/detail/rows/lazy_row.hpp>

namespace lossfold {

//! The short row `row[indices[0]], row[indices[1]], ...`. `indices` is an operand of integers that is marked
//! `short_rows`. They may repeat. If one is out of range nothing is read there, and the functor's results and
//! the row's gradients are NaN.
template <class Context, class Formula, class Indices>
LOSSFOLD_HD auto gather(const detail::lazy_row<Context, Formula>& row, const Indices& /*indices*/) {
  constexpr int operand = detail::index_operand<Indices>;
  static_assert(
      operand >= 0,
      "lossfold: gather's indices must be an operand, passed as lossfold::short_rows(integers); for "
      "one index, write row[index]");
  static_assert(!detail::is_short_formula<Formula>, "lossfold: gather takes a whole row, not a short one");
  using formula = detail::gathered_formula<Formula, (operand >= 0 ? operand : 0)>;
  if constexpr (operand >= 0) row.context->template gather_by<operand>();
  return detail::lazy_row<Context, formula>{row.context, {{}, row.formula}};
}

}  // namespace lossfold
