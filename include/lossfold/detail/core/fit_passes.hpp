//! Passes along one axis whose operands are not all plain arrays, as every executor receives them.
#pragma once

#include <lossfold/detail/core/evaluators.hpp>
#include <lossfold/detail/core/signature.hpp>
#include <lossfold/math/with_derivatives.hpp>

namespace lossfold::detail {

//! Where the derivatives by `count` coefficients go.
struct coefficient_outputs {
  index_t count;
  port gradient;
  port hessian;
  index_t gradient_stride;
  index_t hessian_strides[2];

  //! They are numbered: the gradient, and then the Hessian's lower triangle, row by row.
  [[nodiscard]] LOSSFOLD_HD index_t size(int order) const {
    return order == 0 ? 0 : (order == 1 ? count : hessian_entry(count, 0));
  }
  [[nodiscard]] LOSSFOLD_HD index_t hessian_entry(index_t row, index_t column) const {
    return count + row * (row + 1) / 2 + column;
  }

  //! `Argument` is the `operand_of` that asked for them.
  template <class Argument>
  LOSSFOLD_HD void put_hessian(index_t row, index_t column, double derivative) const {
    const auto matrix = typed<typename Argument::hessian*>(hessian);
    put(matrix, row * hessian_strides[0] + column * hessian_strides[1], derivative);
    put(matrix, column * hessian_strides[0] + row * hessian_strides[1], derivative);
  }

  template <class Argument>
  LOSSFOLD_HD void put_entry(index_t entry, double derivative) const {
    if (entry < count)
      return put(typed<typename Argument::gradient*>(gradient), entry * gradient_stride, derivative);
    if constexpr (Argument::order == 2) {
      const int row = row_at(static_cast<int>(entry - count));
      put_hessian<Argument>(row, entry - hessian_entry(row, 0), derivative);
    }
  }
};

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

//! A `Pass` whose source `Position` is the `predictor` of `Argument`. The pass skips that operand's channels,
//! which are derivatives by each element: the executor multiplies them by the rows, and sums them.
template <class Pass, int Position, class Argument>
struct predictor_pass {
  using pass = Pass;
  using argument = Argument;
  using matrix = typename Argument::element::matrix;
  using coefficient = typename Argument::element::coefficient;
  static constexpr int position = Position;
  static constexpr int array = Pass::sink_type::channel_count + Position;
  static constexpr bool reads_matrix = needs_source<typename Pass::evaluator>(Position);

  static constexpr int slope = Pass::evaluator::template channel_of<Position> - 1;
  static constexpr int curvature = slope + Pass::sink_type::derivative_count / 2;
  static constexpr int order = slope < 0 ? 0 : Argument::order;
};

template <class Pass, class Signature, int Position = greatest(typename Signature::predictors{})>
using predictor_pass_of = predictor_pass<Pass, Position, typename Signature::template argument<Position>>;

//! Each offset is an end: end `j` closes segment `j - 1`, and the elements before the first end or after the
//! last are in no segment. Work is divided evenly along the list of all elements and ends, in their order.
struct segment_offsets {
  const void* data;
  index_t ends;
  index_t elements;
  bool is_wide;
  bool is_signed;

  template <bool Wide>
  using stored = stl::conditional_t<Wide, index_t, stl::int32_t>;

  template <bool Wide>
  [[nodiscard]] LOSSFOLD_HD stored<Wide> read(index_t end) const {
#if defined(__CUDA_ARCH__)
    return static_cast<const stored<Wide>*>(data)[end];
#else
    stored<Wide> found = 0;  // The array's type may be another of the same size.
    memcpy(&found, static_cast<const stored<Wide>*>(data) + end, sizeof(found));
    return found;
#endif
  }

  [[nodiscard]] static LOSSFOLD_HD index_t widen(index_t offset) { return offset; }
  [[nodiscard]] LOSSFOLD_HD index_t widen(stl::int32_t offset) const {
    return offset & (is_signed ? index_t{-1} : index_t{0xFFFFFFFF});
  }

  template <bool Wide>
  [[nodiscard]] LOSSFOLD_HD index_t at(index_t end) const {
    return widen(read<Wide>(end));
  }

  [[nodiscard]] LOSSFOLD_HD index_t operator[](index_t end) const {
    return is_wide ? at<true>(end) : at<false>(end);
  }

  [[nodiscard]] LOSSFOLD_HD index_t items() const { return elements + ends; }
};

//! The first index from `low` on that fails the test, or `high`, if those that pass come first; else any
//! index between the two. The `Ways - 1` tests of a round do not wait for each other.
template <int Ways, class Index, class Test>
LOSSFOLD_HD Index partition_point(Index low, Index high, const Test& passes) {
  while (low < high) {
    const Index step = (high - low) / Ways + 1;
    int passed = 0;
    LOSSFOLD_UNROLL
    for (int way = 1; way < Ways; ++way) {
      const Index probe = low + way * step - 1;
      passed += static_cast<int>(passes(probe < high ? probe : low)) & static_cast<int>(probe < high);
    }
    low += passed * step;
    high = step <= high - low ? low + step - 1 : high;
  }
  return low;
}

//! How many of the first `items` of that list are ends. Whatever the offsets hold, it leaves no more elements
//! and no more ends than there are.
LOSSFOLD_HD index_t ends_among(index_t items, const segment_offsets& offsets) {
  constexpr int ways = 4;
  const index_t low = items > offsets.elements ? items - offsets.elements : 0;
  const index_t high = items < offsets.ends ? items : offsets.ends;
  if (offsets.is_wide)
    return partition_point<ways>(low, high, [&](index_t end) { return offsets.at<true>(end) < items - end; });
  return partition_point<ways>(low, high, [&](index_t end) { return offsets.at<false>(end) < items - end; });
}

//! What a run of that list leaves for others: the state of its elements after its last end, and of those
//! before its first, if it has one.
template <class State>
struct segment_carry {
  State head;
  State tail;
  bool has_end;
};

//! Writes the outputs of the segment that `end` closes.
template <class Sink>
LOSSFOLD_HD void close_segment(const Sink& sink, const index_t* strides, index_t end,
                               const typename Sink::state& state) {
  values<index_t, Sink::channel_count> offsets{};
  LOSSFOLD_UNROLL
  for (int channel = 0; channel < Sink::channel_count; ++channel)
    offsets[channel] = (end - 1) * strides[channel];
  if (end > 0) sink.finish(role::per_output, state, offsets);
}

//! A `Pass` whose `per_output` channels have an element for each segment. So have the sources that
//! `Signature` marks, and those of a summary if `OutputIsSegmented`. Its last operand is a mask, which the
//! executor clears for the elements that are in no segment.
template <class Pass, class Signature, bool OutputIsSegmented>
struct segment_pass {
  using pass = Pass;
  static constexpr bool may_store_value = !OutputIsSegmented;
  static constexpr int mask = Signature::arity - 1;

  template <int Source>
  static LOSSFOLD_HD constexpr bool is_segmented() {
    if constexpr (Source < Signature::arity + Signature::scaled) {
      return is_per_segment<typename Signature::template argument<Source>::element>;
    } else {
      return OutputIsSegmented;
    }
  }
};

}  // namespace lossfold::detail
