//! The kernel of every row loss. `Row` is how threads reach a row: a `solo_row`, `strided_row` or `team_row`.
#pragma once

#include <lossfold/detail/device/finalize.cuh>
#include <lossfold/detail/rows/solo_row.cuh>
#include <lossfold/detail/rows/strided_row.cuh>
#include <lossfold/detail/rows/team_row.cuh>

namespace lossfold::detail {

template <class Pass, class Row>
__global__ void __launch_bounds__(tuning::block_threads, Row::min_blocks)
    row_loss_kernel(const __grid_constant__ typename Pass::functor_type f,
                    const __grid_constant__ typename Pass::reducer_type reducer,
                    const __grid_constant__ values<port, Pass::port_count> ports,
                    const __grid_constant__ row_geometry geometry,
                    const __grid_constant__ values<row_strides, Pass::port_count> strides,
                    const partials<typename Pass::sink_type::state> totals,
                    const __grid_constant__ grid_mail mail) {
  using evaluator = typename Pass::evaluator;
  const Pass pass{{f, {reducer, ports.items}}};
  const auto& sink = pass.sink;
  const row_nest& nest = geometry.nest;
  typename Row::team_type team(geometry, mail);
  auto total = sink.identity();
  let_successor_start();

  // The whole block goes round together, whether or not each team has a row.
  const int task_stride = static_cast<int>(gridDim.x) / geometry.blocks * geometry.teams();
#pragma unroll 1
  for (index_t tile = index_t{team.group()} * geometry.teams(); tile < nest.tasks; tile += task_stride) {
    const index_t task = tile + team.number();
#pragma unroll 1
    for (index_t skipped = 0; tile + skipped < nest.rows; skipped += nest.tasks) {
      const bool exists = task < nest.tasks && (!Row::sums_over_rows || task + skipped < nest.rows);
      const auto offsets = nest.offsets_at<Pass::port_count>(task + skipped, strides.items);
      decltype(pass.numbers(offsets, typename Pass::source_indices{})) numbers{};
      if (exists) numbers = pass.numbers(offsets, typename Pass::source_indices{});
      const bool kept = exists && evaluator::keeps(f, numbers);

      Row row({pass, geometry, strides.items, offsets, task, skipped == 0}, team, exists, kept);
      typename Pass::sink_type::element found{};
      if (kept) {
        found = evaluator::evaluate(f, reducer, numbers, row);
      } else if (exists) {
        row.clear_gradients();
      }
      if (exists && geometry.overwrites_numbers) team.synchronize();
      row.finish();

      if (exists && team.lane() == 0 && team.rank() == 0) {
        pass.write(offsets, found);
        total = sink(total, sink.widen(sink.lift(found)));
      }
      if (!Row::sums_over_rows) break;
    }
  }
  __syncthreads();
  if (sink.has(role::total)) end_block(sink, total, totals);
}

}  // namespace lossfold::detail
