//! A pass along one axis as an executor receives it: plain data.
#pragma once

#include <algorithm>
#include <vector>

#include <lossfold/detail/plan/fit_checks.hpp>

namespace lossfold::detail {

//! `Extra` is `predictor_arrays` or `segment_offsets`.
template <class Extra>
struct line_pass_data {
  const void* functor;
  const void* reducer;
  Extra extra;
  std::vector<port> ports;
  std::vector<index_t> strides;
  std::vector<index_t> element_sizes;

  line_pass_data(const void* f, const void* folded_by, const call_arrays& call, const line_shapes& shapes,
                 const Extra& more)
      : functor(f), reducer(folded_by), extra(more) {
    for (const auto* side : {&call.outputs, &call.inputs}) {
      for (const layout& array : *side) {
        const role part =
            side == &call.outputs && array.has_elements() ? shapes.roles[ports.size()] : role::skip;
        ports.push_back(port_of(array, part, element_count(array.shape) == 1));
        strides.push_back(stride_of(array));
        element_sizes.push_back(array.element_size);
      }
    }
  }

  [[nodiscard]] bool has(role wanted) const {
    return std::any_of(ports.begin(), ports.end(), [&](const port& array) { return array.part == wanted; });
  }
};

//! How many shares of the work may each have `sums` doubles, so that scratch stays small beside the matrix.
inline index_t most_predictor_shares(const predictor_arrays& arrays, index_t sums) {
  const index_t room = std::max(index_t{1} << 22, arrays.rows * arrays.columns / 16);
  return std::max<index_t>(room / std::max<index_t>(sums, 1), 1);
}

}  // namespace lossfold::detail
