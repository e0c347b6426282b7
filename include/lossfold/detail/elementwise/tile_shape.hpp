//! The shape of a thread's tile in each elementwise kernel, from the types of a pass.
#pragma once

#include <lossfold/detail/core/adapted.hpp>
#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/device/element_sizes.hpp>
#include <lossfold/detail/elementwise/tuning.hpp>

namespace lossfold::detail {

template <class Loss, class = void>
inline constexpr int column_operand_of = -1;
template <class Loss>
inline constexpr int column_operand_of<Loss, stl::void_t<decltype(Loss::column_operand)>> =
    Loss::column_operand;

template <class Pass>
constexpr int find_column_source() {
  constexpr int operand = column_operand_of<innermost_t<typename Pass::functor_type>>;
  if constexpr (operand >= 0 && operand < Pass::source_count &&
                stl::is_same_v<typename Pass::compute_type, float>) {
    return element_bytes<typename Pass::source_types::template item<operand>> != 0 ? operand : -1;
  } else {
    return -1;
  }
}

//! The functor's `column_operand`: the source that it expects to have one number for each column. -1 if there
//! is none, if it is no array, or if the pass does not compute in float.
template <class Pass>
inline constexpr int column_source = find_column_source<Pass>();

template <class Pass>
struct tile_shape {
  using sizes = element_sizes<Pass>;
  static constexpr int state_bytes = sizeof(typename Pass::sink_type::state);
  static constexpr bool is_long = is_long_loss<innermost_t<typename Pass::functor_type>>;

  static constexpr tuning::tile flat =
      is_long ? tuning::smallest_tile : tuning::flat_tile(sizes::widest_bytes, sizes::arrays);
  static constexpr tuning::tile axis =
      is_long ? tuning::smallest_tile
              : tuning::axis_tile(sizes::words, state_bytes, column_source<Pass> >= 0);
  static constexpr int axis_min_blocks = tuning::axis_min_blocks(sizes::words, state_bytes);
};

}  // namespace lossfold::detail
