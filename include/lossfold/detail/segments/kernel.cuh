//! The kernels for a pass with segments: a segmented reduction, balanced by merge path (pass.hpp).
//!
//! 1. `find_tiles` searches the offsets for the start of each tile.
//! 2. A block of `segment_kernel` evaluates a tile with coalesced loads, and writes the states to shared
//!    memory. Each thread then reduces consecutive states, and a block-wide segmented scan joins the segments
//!    that cross threads. The block leaves a carry for the segments that cross its first and last item.
//! 3. `finalize_segments` joins the blocks' carries with the same scan. If any offset was invalid, it
//!    overwrites every output with NaN.
#pragma once

#include <lossfold/detail/device/finalize.cuh>
#include <lossfold/detail/device/one_axis_place.cuh>
#include <lossfold/detail/segments/scan.cuh>
#include <lossfold/detail/segments/tile.cuh>

namespace lossfold::detail {

//! One thread for each tile. `Sink` is unused: it makes this a template, which is compiled only if needed.
template <class Sink>
__global__ void __launch_bounds__(tuning::block_threads)
    find_tiles(const __grid_constant__ segment_geometry geometry) {
  const segment_offsets& offsets = geometry.offsets;
  const index_t tile = index_t{blockIdx.x} * tuning::block_threads + threadIdx.x;
  let_successor_start();
  if (tile == 0) *geometry.is_invalid = 0;
  if (tile > geometry.tiles) return;
  geometry.ends_before[tile] = ends_among(least(tile * geometry.tile_items, offsets.items()), offsets);
}

//! A cursor (device/tile.cuh) of `Items` steps. The pass's mask drops the elements that a tile lacks, so only
//! loads and stores check bounds. Unless `MayStoreValue`, the store of the value is compiled out.
template <int Items, bool MayStoreValue>
struct segment_cursor : scalar_cursor<one_axis_place<Items>> {
  using base = scalar_cursor<one_axis_place<Items>>;
  using base::load;

  static LOSSFOLD_DEVICE bool has(int /*step*/, int /*slot*/) { return true; }

  template <class T>
  LOSSFOLD_DEVICE tile_items<T, Items, 1> load(int array, const T* data) const {
    tile_items<T, Items, 1> loaded{};
    const int left = this->count - this->element(0);
    data += this->origin(array);
    const auto load_every = [&](index_t stride) {
      LOSSFOLD_UNROLL
      for (int step = 0; step < Items; ++step, data += stride) {
        if (step * tuning::block_threads < left) loaded.items[step][0] = *data;
      }
    };
    // A constant stride saves two instructions for each element.
    this->strides[array] == 1 ? load_every(tuning::block_threads) : load_every(this->step_stride(array));
    return loaded;
  }

  template <class Destination, class Answers>
  LOSSFOLD_DEVICE void store(int array, const Destination& destination, int step,
                             const Answers& answers) const {
    if (MayStoreValue || array > 0) base::store(array, destination, step, answers);
  }
};

//! Loads a tile's sources in two steps: `load` those with a number for each element, and, once the tile's
//! ends are known, `gather` those with a number for each segment.
template <class Segmented, class = typename Segmented::pass::source_indices>
struct segment_sources;

template <class Segmented, int... Sources>
struct segment_sources<Segmented, indices<Sources...>> {
  using Pass = typename Segmented::pass;
  using T = typename Pass::compute_type;
  static constexpr int items = segment_items<Pass>;
  using cursor_type = segment_cursor<items, Segmented::may_store_value>;
  static constexpr int first_source = Pass::sink_type::channel_count;

  //! The mask, as a loaded tile: 1 for the block's elements in `[begin, end)`, and else 0.
  struct coverage {
    unsigned steps;

    LOSSFOLD_DEVICE coverage(int begin, int end) : steps(steps_before(end) & ~steps_before(begin)) {}

    LOSSFOLD_DEVICE T operator()(int step, int /*slot*/) const { return (steps >> step & 1U) != 0 ? 1 : 0; }

    static LOSSFOLD_DEVICE unsigned steps_before(int element) {
      const unsigned count = (element + tuning::block_threads - 1 - threadIdx.x) / tuning::block_threads;
      return (1U << count) - 1;
    }
  };

  template <int I>
  static LOSSFOLD_DEVICE auto load_one(const Pass& pass, const cursor_type& cursor, const coverage& covered) {
    if constexpr (I == Segmented::mask) {
      return covered;
    } else if constexpr (Segmented::template is_segmented<I>()) {
      return decltype(cursor.load(0, pass.template source<I>())){};
    } else {
      return cursor.load(first_source + I, pass.template source<I>());
    }
  }

  static LOSSFOLD_DEVICE auto load(const Pass& pass, const cursor_type& cursor, const coverage& covered) {
    return tuple_of(load_one<Sources>(pass, cursor, covered)...);
  }

  //! The whole block must call it.
  template <class Tiles>
  static LOSSFOLD_DEVICE void gather([[maybe_unused]] const Pass& pass,
                                     [[maybe_unused]] const cursor_type& cursor,
                                     [[maybe_unused]] const segment_tile<items>& tile,
                                     [[maybe_unused]] Tiles& tiles) {
    if constexpr ((Segmented::template is_segmented<Sources>() || ...)) {
      __shared__ short next_ends[segment_tile<items>::size];
      tile.find_next_ends(next_ends);
      LOSSFOLD_UNROLL
      for (int step = 0; step < items; ++step) {
        if (cursor_type::element(step) >= tile.elements) break;
        const index_t segment = tile.first_end + next_ends[cursor_type::element(step)] - 1;
        if (tile.has_segment(segment)) (gather_one<Sources>(pass, cursor, segment, step, tiles), ...);
      }
    }
  }

  template <int I, class Tiles>
  static LOSSFOLD_DEVICE void gather_one(const Pass& pass, const cursor_type& cursor, index_t segment,
                                         int step, Tiles& tiles) {
    if constexpr (Segmented::template is_segmented<I>())
      at<I>(tiles).items[step][0] = pass.template source<I>()[segment * cursor.strides[first_source + I]];
  }
};

//! `Segmented` is a `segment_pass`.
template <class Segmented>
__global__ void __launch_bounds__(tuning::block_threads, segment_min_blocks<typename Segmented::pass>)
    segment_kernel(const __grid_constant__ typename Segmented::pass::functor_type f,
                   const __grid_constant__ typename Segmented::pass::reducer_type reducer,
                   const __grid_constant__ values<port, Segmented::pass::array_count> ports,
                   const __grid_constant__ values<index_t, Segmented::pass::array_count> strides,
                   const __grid_constant__ segment_geometry geometry,
                   const partials<typename Segmented::pass::sink_type::state> totals,
                   const partials<segment_carry<typename Segmented::pass::sink_type::state>> carries) {
  using Pass = typename Segmented::pass;
  using sources = segment_sources<Segmented>;
  using state = typename Pass::sink_type::state;
  using narrow = typename Pass::sink_type::narrow_state;
  using tile_type = segment_tile<sources::items>;
  static_assert(sizeof(narrow) <= tuning::most_segment_state_bytes,
                "lossfold: with segments, a reducer's state and the derivatives must fit in 128 bytes");
  // Dynamic shared memory, as a debug build pads a kernel's static arrays to the size of other kernels'.
  auto* const states = static_cast<narrow*>(staging_memory());
  __shared__ typename tile_type::storage cuts;
  const Pass pass = begin_pass<Pass>(f, reducer, ports);
  const auto& sink = pass.sink;
  const index_t covered_from = geometry.offsets[0];
  const index_t covered_to = geometry.offsets[geometry.offsets.ends - 1];

  state total = sink.identity();
  open_segment<state> carried{sink.identity(), false};
  const index_t first_tile = blockIdx.x * geometry.block_tiles;
  cuts.clear();
  wait_for_predecessor();
  index_t ends_before = geometry.ends_before[first_tile];
  index_t ends_after = geometry.ends_before[first_tile + 1];
#pragma unroll 1
  for (index_t number = first_tile; number < least(first_tile + geometry.block_tiles, geometry.tiles);
       ++number) {
    tile_type tile(cuts, geometry.offsets, number, ends_before, ends_after);
    const typename sources::cursor_type cursor{
        {{ports.items, strides.items, tile.first_element, tile.elements}}};
    auto tiles = sources::load(pass, cursor, {tile.place_of(covered_from), tile.place_of(covered_to)});
    if (!tile.load_ends()) {
      if (threadIdx.x == 0) atomicOr(geometry.is_invalid, 1);
      break;
    }
    // Load the next tile's bound only now: any earlier, the loads of the offsets would stall behind it.
    ends_before = ends_after;
    ends_after = geometry.ends_before[least(number + 2, geometry.tiles)];
    sources::gather(pass, cursor, tile, tiles);

    auto own = sink.template identity<narrow>();
    evaluate_tile(pass, cursor, tiles, [&](int step, const narrow* lifted) {
      states[cursor.element(step)] = *lifted;
      own = sink(own, *lifted);
    });
    total = sink(total, sink.widen(own));
    __syncthreads();
    if (!sink.has(role::per_output)) continue;

    // A thread's first segment may have begun in earlier threads, so it needs the scan. The other segments
    // are complete in shared memory, and adjacent threads write adjacent ones.
    own = tile.reduce_runs(sink, states);
    const auto before = scan_runs(sink, open_segment<state>{sink.widen(own), tile.has_cut()}, carried);
    if (tile.has_cut()) {
      const state whole = sink(before.state, sink.widen(states[tile.place(tile.own_end())]));
      if (before.has_end) {
        close_segment(sink, strides.items, tile.first_end + tile.own_end(), whole);
      } else {
        carries.states[blockIdx.x].head = whole;
      }
    }
#pragma unroll 1
    for (int end = thread_index(); end < tile.ends; end += tuning::block_threads) {
      if (!tile.follows_another(end)) continue;
      own = tile.is_empty(end) ? sink.template identity<narrow>() : states[tile.place(end)];
      close_segment(sink, strides.items, tile.first_end + end, sink.widen(own));
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) {
    carries.states[blockIdx.x].tail = carried.state;
    carries.states[blockIdx.x].has_end = carried.has_end;
  }
  if (sink.has(role::total)) end_block(sink, total, totals);
}

//! Sets every bit of the outputs, which makes a floating-point number of any type NaN.
LOSSFOLD_DEVICE void fill_with_nan(const port& output, index_t stride, index_t element_size,
                                   const segment_offsets& offsets) {
  const index_t count =
      output.part == role::store ? offsets.elements : (output.part == role::total ? 1 : offsets.ends - 1);
  for (index_t i = threadIdx.x; output.part != role::skip && i < count; i += tuning::block_threads)
    memset(static_cast<char*>(output.data) + i * stride * element_size, 0xFF, element_size);
}

//! Writes the first segment that ends in each block of `segment_kernel`. The grid is one block.
template <class Sink>
__global__ void __launch_bounds__(tuning::block_threads)
    finalize_segments(const __grid_constant__ typename Sink::reducer_type reducer,
                      const __grid_constant__ values<port, Sink::channel_count> ports,
                      const __grid_constant__ values<index_t, Sink::channel_count> strides,
                      const __grid_constant__ values<index_t, Sink::channel_count> element_sizes,
                      const __grid_constant__ segment_geometry geometry,
                      const partials<segment_carry<typename Sink::state>> carries) {
  using open = open_segment<typename Sink::state>;
  const Sink sink{reducer, ports.items};
  wait_for_predecessor();
  if (*geometry.is_invalid != 0) {
#pragma unroll 1
    for (int i = 0; i < Sink::channel_count; ++i)
      fill_with_nan(ports[i], strides[i], element_sizes[i], geometry.offsets);
    return;
  }
  open carried{sink.identity(), false};
#pragma unroll 1
  for (int first = 0; first < carries.splits && sink.has(role::per_output); first += tuning::block_threads) {
    const int block = first + thread_index();
    const open own = block < carries.splits ? open{carries.states[block].tail, carries.states[block].has_end}
                                            : open{sink.identity(), false};
    const open before = scan_runs(sink, own, carried);
    if (own.has_end) {
      close_segment(sink, strides.items, geometry.ends_before[block * geometry.block_tiles],
                    sink(before.state, carries.states[block].head));
    }
    __syncthreads();
  }
}

}  // namespace lossfold::detail
