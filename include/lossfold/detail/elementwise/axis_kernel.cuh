//! The kernel for any strides and any reduced axes.
//!
//! A block's threads form a two-dimensional grid: lanes across belong to different outputs, and lanes along
//! to the same one. Each thread loops over tiles along the reduction, and accumulates in registers. Then the
//! lanes along are reduced by shuffles or in shared memory. Where outputs are too few to fill the GPU, blocks
//! split the reduction, and `finalize_outputs` combines their results. Inner, outer and general reductions
//! differ only in the `axis_geometry` that the planner chooses.
#pragma once

#include <lossfold/detail/device/finalize.cuh>
#include <lossfold/detail/elementwise/axis_tile.cuh>

namespace lossfold::detail {

//! A thread's position on one of the block's two axes.
struct lane_position {
  int lane;
  unsigned last_tile;

  LOSSFOLD_DEVICE explicit lane_position(const lane_axis& axis)
      : lane(axis.lane_of(threadIdx.x)), last_tile(axis.last_tile_of(lane)) {}

  LOSSFOLD_DEVICE index_t first(const lane_axis& axis, index_t tile) const {
    return tile * axis.span + lane * axis.lane_pitch;
  }
  LOSSFOLD_DEVICE unsigned existing(const lane_axis& axis, index_t tile) const {
    return tile == axis.tiles - 1 ? last_tile : ~0U;
  }
};

//! The offsets in the first `Count` arrays, at the flattened index `outer` of the outer axes and at `across`.
template <int Count>
LOSSFOLD_DEVICE values<index_t, Count> offsets_at(const axis_geometry& geometry, const axis_strides* strides,
                                                  index_t outer, index_t across) {
  values<index_t, Count> offsets{};
  LOSSFOLD_UNROLL
  for (int array = 0; array < Count; ++array) offsets[array] = across * strides[array].across;
#pragma unroll 1
  for (int axis = 0; axis < geometry.outer_rank; ++axis) {
    const index_t digit = take_digit(outer, geometry.outer_extents[axis]);
    LOSSFOLD_UNROLL
    for (int array = 0; array < Count; ++array) offsets[array] += digit * strides[array].outer[axis];
  }
  return offsets;
}

//! A thread's view of its block's current task: see `axis_geometry`.
struct axis_task {
  index_t batch;
  int outer_split;
  int tile_split;
  index_t first_across;  //!< The index across of this thread's first element.
  unsigned existing;     //!< One bit for each element of its tile that is within bounds across.
};

//! Accumulates the thread's tiles of a task, with an accumulator for each slot.
template <class Pass, int Slots>
LOSSFOLD_DEVICE void accumulate_task(const Pass& pass, const axis_geometry& geometry,
                                     const axis_strides* strides, const axis_task& task,
                                     const lane_position& along,
                                     typename Pass::sink_type::state (&accumulators)[Slots]) {
  constexpr int arrays = Pass::array_count;
  using place = axis_place<tile_shape<Pass>, arrays>;
#pragma unroll 1
  for (index_t outer = task.outer_split; outer < geometry.outer_reduced; outer += geometry.outer_splits) {
    place tile{
        strides, geometry.packet_slots != Slots,
        offsets_at<arrays>(geometry, strides, task.batch * geometry.outer_reduced + outer, task.first_across),
        0};
    const index_t first_along = along.first(geometry.along, task.tile_split);
    LOSSFOLD_UNROLL
    for (int array = 0; array < arrays; ++array) tile.origins[array] += first_along * strides[array].along;
    index_t index = task.tile_split;
    if constexpr (column_source<Pass> >= 0) {
      const index_t full_tiles = geometry.along.tiles - ((~along.last_tile & place::all) != 0 ? 1 : 0);
      if (geometry.packet_slots == Slots && (~task.existing & place::all) == 0 && index < full_tiles &&
          column_tiles<Pass>::suit(pass, strides)) {
        const index_t count = ceil_div(full_tiles - index, geometry.tile_splits);
        column_tiles<Pass>::run(pass, tile, count, accumulators);
        index += count * geometry.tile_splits;
      }
    }
#pragma unroll 1
    for (; index < geometry.along.tiles; index += geometry.tile_splits, tile.advance()) {
      tile.existing = task.existing & along.existing(geometry.along, index);
      if (geometry.packet_slots > 1) {
        run_tile(pass, packet_cursor<place, evicts_first<Pass>>{{tile}}, accumulators);
      } else {
        run_scalar_tile(pass, tile, accumulators);
      }
    }
  }
}

//! Reduces the lanes along. Writes the task's outputs or, if the reduction is split, its partial results.
template <class Sink, int Slots>
LOSSFOLD_DEVICE void finish_task(const Sink& sink, const axis_geometry& geometry, const axis_strides* strides,
                                 const axis_task& task, int lane, typename Sink::state (&accumulators)[Slots],
                                 const partials<typename Sink::state>& splits) {
  // Slots that lie across are different outputs; slots that lie along belong to one.
  const int outputs = geometry.across.slot_pitch != 0 ? Slots : 1;
  if (outputs == 1) accumulators[0] = fold<Slots>(accumulators, sink);

  auto offsets = offsets_at<Sink::channel_count>(geometry, strides, task.batch * geometry.outer_reduced,
                                                 task.first_across);
#pragma unroll 1
  for (int slot = 0; slot < outputs; ++slot) {
    const auto reduced =
        reduce_lanes(sink, accumulators[0], lane, geometry.along.lanes, geometry.along.thread_pitch);
    if (lane == 0 && (task.existing >> slot & 1U) != 0) {
      if (splits.states == nullptr) {
        sink.finish(role::per_output, reduced, offsets);
      } else {
        const index_t split = task.outer_split * geometry.tile_splits + task.tile_split;
        *splits.at(split, task.batch * geometry.across.extent + task.first_across +
                              slot * geometry.across.slot_pitch) = reduced;
      }
    }
    LOSSFOLD_UNROLL
    for (int channel = 0; channel < Sink::channel_count; ++channel) offsets[channel] += strides[channel].slot;
    // A dynamic index would move the accumulators to local memory, so they shift down instead.
    LOSSFOLD_UNROLL
    for (int next = 1; next < Slots; ++next) accumulators[next - 1] = accumulators[next];
  }
}

//! `Pass` is a `pass` (core/pass.hpp).
template <class Pass>
__global__ void __launch_bounds__(tuning::block_threads, tile_shape<Pass>::axis_min_blocks)
    axis_kernel(const __grid_constant__ typename Pass::functor_type f,
                const __grid_constant__ typename Pass::reducer_type reducer,
                const __grid_constant__ values<port, Pass::array_count> ports,
                const __grid_constant__ axis_geometry geometry,
                const __grid_constant__ values<axis_strides, Pass::array_count> strides,
                const partials<typename Pass::sink_type::state> block_totals,
                const partials<typename Pass::sink_type::state> splits) {
  using state = typename Pass::sink_type::state;
  constexpr int slots = axis_place<tile_shape<Pass>, Pass::array_count>::slots;
  const Pass pass = begin_pass<Pass>(f, reducer, ports);
  const auto& sink = pass.sink;

  const lane_position across(geometry.across);
  const lane_position along(geometry.along);
  const bool idle = thread_index() >= geometry.across.lanes * geometry.along.lanes;
  // The total is updated only once a task, so it lives in shared memory if it fits, to spare registers.
  constexpr bool is_shared = sizeof(state) <= tuning::most_shared_state_bytes;
  __shared__ shared_states<state, is_shared ? tuning::block_threads : 1> totals;
  state own = sink.identity();
  state& total = is_shared ? totals[thread_index()] : own;
  total = own;

#pragma unroll 1
  for (index_t group = blockIdx.z; group < geometry.batches * geometry.outer_splits; group += gridDim.z) {
    index_t batch = group;
    const auto outer_split = static_cast<int>(take_digit(batch, geometry.outer_splits));
#pragma unroll 1
    for (index_t tile = blockIdx.x; tile < geometry.across.tiles; tile += gridDim.x) {
      const axis_task task{batch, outer_split, static_cast<int>(blockIdx.y),
                           across.first(geometry.across, tile),
                           idle ? 0 : across.existing(geometry.across, tile)};
      state accumulators[slots];
      LOSSFOLD_UNROLL
      for (state& accumulator : accumulators) accumulator = sink.identity();
      accumulate_task(pass, geometry, strides.items, task, along, accumulators);
      if (sink.has(role::total)) total = sink(total, fold<slots>(accumulators, sink));
      if (sink.has(role::per_output)) {
        finish_task(sink, geometry, strides.items, task, idle ? geometry.along.lanes : along.lane,
                    accumulators, splits);
      }
    }
  }
  if (sink.has(role::total)) end_block(sink, total, block_totals);
}

//! Combines the splits of `axis_kernel`, and writes its outputs.
template <class Sink>
__global__ void __launch_bounds__(tuning::block_threads)
    finalize_outputs(const __grid_constant__ typename Sink::reducer_type reducer,
                     const __grid_constant__ values<port, Sink::channel_count> ports,
                     const __grid_constant__ axis_geometry geometry,
                     const __grid_constant__ values<axis_strides, Sink::channel_count> strides,
                     const partials<typename Sink::state> splits, int lanes) {
  const Sink sink{reducer, ports.items};
  const auto write = [&](index_t output, const typename Sink::state& state) {
    const index_t across = take_digit(output, geometry.across.extent);
    const index_t outer = output * geometry.outer_reduced;
    sink.finish(role::per_output, state,
                offsets_at<Sink::channel_count>(geometry, strides.items, outer, across));
  };
  finish_outputs(sink, splits, lanes, [](index_t output) { return output; }, write);
}

}  // namespace lossfold::detail
