//! The kernel list (detail/kernels.cuh) of a `segment_pass`.
#pragma once

#include <lossfold/detail/segments/kernel.cuh>

namespace lossfold::detail {

template <class Segmented>
struct segment_kernel_list {
  using id = segment_kernel_id;
  using sink = typename Segmented::pass::sink_type;
  static constexpr segment_traits traits{segment_items<typename Segmented::pass>,
                                         sizeof(typename sink::narrow_state), sizeof(typename sink::state),
                                         sizeof(segment_carry<typename sink::state>)};

  template <id Id>
  static constexpr auto find() {
    if constexpr (Id == id::find_tiles) {
      return find_tiles<sink>;
    } else if constexpr (Id == id::main) {
      return segment_kernel<Segmented>;
    } else if constexpr (Id == id::finalize_segments) {
      return finalize_segments<sink>;
    } else {
      static_assert(Id == id::finalize_totals);
      return finalize_totals<sink>;
    }
  }
};

}  // namespace lossfold::detail
