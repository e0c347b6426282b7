//! Evaluates the entries of a kernel matrix.
#pragma once

#include <algorithm>

#include <lossfold/detail/matrices/operator.hpp>
#include <lossfold/host_executor.hpp>

namespace lossfold {
namespace detail {

template <class Matrix>
struct store_entry {
  Matrix matrix;
  matrix_ref<typename Matrix::number> output;
  bool diagonal;

  LOSSFOLD_HD void operator()(index_t i) const {
    const index_t row = i / output.columns;
    const index_t column = i % output.columns;
    output(row, column) = matrix(row, diagonal ? row : column);
  }
};

template <class Executor, class Kernel, class T>
LOSSFOLD_LOCAL void store_entries(const Executor& executor, const matrix_ref<T>& output,
                                  const kernel_matrix<Kernel, T>& matrix, bool diagonal) {
  auto bound = bind_checked(executor, matrix, layout_of(output, {output_name}));
  for_each_item(executor, output.rows * output.columns, 1 + matrix.dimension(),
                store_entry<decltype(bound)>{bound, output, diagonal});
}

}  // namespace detail

//! Writes every entry to `output`, of shape `{rows, columns}`. For a submatrix, pass `matrix.block(...)`.
template <class Executor, class Output, class Kernel, class T>
LOSSFOLD_LOCAL void entries_into(const Executor& executor, Output&& output,
                                 const kernel_matrix<Kernel, T>& matrix) {
  const auto entries = detail::output_matrix<T>(output, detail::output_name);
  detail::expect_shape(entries, detail::output_name, matrix.rows(), matrix.columns(),
                       "the shape of the matrix");
  detail::store_entries(executor, entries, matrix, false);
}

//! `output[i] = matrix[i][i]`, for `i` below `min(rows, columns)`.
template <class Executor, class Output, class Kernel, class T>
LOSSFOLD_LOCAL void diagonal_into(const Executor& executor, Output&& output,
                                  const kernel_matrix<Kernel, T>& matrix) {
  const auto entries = detail::output_matrix<T>(output, detail::output_name);
  detail::expect_shape(entries, detail::output_name, std::min(matrix.rows(), matrix.columns()), 1,
                       "the length of the diagonal");
  detail::store_entries(executor, entries, matrix, true);
}

//! Returns `matrix[row][column]`. It synchronizes the stream.
template <class Executor, class Kernel, class T>
LOSSFOLD_LOCAL T entry(const Executor& executor, const kernel_matrix<Kernel, T>& matrix, index_t row,
                       index_t column) {
  const auto single = matrix.block(row, column, 1, 1);
  auto context = open_context(executor);
  context.check_can_wait();
  T* slot = context.template allocate<T>(1);
  entries_into(executor, view(slot, 1), single);
  return context.fetch(slot);
}

}  // namespace lossfold
