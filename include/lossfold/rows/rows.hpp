//! Turns a functor of whole rows into a functor that the calls take.
#pragma once

#include <lossfold/adaptors.hpp>
#include <lossfold/rows/gather.hpp>
#include <lossfold/rows/reductions.hpp>

namespace lossfold {

//! Applies `f` to each row along `axis`, which counts from the last axis if it is negative. An array reaches
//! `f` as a lazy row, and a `per_row` operand or a plain number as one number. `f` returns one number, or
//! several as `lossfold::values`.
//!
//! The rows are the call's elements: an output has extent 1 along `axis`, and a mean divides by the count of
//! the kept rows. `f` runs several times for each row, in several threads, so it must have no side effects.
LOSSFOLD_CALLS_EITHER_SIDE
template <class F>
LOSSFOLD_HD detail::row_loss<F> rows(const F& f, int axis = -1) {
  static_assert(!detail::is_adaptor<F>,
                "lossfold: adaptors go around rows(f), and drop or weight whole rows");
  static_assert(!detail::is_row_loss<F>, "lossfold: this loss already has its axis; pass it without rows");
  return {{}, detail::user::copy(f), axis};
}

//! `compute<T>` may stand inside `rows` too, with the same meaning as around it.
LOSSFOLD_CALLS_EITHER_SIDE
template <class T, class F>
LOSSFOLD_HD auto rows(const detail::adapted<detail::computing_in<T>, F>& f, int axis = -1) {
  return detail::adapted<detail::computing_in<T>, detail::row_loss<F>>{{}, lossfold::rows(f.inner, axis)};
}

}  // namespace lossfold
