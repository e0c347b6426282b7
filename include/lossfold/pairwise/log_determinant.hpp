//! The log-determinant of a shifted kernel matrix, by preconditioned stochastic Lanczos quadrature.
#pragma once

#include <lossfold/pairwise/detail/probing.hpp>

namespace lossfold {

//! Of `matrix + diag(lambda)`, for a symmetric, positive semidefinite matrix and a positive number or
//! `{rows}`. It waits. The same seed gives the same bits.
template <class Executor, class Operator, class Lambda, class T = typename Operator::element_type>
LOSSFOLD_LOCAL estimate log_determinant(const Executor& executor, const Operator& matrix, Lambda&& lambda,
                                        const estimate_options& options = {}) {
  using namespace detail;
  const layout no_output = layout_of(matrix_ref<T>{}, {output_name});
  const diagonal_shift<T> shift = shift_of<T>(lambda, matrix.rows());
  const linear_system<T> system{
      matrix.rows(),
      bind_operator<true>(executor, matrix, "log_determinant", no_output, layout_of(shift.items, {"lambda"})),
      shift};
  check_options(options);
  if (system.size == 0) return {0, 0, {0, 0, true}};
  check_shift(executor, shift, "for a log-determinant, lambda", false);

  auto context = open_context(executor);
  factored_system<Executor, T> factored(executor, context, system, bind_checked(executor, matrix, no_output),
                                        options, least(options.probes, tuning::pairwise::panel_sides));
  return probe(executor, factored, options, 0, [](index_t /*given*/, index_t /*sides*/) {});
}

}  // namespace lossfold
