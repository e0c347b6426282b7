//! The kernel for everything that is not flat: inner axes, outer axes and arbitrary strides differ only in
//! the geometry that the planner gives it.
#pragma once

#include <lossfold/detail/tile.hpp>
#include <lossfold/device/finalize.cuh>
#include <lossfold/device/geometry.hpp>
#include <lossfold/device/packet.cuh>

namespace lossfold::detail {

template <int Streams>
struct axis_place {
  static constexpr int steps = tuning::axis_steps;
  static constexpr int slots = tuning::axis_slots;

  const axis_strides* strides;
  values<index_t, Streams> origins;
  unsigned existing;  //!< One bit for each element of the tile.

  LOSSFOLD_DEVICE bool has(int step, int slot) const { return (existing >> (step * slots + slot) & 1U) != 0; }
  LOSSFOLD_DEVICE bool is_uniform(int /*stream*/) const { return false; }
  LOSSFOLD_DEVICE bool repeats(int stream) const { return strides[stream].slot == 0; }
  LOSSFOLD_DEVICE index_t origin(int stream) const { return origins[stream]; }
  LOSSFOLD_DEVICE index_t distance(int stream, int step, int slot) const {
    return step * strides[stream].step + slot * strides[stream].slot;
  }
};

//! A thread's position on one of the block's two axes.
struct lane_position {
  int lane;
  unsigned last_tile;  //!< The thread's elements that exist in the axis's last tile, one bit each.

  LOSSFOLD_DEVICE explicit lane_position(const lane_axis& axis)
      : lane(static_cast<int>(threadIdx.x) / axis.thread_pitch % axis.lanes), last_tile(0) {
    const int left = static_cast<int>(axis.extent - (axis.tiles - 1) * axis.span) - lane * axis.lane_pitch;
    LOSSFOLD_UNROLL
    for (int i = 0; i < tuning::axis_steps * tuning::axis_slots; ++i) {
      const int index = i / tuning::axis_slots * axis.step_pitch + i % tuning::axis_slots * axis.slot_pitch;
      last_tile |= static_cast<unsigned>(index < left) << i;
    }
  }

  LOSSFOLD_DEVICE index_t first(const lane_axis& axis, index_t tile) const {
    return tile * axis.span + lane * axis.lane_pitch;
  }
  LOSSFOLD_DEVICE unsigned existing(const lane_axis& axis, index_t tile) const {
    return tile == axis.tiles - 1 ? last_tile : ~0U;
  }
};

//! Returns `index % extent` and leaves the quotient in `index`. Most divisions here are trivial.
LOSSFOLD_DEVICE index_t take_digit(index_t& index, index_t extent) {
  const index_t whole = index;
  index = whole < extent ? 0 : (extent == 1 ? whole : whole / extent);
  return whole - index * extent;
}

//! The first `Count` streams' offsets, at an index of the outer axes and one across.
template <int Count>
LOSSFOLD_DEVICE values<index_t, Count> offsets_at(const axis_geometry& geometry, const axis_strides* strides,
                                                  index_t outer, index_t across) {
  values<index_t, Count> offsets{};
  LOSSFOLD_UNROLL
  for (int stream = 0; stream < Count; ++stream) offsets[stream] = across * strides[stream].across;
#pragma unroll 1
  for (int axis = 0; axis < geometry.outer_rank; ++axis) {
    const index_t digit = take_digit(outer, geometry.outer_extents[axis]);
    LOSSFOLD_UNROLL
    for (int stream = 0; stream < Count; ++stream) offsets[stream] += digit * strides[stream].outer[axis];
  }
  return offsets;
}

//! Combines each group of `lanes` threads, `pitch` apart, into its lane 0. The whole block must call it.
//! Threads in no group pass a `lane` of `lanes` or more.
template <class Backend, class Sink>
LOSSFOLD_DEVICE typename Sink::state reduce_lanes(const Sink& sink, typename Sink::state state, int lane,
                                                  int lanes, int pitch) {
  if (lanes == 1) return state;
  if (pitch == 1 && lanes <= tuning::warp_threads) return reduce_in_warp(state, lanes, sink);
  if (lanes == tuning::block_threads) {
    state = Backend::template reduce<tuning::block_threads>(state, sink);
    __syncthreads();
    return state;
  }
  __shared__ shared_states<typename Sink::state, tuning::block_threads> states;
  const int thread = static_cast<int>(threadIdx.x);
  // Each round the upper half hands over and retires, so no slot is written twice.
#pragma unroll 1
  for (int live = lanes; live > 1;) {
    const int half = (live + 1) / 2;
    if (lane >= half && lane < live) states[thread] = state;
    __syncthreads();
    if (lane + half < live) state = sink(state, states[thread + half * pitch]);
    live = half;
  }
  __syncthreads();
  return state;
}

//! Writes output `across` of a batch.
template <class Sink>
LOSSFOLD_DEVICE void finish_output(const Sink& sink, const typename Sink::state& state,
                                   const axis_geometry& geometry, const axis_strides* strides, index_t batch,
                                   index_t across) {
  sink.finish(role::per_output, state,
              offsets_at<Sink::channel_count>(geometry, strides, batch * geometry.outer_reduced, across));
}

template <class Backend, class Pass>
__global__ void __launch_bounds__(tuning::block_threads,
                                  tuning::axis_min_blocks(Pass::sink_type::derivative_count))
    axis_kernel(const __grid_constant__ Pass pass, const __grid_constant__ axis_geometry geometry,
                const __grid_constant__ values<axis_strides, Pass::stream_count> strides,
                typename Pass::sink_type::state* block_totals, typename Pass::sink_type::state* partials) {
  using state = typename Pass::sink_type::state;
  using place = axis_place<Pass::stream_count>;
  const auto& sink = pass.sink;
  begin_pass(pass);

  const lane_position across(geometry.across);
  const lane_position along(geometry.along);
  const bool idle = static_cast<int>(threadIdx.x) >= geometry.across.lanes * geometry.along.lanes;
  state total = sink.identity();

#pragma unroll 1
  for (index_t task = blockIdx.x; task < geometry.tasks; task += gridDim.x) {
    index_t batch = task;
    const index_t tile_across = take_digit(batch, geometry.across.tiles);
    const auto tile_split = static_cast<int>(take_digit(batch, geometry.tile_splits));
    const auto outer_split = static_cast<int>(take_digit(batch, geometry.outer_splits));
    const index_t first_across = across.first(geometry.across, tile_across);
    const unsigned existing = idle ? 0 : across.existing(geometry.across, tile_across);

    // Accumulate the task's tiles, each slot on its own.
    state accumulators[place::slots];
    LOSSFOLD_UNROLL
    for (int slot = 0; slot < place::slots; ++slot) accumulators[slot] = sink.identity();
#pragma unroll 1
    for (index_t outer = outer_split; outer < geometry.outer_reduced; outer += geometry.outer_splits) {
      place tile{strides.items,
                 offsets_at<Pass::stream_count>(geometry, strides.items,
                                                batch * geometry.outer_reduced + outer, first_across),
                 0};
      index_t distance = along.first(geometry.along, tile_split);
#pragma unroll 1
      for (index_t tile_along = tile_split; tile_along < geometry.along.tiles;
           tile_along += geometry.tile_splits) {
        LOSSFOLD_UNROLL
        for (int stream = 0; stream < Pass::stream_count; ++stream)
          tile.origins[stream] += distance * strides[stream].along;
        distance = geometry.tile_splits * geometry.along.span;
        tile.existing = existing & along.existing(geometry.along, tile_along);
        if (geometry.vectorized) {
          run_tile(pass, packet_cursor<place>{{tile}}, accumulators);
        } else {
          run_tile(pass, scalar_cursor<place>{tile}, accumulators);
        }
      }
    }

    // Slots across are different outputs; slots along are one.
    const state all_slots = fold<place::slots>(accumulators, sink);
    total = sink(total, all_slots);
    if (!sink.has(role::per_output)) continue;
    const int outputs = geometry.across.slot_pitch != 0 ? place::slots : 1;
    if (outputs == 1) accumulators[0] = all_slots;

    const int lane = idle ? geometry.along.lanes : along.lane;
    const index_t split = outer_split * geometry.tile_splits + tile_split;
#pragma unroll 1
    for (int slot = 0; slot < outputs; ++slot) {
      const state reduced = reduce_lanes<Backend>(sink, accumulators[0], lane, geometry.along.lanes,
                                                  geometry.along.thread_pitch);
      const index_t output = first_across + slot * geometry.across.slot_pitch;
      if (lane == 0 && output < geometry.across.extent) {
        if (partials == nullptr) {
          finish_output(sink, reduced, geometry, strides.items, batch, output);
        } else {
          partials[(split * geometry.batches + batch) * geometry.across.extent + output] = reduced;
        }
      }
      // Registers cannot be indexed, so the next slot moves to the front.
      LOSSFOLD_UNROLL
      for (int next = 1; next < place::slots; ++next) accumulators[next - 1] = accumulators[next];
    }
  }
  if (sink.has(role::total)) end_block<Backend>(sink, total, block_totals);
}

//! Combines the splits of each output. `lanes` threads, a power of two, share one output.
template <class Backend, class Sink>
__global__ void __launch_bounds__(tuning::block_threads)
    finalize_outputs(const __grid_constant__ Sink sink, const __grid_constant__ axis_geometry geometry,
                     const __grid_constant__ values<axis_strides, Sink::channel_count> strides,
                     typename Sink::state* partials, int lanes) {
  const int per_block = tuning::block_threads / lanes;
  const int lane = static_cast<int>(threadIdx.x) / per_block;
  const index_t outputs = geometry.outputs();
  index_t output = index_t{blockIdx.x} * per_block + static_cast<int>(threadIdx.x) % per_block;
  const bool exists = output < outputs;
  let_successor_start();
  wait_for_predecessor();

  auto state = gather(sink, partials, lane * outputs + output, lanes * outputs,
                      exists ? geometry.splits() * outputs : 0);
  state = reduce_lanes<Backend>(sink, state, lane, lanes, per_block);
  if (lane != 0 || !exists) return;
  const index_t across = take_digit(output, geometry.across.extent);
  finish_output(sink, state, geometry, strides.items, output, across);
}

}  // namespace lossfold::detail
