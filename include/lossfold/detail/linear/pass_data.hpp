//! The type-erased data of a pass with a `linear` operand.
#pragma once

#include <algorithm>

#include <lossfold/detail/linear/pass.hpp>
#include <lossfold/detail/plan/one_axis.hpp>

namespace lossfold::detail {

struct linear_pass_data : one_axis_pass_data {
  predictor_arrays linear;
};

//! The most thread blocks or host tasks that may each keep `sums` doubles in scratch. The limit keeps that
//! scratch small beside the matrix.
inline index_t most_predictor_shares(const predictor_arrays& arrays, index_t sums) {
  const index_t room = std::max(index_t{1} << 22, arrays.rows * arrays.columns / 16);
  return std::max<index_t>(room / std::max<index_t>(sums, 1), 1);
}

}  // namespace lossfold::detail
