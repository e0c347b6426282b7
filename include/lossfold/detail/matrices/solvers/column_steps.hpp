//! Sums down the columns of tall arrays, as actions for `for_each_item`. The order is fixed by the shape.
#pragma once

#include <lossfold/detail/matrices/matrix_ref.hpp>
#include <lossfold/detail/matrices/tuning.hpp>
#include <lossfold/reducers.hpp>

namespace lossfold::detail {

//! A number for each of the right-hand sides that are solved together.
using per_side = values<double, tuning::pairwise::panel_sides>;

//! Shares out rows. Neighbouring slices take neighbouring rows on a GPU, and stretches of them on the host.
struct row_slices {
  index_t rows;
  index_t count;
  index_t pitch;   //!< From one slice's first row to the next's.
  index_t step;    //!< From one of a slice's rows to the next.
  index_t length;  //!< From a slice's first row to its end.

  [[nodiscard]] LOSSFOLD_HD index_t first(index_t slice) const { return slice * pitch; }
  [[nodiscard]] LOSSFOLD_HD index_t end(index_t slice) const { return least(first(slice) + length, rows); }
};

//! An item is a slice of one column of `term(row, column)`.
template <class Reducer, class Term, class Output>
struct fold_slice {
  Term term;
  row_slices slices;
  matrix_ref<Output> output;  //!< Columns by slices.

  LOSSFOLD_HD void operator()(index_t item) const {
    const index_t slice = item % slices.count;
    const index_t column = item / slices.count;
    const index_t end = slices.end(slice);
    auto total = Reducer{}.template identity<double>();
    for (index_t row = slices.first(slice); row < end; row += slices.step)
      total = Reducer{}.combine(total, static_cast<double>(term(row, column)));
    output(column, slice) = static_cast<Output>(total);
  }
};

//! The term of a dot product.
template <class T>
struct item_product {
  matrix_ref<T> a;
  matrix_ref<T> b;

  LOSSFOLD_HD double operator()(index_t row, index_t column) const {
    return static_cast<double>(a(row, column)) * b(row, column);
  }
};

//! An item is one of `to`, which becomes that of `from`.
template <class To, class From>
struct assign_item {
  matrix_ref<To> to;
  From from;

  LOSSFOLD_HD void operator()(index_t item) const {
    to(item % to.rows, item / to.rows) = static_cast<To>(from(item % to.rows, item / to.rows));
  }
};

}  // namespace lossfold::detail
