//! The launcher's side of a pass's totals, whichever kernel leaves them.
#pragma once

#include <lossfold/detail/core/partials.hpp>
#include <lossfold/detail/core/port.hpp>
#include <lossfold/device/context.hpp>

namespace lossfold::detail {

//! Room for each block's total, unless there is no total or a lone block writes it.
template <class PassData>
LOSSFOLD_LOCAL partials<void> allocate_totals(device_context& context, const PassData& pass, index_t blocks,
                                              int state_bytes) {
  return context.allocate_partials(1, pass.has(role::total) ? blocks : 1, state_bytes);
}

template <class Kernels, class PassData>
LOSSFOLD_LOCAL void launch_finalize_totals(const device_context& context, const Kernels& code,
                                           const PassData& pass, const partials<void>& totals) {
  if (totals.states == nullptr) return;
  context.launch(code.finalize_totals, {1, start::early}, {pass.reducer, pass.ports.data(), &totals});
}

}  // namespace lossfold::detail
