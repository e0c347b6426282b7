//! The launcher's side of a pass's totals, whichever kernel leaves them.
#pragma once

#include <lossfold/detail/core/partials.hpp>
#include <lossfold/detail/core/port.hpp>
#include <lossfold/detail/device/context.hpp>

namespace lossfold::detail {

//! Room for each block's total, unless there is no total or a lone block writes it.
template <class PassData>
LOSSFOLD_LOCAL partials<void> allocate_totals(device_context& context, const PassData& pass, index_t blocks,
                                              int state_bytes) {
  return context.allocate_partials(1, pass.has(role::total) ? blocks : 1, state_bytes);
}

LOSSFOLD_LOCAL inline void launch_totals(const device_context& context, const device_kernel& finalize,
                                         const void* reducer, const port* ports,
                                         const partials<void>& totals) {
  if (totals.states != nullptr) context.launch(finalize, {1, start::early}, {reducer, ports, &totals});
}

}  // namespace lossfold::detail
