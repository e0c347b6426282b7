//! Low-rank approximation of a kernel matrix by randomly pivoted Cholesky.
#pragma once

#include <lossfold/detail/matrices/operator.hpp>
#include <lossfold/detail/matrices/solvers/cholesky.hpp>

namespace lossfold {

//! Fills `factor`, of shape `{rows, rank}`, so that `factor * transpose(factor)` approximates `matrix`, which
//! must be symmetric and positive semidefinite. It evaluates `rank` columns of the matrix, each drawn with a
//! probability in proportion to the residual's diagonal. Once the residual is only rounding error, the
//! remaining columns are zero.
//!
//! The same seed gives the same bits. The call does not synchronize. On a GPU, column-major is fastest.
template <class Executor, class Factor, class Operator, class T = typename Operator::element_type>
LOSSFOLD_LOCAL void pivoted_cholesky_into(const Executor& executor, Factor&& factor, const Operator& matrix,
                                          detail::stl::uint64_t seed = 0) {
  using namespace detail;
  expect_square(matrix, "pivoted_cholesky_into");
  const auto columns = output_matrix<T>(factor, "the factor");
  expect_shape(columns, "the factor", matrix.rows(), columns.columns, "a row for each row of the matrix");
  const auto bound = bind_checked(executor, matrix, layout_of(columns, {"the factor"}));
  auto context = open_context(executor);
  run_cholesky(executor, allocate_cholesky(context, columns), exact_part(bound), seed, !Executor::on_device);
}

}  // namespace lossfold
