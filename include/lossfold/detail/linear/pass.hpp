//! A pass with a `linear` operand, whose element `i` is row `i` of a matrix times the coefficients. That
//! product is called the predictor. The executor computes it, and gives it to an ordinary pass as a source.
#pragma once

#include <lossfold/detail/core/coefficients.hpp>
#include <lossfold/detail/core/evaluators.hpp>
#include <lossfold/detail/core/signature.hpp>

namespace lossfold::detail {

//! The arrays of a `linear` operand.
struct predictor_arrays {
  port matrix;
  port coefficients;
  index_t rows;
  index_t columns;
  index_t row_stride;
  index_t column_stride;
  index_t coefficient_stride;
  coefficient_outputs derivatives;
};

//! A `Pass` whose source `Position` is the predictor of `Argument`, an `operand_of`. The derivatives by each
//! predictor are never stored: the executor multiplies them by the matrix's rows, and sums the products.
//! This type is also the tag for `code_for`.
template <class Pass, int Position, class Argument>
struct predictor_pass {
  using pass = Pass;
  using argument = Argument;
  using matrix = typename Argument::element::matrix;
  using coefficient = typename Argument::element::coefficient;
  static constexpr int position = Position;
  static constexpr int array = Pass::sink_type::channel_count + Position;
  static constexpr bool reads_matrix = needs_source<typename Pass::evaluator>(Position);

  //! Where the first and second derivatives by the predictor are among `channels::derivatives`.
  static constexpr int slope = Pass::evaluator::template channel_of<Position> - 1;
  static constexpr int curvature = slope + Pass::sink_type::derivative_count / 2;
  static constexpr int order = slope < 0 ? 0 : Argument::order;
};

template <class Pass, class Signature, int Position = greatest(typename Signature::predictors{})>
using predictor_pass_of = predictor_pass<Pass, Position, typename Signature::template argument<Position>>;

}  // namespace lossfold::detail
