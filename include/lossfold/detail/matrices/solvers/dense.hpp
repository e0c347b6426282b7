//! Dense Cholesky factorization and triangular solves in double. Each recursively halves its columns until a
//! small block is left, so that nearly all the work is matrix products. Here each right-hand side is a row.
#pragma once

#include <type_traits>

#include <lossfold/detail/matrices/columns.hpp>
#include <lossfold/detail/matrices/solvers/dense_host.hpp>

namespace lossfold::detail {

template <class Executor, class = std::enable_if_t<Executor::on_device>>
LOSSFOLD_LOCAL void multiply_dense(const Executor& executor, const dense_product& product) {
  const product_tile action{product};
  if (action.tiles() > 0) for_each_team(executor, action.tiles(), 1, action);
}

//! The block size at which the recursion ends. A GPU's is larger, which saves launches.
template <class Executor>
inline constexpr int dense_block = Executor::on_device ? 32 : 8;

//! Half of `columns`, rounded up to whole blocks.
template <class Executor>
index_t first_half(index_t columns) {
  return ceil_div(columns, 2 * dense_block<Executor>) * dense_block<Executor>;
}

//! The submatrix from element `(first, first)` on.
inline matrix_ref<double> trailing_part(const matrix_ref<double>& matrix, index_t first) {
  return matrix.some_rows(first, matrix.rows).some_columns(first, matrix.columns);
}

//! Replaces each row `b` of `sides` by the `x` with `lower x = b`. It reads nothing above `lower`'s diagonal.
//! The caller may promise that `sides(i, k)` is zero where `i > k + diagonal`.
template <class Executor>
LOSSFOLD_LOCAL void solve_lower(const Executor& executor, matrix_ref<double> sides,
                                const matrix_ref<double>& lower, index_t diagonal = dense_product::no_zeros) {
  constexpr int block = dense_block<Executor>;
  if (sides.rows == 0 || sides.columns == 0) return;
  sides = sides.some_rows(0, sides.columns + diagonal);
  if (sides.columns <= block)
    return for_each_item(executor, sides.rows, block, substitute_row<block>{sides, lower});
  const index_t half = first_half<Executor>(sides.columns);
  const auto solved = sides.some_columns(0, half).some_rows(0, half + diagonal);
  const auto rest = sides.some_columns(half, sides.columns);
  solve_lower(executor, solved, lower, diagonal);
  multiply_dense(executor,
                 dense_product{rest.some_rows(0, solved.rows), solved.read_only(),
                               lower.some_rows(half, rest.columns).some_columns(0, half).read_only(), -1,
                               false, false, diagonal});
  solve_lower(executor, rest, trailing_part(lower, half), diagonal + half);
}

//! The same with `transpose(lower)`, which is lower triangular again with both axes reversed.
template <class Executor>
LOSSFOLD_LOCAL void solve_transposed(const Executor& executor, const matrix_ref<double>& sides,
                                     const matrix_ref<double>& lower) {
  if (sides.rows == 0 || sides.columns == 0) return;
  const index_t last = sides.columns - 1;
  solve_lower(executor, {&sides(0, last), sides.rows, sides.columns, sides.row_stride, -sides.column_stride},
              {&lower(last, last), sides.columns, sides.columns, -lower.column_stride, -lower.row_stride});
}

//! Replaces the lower triangle of a symmetric matrix by its Cholesky factor `L`. `panel` may be just its
//! first columns. If the matrix is not positive definite, an element of `L`'s diagonal is not positive.
template <class Executor>
LOSSFOLD_LOCAL void factor_lower(const Executor& executor, const matrix_ref<double>& panel) {
  constexpr int block = dense_block<Executor>;
  if (panel.columns == 0) return;
  if (panel.columns <= block) {
    for_each_team(executor, 1, 1, factor_block<block>{panel.some_rows(0, panel.columns)});
    return solve_lower(executor, panel.some_rows(panel.columns, panel.rows), panel);
  }
  const index_t half = first_half<Executor>(panel.columns);
  const auto below = panel.some_columns(0, half).some_rows(half, panel.rows).read_only();
  const auto rest = trailing_part(panel, half);
  factor_lower(executor, panel.some_columns(0, half));
  multiply_dense(executor, dense_product{rest, below, below.some_rows(0, rest.columns), -1, false, true});
  factor_lower(executor, rest);
}

//! `upper = L⁻ᵀ`, with zeros below its diagonal. The inverse of `L Lᵀ` is `upper * transpose(upper)`.
template <class Executor>
LOSSFOLD_LOCAL void invert_factor(const Executor& executor, const matrix_ref<double>& upper,
                                  const matrix_ref<double>& lower) {
  assign(executor, upper, identity_item{});
  solve_lower(executor, upper, lower, 0);
}

//! The column stride of a dense matrix. It is an odd number of cache lines, so that the elements of a row do
//! not all map to one cache set.
inline index_t dense_pitch(index_t rows) { return (ceil_div(rows, 8) | 1) * 8; }

//! A column-major matrix with that stride, in `context`'s scratch memory.
template <class Context>
LOSSFOLD_LOCAL matrix_ref<double> allocate_dense(Context& context, index_t rows, index_t columns) {
  return allocate_columns<double>(context, dense_pitch(rows), columns).some_rows(0, rows);
}

inline matrix_ref<double> diagonal_of(const matrix_ref<double>& square) {
  return {square.data, square.rows, 1, square.row_stride + square.column_stride, 0};
}

}  // namespace lossfold::detail
