//! The device executor's `code_for` and `for_each_item` (call/executor.hpp), which make nvcc compile kernels.
#pragma once

#include <lossfold/detail/device/item_kernel.cuh>
#include <lossfold/detail/elementwise/launch.hpp>
#include <lossfold/detail/kernels.cuh>
#include <lossfold/detail/linear/launch.hpp>
#include <lossfold/detail/rows/launch.hpp>
#include <lossfold/detail/segments/launch.hpp>
#include <lossfold/device_executor.hpp>

namespace lossfold::detail {

template <class List, class Table, class Data, int... Ids>
LOSSFOLD_LOCAL const Table* table_of(void (*launch)(device_context&, const Table&, const Data&),
                                     indices<Ids...> /*ids*/) {
  static const Table table(launch, List::traits, {{kernel_in<List, Ids>...}});
  return &table;
}

//! The table of the kernels in `List`. It is made at the first call, and lives for ever.
template <class List, class Launcher>
LOSSFOLD_LOCAL auto table_of(Launcher launch) {
  return table_of<List>(launch, make_indices<static_cast<int>(List::id::count)>{});
}

template <class Pass, loops Loops>
LOSSFOLD_LOCAL const elementwise_kernels* code_for(const device_context& /*context*/,
                                                   pass_tag<Pass, Loops> /*pass*/) {
  constexpr auto launch =
      Loops == loops::flat ? launch_flat : (Loops == loops::scratch ? launch_axis : launch_shaped);
  return table_of<elementwise_kernel_list<Pass, Loops != loops::scratch, Loops != loops::flat>>(launch);
}

template <class Pass>
LOSSFOLD_LOCAL const row_kernels* code_for(const device_context& /*context*/, row_pass_tag<Pass> /*pass*/) {
  return table_of<row_kernel_list<Pass>>(launch_rows);
}

template <class Pass, int Position, class Argument>
LOSSFOLD_LOCAL const predictor_kernels* code_for(const device_context& /*context*/,
                                                 predictor_pass<Pass, Position, Argument> pass) {
  return table_of<predictor_kernel_list<decltype(pass)>>(launch_predictor);
}

template <class Pass, class Signature, bool OutputIsSegmented>
LOSSFOLD_LOCAL const segment_kernels* code_for(const device_context& /*context*/,
                                               segment_pass<Pass, Signature, OutputIsSegmented> pass) {
  return table_of<segment_kernel_list<decltype(pass)>>(launch_segments);
}

template <class Backend, class Action>
LOSSFOLD_LOCAL void for_each_item(const device_executor<Backend>& executor, index_t count, index_t /*cost*/,
                                  const Action& action) {
  static const device_kernel kernel(item_kernel<Action>);
  launch_items(open_context(executor), kernel, &action, count);
}

}  // namespace lossfold::detail
