//! The kernel of every row loss.
//!
//! Teams of threads stride over the rows. A team usually copies its row to shared memory first. Then all its
//! threads call the functor together: each reduction in it is a sweep over the thread's share of the row, and
//! an all-reduce within the team. A last sweep writes the gradients (context.hpp), and the team's first
//! thread writes or accumulates the row's loss.
//!
//! The team concept: the threads that share a row. Different teams may diverge, but the threads of one team
//! must make the same calls. Its models are `solo_team`, `interleaved_team` and `row_team`.
//! - `Team(geometry, scratch)`: the whole block constructs it together, once.
//! - `number()`: which of its block's teams this thread is in.
//! - `lane()`: this thread's index among the team's threads in this block.
//! - `group()`, `rank()`: the index of the group of blocks that share rows, and this block's index in it.
//! - `synchronize()`: a barrier for the team. Every read before it is complete before any write after it.
//! - `all_reduce<Reducer>(state)`: combines the threads' states in a fixed order, and returns the same bits
//!   to all. Only the team's `Row` calls it, so `solo_team` has none.
#pragma once

#include <lossfold/detail/device/finalize.cuh>
#include <lossfold/detail/rows/gather.cuh>
#include <lossfold/detail/rows/geometry.hpp>
#include <lossfold/detail/rows/pass.hpp>

namespace lossfold::detail {

//! @tparam Pass  A `row_pass`.
//! @tparam Row   How a team reaches its row: `solo_row`, `strided_row` or `team_row`. It models the access
//!               concept (context.hpp), and also has:
//!               - `team_type`, and `min_blocks`, the launch bound;
//!               - `sums_over_rows`: whether it can sum a gradient over the rows of a task;
//!               - `Row(place, team, exists, kept)`, which reads nothing of a row that is not `kept`;
//!               - `finish()`, which completes its copies. Every thread calls this and the constructor.
template <class Pass, class Row>
__global__ void __launch_bounds__(tuning::block_threads, Row::min_blocks)
    row_loss_kernel(const __grid_constant__ typename Pass::functor_type f,
                    const __grid_constant__ typename Pass::reducer_type reducer,
                    const __grid_constant__ values<port, Pass::port_count> ports,
                    const __grid_constant__ row_geometry geometry,
                    const __grid_constant__ values<row_strides, Pass::port_count> strides,
                    const partials<typename Pass::sink_type::state> totals,
                    const __grid_constant__ grid_scratch scratch) {
  using evaluator = typename Pass::evaluator;
  const Pass pass{{f, {reducer, ports.items}}};
  const auto& sink = pass.sink;
  const row_nest& nest = geometry.nest;
  typename Row::team_type team(geometry, scratch);
  auto total = sink.identity();
  let_successor_start();

  // All threads of the block run every iteration, even those of teams that have no row left.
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

      const row_place<Pass> place{pass, geometry, strides.items, offsets, task, skipped == 0};
      Row row(place, team, exists, kept);
      auto&& access = with_short_rows(place, row, team, kept, make_indices<Pass::arity>{});
      typename Pass::sink_type::element found{};
      if (kept) {
        found = evaluator::evaluate(f, reducer, numbers, access);
      } else if (exists) {
        access.clear_gradients();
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
