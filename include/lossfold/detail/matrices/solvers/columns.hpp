//! Tall scratch arrays, and sums down their columns.
#pragma once

#include <algorithm>
#include <cmath>

#include <lossfold/detail/matrices/solvers/column_steps.hpp>
#include <lossfold/host_executor.hpp>

namespace lossfold::detail {

//! Column-major, in `context`'s scratch.
template <class T, class Context>
LOSSFOLD_LOCAL matrix_ref<T> allocate_columns(Context& context, index_t rows, index_t columns) {
  return {context.template allocate<T>(element_count({rows, columns})), rows, columns, 1, rows};
}

//! `to(row, column) = from(row, column)` throughout.
template <class Executor, class To, class From>
LOSSFOLD_LOCAL void assign(const Executor& executor, const matrix_ref<To>& to, const From& from,
                           index_t cost = 1) {
  for_each_item(executor, to.rows * to.columns, cost, assign_item<To, From>{to, from});
}

//! As many slices as each has rows, so that both stages of a sum are short.
template <class Executor>
row_slices slice_rows(index_t rows) {
  const auto count = 1 + static_cast<index_t>(std::sqrt(static_cast<double>(rows)));
  const index_t length = ceil_div(rows, count);
  return Executor::on_device ? row_slices{rows, count, 1, count, rows}
                             : row_slices{rows, count, length, 1, length};
}

//! The second stage: `output(column)` from `shares`, which is columns by slices.
template <class Reducer, class Executor, class Output>
LOSSFOLD_LOCAL void join_slices(const Executor& executor, const matrix_ref<Output>& output,
                                const matrix_ref<double>& shares) {
  const index_t slices = shares.columns;
  for_each_item(executor, shares.rows, slices,
                fold_slice<Reducer, matrix_ref<double>, Output>{
                    shares.transposed(), {slices, 1, 0, 1, slices}, output});
}

//! `output(column)` is the fold of `term(row, column)`, in double.
template <class Reducer, class Executor, class Output, class Term>
LOSSFOLD_LOCAL void fold_columns_into(const Executor& executor, const matrix_ref<Output>& output,
                                      index_t rows, const Term& term) {
  auto context = open_context(executor);
  const row_slices slices = slice_rows<Executor>(rows);
  const auto shares = allocate_columns<double>(context, output.rows, slices.count);
  for_each_item(executor, output.rows * slices.count, slices.count,
                fold_slice<Reducer, Term, double>{term, slices, shares});
  join_slices<Reducer>(executor, output, shares);
}

//! The same for a panel's columns. It waits.
template <class Reducer = reducer::sum, class Executor, class Term>
LOSSFOLD_LOCAL per_side fold_columns(const Executor& executor, index_t rows, index_t columns,
                                     const Term& term) {
  auto context = open_context(executor);
  const auto totals = allocate_columns<double>(context, columns, 1);
  fold_columns_into<Reducer>(executor, totals, rows, term);
  per_side found{};
  context.fetch(totals.data, columns, found.items);
  return found;
}

}  // namespace lossfold::detail
