//! `gather`, which picks a short row out of a whole one.
#pragma once

#include <lossfold/detail/rows/lazy_row.hpp>

namespace lossfold {

//! The short row `row[indices[0]], row[indices[1]], ...`. `indices` is an operand of integers that is marked
//! `short_rows`. They may repeat. If one is out of range nothing is read there, and the functor's results and
//! the row's gradients are NaN.
template <class Context, class Formula, class Indices>
LOSSFOLD_HD auto gather(const detail::lazy_row<Context, Formula>& row, const Indices& indices) {
  return detail::gathered<false>(row, indices);
}

}  // namespace lossfold
