//! The host code around actions: it allocates their arrays, stores terms, and reduces terms down their
//! columns. The order of each reduction depends only on the shape, so results are reproducible.
#pragma once

#include <cmath>
#include <cstddef>
#include <memory>

#include <lossfold/detail/matrices/actions.hpp>
#include <lossfold/host_executor.hpp>

namespace lossfold::detail {

//! Memory that outlives the call, where the executor runs. A GPU's executor overloads this host version.
template <class Executor>
std::shared_ptr<void> allocate_lasting(const Executor& /*executor*/, index_t bytes) {
  static_assert(!Executor::on_device, "lossfold: for a GPU, include <lossfold/lossfold.cuh>");
  return std::shared_ptr<std::byte[]>(new std::byte[static_cast<std::size_t>(bytes)]);
}

//! An array from `allocate_lasting`. Its copies share the memory.
template <class Item>
struct lasting_array {
  std::shared_ptr<void> memory;
  index_t size = 0;

  lasting_array() = default;
  template <class Executor>
  lasting_array(const Executor& executor, index_t count) : size(count) {
    if (count > 0) memory = allocate_lasting(executor, bytes());
  }

  [[nodiscard]] Item* data() const { return static_cast<Item*>(memory.get()); }
  [[nodiscard]] matrix_ref<Item> column() const { return as_column(data(), size); }
  [[nodiscard]] index_t bytes() const { return size * index_t{sizeof(Item)}; }
};

//! The host's version. See actions.hpp.
template <class Action>
void for_each_team(const host_executor& executor, index_t count, index_t cost, const Action& action) {
  for_each_item(executor, count, cost, [&](index_t item) {
    typename Action::scratch scratch;
    action(item, scratch);
  });
}

//! Runs `prefix_sums`, and returns the total. It synchronizes the stream.
template <class Executor>
LOSSFOLD_LOCAL index_t accumulate_counts(const Executor& executor, index_t* counts, index_t count) {
  for_each_team(executor, 1, 1, prefix_sums{counts, count});
  return open_context(executor).fetch(counts + count);
}

//! A column-major array in `context`'s scratch memory.
template <class T, class Context>
LOSSFOLD_LOCAL matrix_ref<T> allocate_columns(Context& context, index_t rows, index_t columns) {
  return {context.template allocate<T>(element_count({rows, columns})), rows, columns, 1, rows};
}

//! `to(row, column) = from(row, column)` for every element of `to`.
template <class Executor, class To, class From>
LOSSFOLD_LOCAL void assign(const Executor& executor, const matrix_ref<To>& to, const From& from,
                           index_t cost = 1) {
  for_each_item(executor, to.rows * to.columns, cost, assign_item<To, From>{to, from});
}

//! About `sqrt(rows)` slices, so that both stages of a reduction are short.
template <class Executor>
row_slices slice_rows(index_t rows) {
  const auto count = 1 + static_cast<index_t>(std::sqrt(static_cast<double>(rows)));
  const index_t length = ceil_div(rows, count);
  return Executor::on_device ? row_slices{rows, count, 1, count, rows}
                             : row_slices{rows, count, length, 1, length};
}

//! The second stage of a reduction: reduces row `column` of `partial_sums` into `output(column)`.
template <class Reducer, class Executor, class Output>
LOSSFOLD_LOCAL void join_slices(const Executor& executor, const matrix_ref<Output>& output,
                                const matrix_ref<double>& partial_sums) {
  const index_t slices = partial_sums.columns;
  for_each_item(executor, partial_sums.rows, slices,
                fold_slice<Reducer, matrix_ref<double>, Output>{
                    partial_sums.transposed(), {slices, 1, 0, 1, slices}, output});
}

//! `output(column)` is the reduction of `term(row, column)` over the rows, in double.
template <class Reducer, class Executor, class Output, class Term>
LOSSFOLD_LOCAL void fold_columns_into(const Executor& executor, const matrix_ref<Output>& output,
                                      index_t rows, const Term& term) {
  auto context = open_context(executor);
  const row_slices slices = slice_rows<Executor>(rows);
  const auto partial_sums = allocate_columns<double>(context, output.rows, slices.count);
  for_each_item(executor, output.rows * slices.count, slices.count,
                fold_slice<Reducer, Term, double>{term, slices, partial_sums});
  join_slices<Reducer>(executor, output, partial_sums);
}

//! The same for at most a panel of columns, returned to the host. It synchronizes the stream.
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
