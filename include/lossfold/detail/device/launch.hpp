//! What the launchers of all features share: the table of a pass's kernels, and the launches for its totals.
#pragma once

#include <string>

#include <lossfold/detail/device/context.hpp>
#include <lossfold/detail/plan/pass_data.hpp>

namespace lossfold::detail {

//! A pass, compiled for a GPU and type-erased. It is filled from a kernel list: see detail/kernels.cuh.
//!
//! @tparam Id      The feature's enumeration of its kernels, which ends with `count`. The function
//!                 `takes_shared_memory(id)` says which of them use dynamic shared memory.
//! @tparam Traits  What the feature's planner must know of the pass's types.
//! @tparam Data    The feature's `pass_data`.
template <class Id, class Traits, class Data>
class LOSSFOLD_LOCAL kernel_table {
 public:
  static constexpr int size = static_cast<int>(Id::count);
  using launcher = void (*)(device_context&, const kernel_table&, const Data&);
  using sources = values<kernel_source, size>;

  launcher run;
  Traits traits;

  LOSSFOLD_OUT_OF_LINE kernel_table(launcher launch, Traits of_pass, const sources& kernels)
      : kernel_table(launch, of_pass, kernels, make_indices<size>{}) {}

  const device_kernel& operator[](Id id) const { return kernels_[static_cast<int>(id)]; }

 private:
  template <int... Is>
  kernel_table(launcher launch, Traits of_pass, const sources& kernels, indices<Is...> /*ids*/)
      : run(launch), traits(of_pass), kernels_{device_kernel(kernels[Is], takes_shared_memory(Id{Is}))...} {}

  device_kernel kernels_[size];
};

//! NVRTC's name expression for kernel number `id` of the kernel list that `list` spells.
inline std::string kernel_expression(const std::string& list, int id) {
  return "lossfold::detail::kernel_in<" + list + ", " + std::to_string(id) + ">";
}

//! Scratch for each block's total. There is none if the pass has no total, or if a single block writes it.
LOSSFOLD_LOCAL inline partials<void> allocate_totals(device_context& context, const pass_data& pass,
                                                     index_t blocks, int state_bytes) {
  return context.allocate_partials(1, pass.has(role::total) ? blocks : 1, state_bytes);
}

//! Launches `finalize_totals`, if the blocks left totals to combine.
LOSSFOLD_LOCAL inline void launch_totals(const device_context& context, const device_kernel& finalize,
                                         const pass_data& pass, const partials<void>& totals) {
  if (totals.states != nullptr)
    context.launch(finalize, {1, start::early}, {pass.reducer, pass.ports.data(), &totals});
}

//! Launches an `item_kernel`.
LOSSFOLD_LOCAL inline void launch_items(const device_context& context, const device_kernel& kernel,
                                        const void* action, index_t count) {
  if (count == 0) return;
  context.launch(kernel, {least(ceil_div(count, tuning::block_threads), context.resident_blocks(kernel))},
                 {action, &count});
}

}  // namespace lossfold::detail
