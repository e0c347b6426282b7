//! The kernel list (detail/kernels.cuh) of a pass over rows.
#pragma once

#include <lossfold/detail/rows/kernel.cuh>
#include <lossfold/detail/rows/solo_row.cuh>
#include <lossfold/detail/rows/strided_row.cuh>
#include <lossfold/detail/rows/team_row.cuh>

namespace lossfold::detail {

template <class Pass>
struct row_kernel_list {
  using id = row_kernel_id;
  static constexpr row_traits traits = row_traits_of<Pass>;

  template <id Id>
  static constexpr auto find() {
    if constexpr (Id == id::strided) {
      return row_loss_kernel<Pass, strided_row<Pass>>;
    } else if constexpr (Id == id::solo && Pass::evaluator::reads_rows) {
      return row_loss_kernel<Pass, solo_row<Pass>>;
    } else if constexpr (Id == id::team && Pass::evaluator::reads_rows) {
      return row_loss_kernel<Pass, team_row<Pass>>;
    } else if constexpr (Id == id::finalize_totals) {
      return finalize_totals<typename Pass::sink_type>;
    } else {
      return nullptr;
    }
  }
};

}  // namespace lossfold::detail
