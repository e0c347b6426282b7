//! A thread's tile in the axis kernel, and the fast paths that run full tiles without bounds checks.
#pragma once

#include <lossfold/detail/device/packet.cuh>
#include <lossfold/detail/elementwise/geometry.hpp>

namespace lossfold::detail {

//! The place (device/tile.cuh) of a tile of `Shape`, a `tile_shape`, in `Arrays` arrays with any strides. In
//! a `Full` tile every element exists, so no bounds are checked.
template <class Shape, int Arrays, bool Full = false>
struct axis_place {
  static constexpr int steps = Shape::axis.steps;
  static constexpr int slots = Shape::axis.slots;

  static constexpr unsigned all = (1U << (steps * slots)) - 1;
  static constexpr bool may_split = tuning::may_split_packets({steps, slots});
  static constexpr bool reads_lines = false;

  const axis_strides* strides;
  bool halves;
  values<index_t, Arrays> origins;
  unsigned existing;  //!< One bit for each element of the tile.

  LOSSFOLD_DEVICE bool has(int step, int slot) const {
    return Full || (existing >> (step * slots + slot) & 1U) != 0;
  }
  LOSSFOLD_DEVICE bool is_uniform(int /*array*/) const { return false; }
  LOSSFOLD_DEVICE bool splits_packets() const { return may_split && halves; }
  LOSSFOLD_DEVICE bool repeats(int array) const { return strides[array].slot == 0; }
  LOSSFOLD_DEVICE index_t origin(int array) const { return origins[array]; }
  LOSSFOLD_DEVICE index_t step_stride(int array) const { return strides[array].step; }
  LOSSFOLD_DEVICE index_t slot_stride(int array) const { return strides[array].slot; }

  LOSSFOLD_DEVICE void advance() {
    LOSSFOLD_UNROLL
    for (int array = 0; array < Arrays; ++array) origins[array] += strides[array].tile;
  }
};

template <class Pass, class Shape, int Arrays, int Slots>
LOSSFOLD_DEVICE void run_scalar_tile(const Pass& pass, const axis_place<Shape, Arrays>& tile,
                                     typename Pass::sink_type::state (&accumulators)[Slots]) {
  if constexpr (tuning::has_full_axis_tiles(sizeof(typename Pass::compute_type), sizeof(accumulators[0]))) {
    using full_place = axis_place<Shape, Arrays, true>;
    constexpr unsigned all = full_place::all;
    if (__all_sync(~0U, (tile.existing & all) == all)) {
      return run_tile(pass, scalar_cursor<full_place>{{tile.strides, false, tile.origins, all}},
                      accumulators);
    }
  }
  run_tile(pass, scalar_cursor<axis_place<Shape, Arrays>>{tile}, accumulators);
}

//! Runs full tiles of packets down a thread's columns. The functor's `column_operand` is loaded once, so the
//! compiler can compute whatever depends only on that operand once for all the steps of a tile.
template <class Pass, class = typename Pass::source_indices>
class column_tiles;

template <class Pass, int... Sources>
class column_tiles<Pass, indices<Sources...>> {
  using shape = tile_shape<Pass>;
  using full_place = axis_place<shape, Pass::array_count, true>;
  static constexpr int column = column_source<Pass>;
  static constexpr int first_source = Pass::sink_type::channel_count;

 public:
  //! Whether the column operand is constant along the reduction, no other array repeats within a packet, and
  //! neither the value nor that operand's derivative is stored. The compiler then drops those stores.
  static LOSSFOLD_DEVICE bool suit(const Pass& pass, const axis_strides* strides) {
    const axis_strides* of = strides + first_source;
    return of[column].step == 0 && of[column].tile == 0 &&
           ((!moves<Sources> || of[Sources].slot != 0) && ...) && !pass.sink.template stores<0>() &&
           !pass.sink.template stores<Pass::evaluator::template channel_of<column>>();
  }

  //! Accumulates `count` tiles, and advances `tile` past them.
  template <int Slots>
  static LOSSFOLD_DEVICE void run(const Pass& pass, axis_place<shape, Pass::array_count>& tile, index_t count,
                                  typename Pass::sink_type::state (&accumulators)[Slots]) {
    const full_place start{tile.strides, false, tile.origins, full_place::all};
    auto shared = at<column>(load_tile(pass, packet_cursor<full_place, false>{{start}}));
    LOSSFOLD_UNROLL
    for (auto& step : shared.packets) step = shared.packets[0];

    packet_cursor<dense_place, false> cursor{{{start}}};
#pragma unroll 1
    for (; count > 0; --count, cursor.advance()) {
      auto tiles = load_tile(pass, cursor);
      at<column>(tiles) = shared;
      if (count > 1) (prefetch_next<Sources>(pass, cursor), ...);
      accumulate_tile(pass, cursor, tiles, accumulators);
    }
    tile.origins = cursor.origins;
  }

 private:
  template <int Source>
  static constexpr bool moves =
      Source != column && stl::is_pointer_v<typename Pass::source_types::template item<Source>>;

  struct dense_place : full_place {
    LOSSFOLD_DEVICE bool repeats(int /*array*/) const { return false; }
  };

  //! A long functor leaves too few warps to hide DRAM's latency, and no registers for double buffering.
  template <int Source>
  static LOSSFOLD_DEVICE void prefetch_next([[maybe_unused]] const Pass& pass,
                                            [[maybe_unused]] const dense_place& place) {
    if constexpr (moves<Source>) {
      constexpr int array = first_source + Source;
      const auto* next = pass.template source<Source>() + place.origin(array) + place.strides[array].tile;
      LOSSFOLD_UNROLL
      for (int step = 0; step < full_place::steps; ++step, next += place.step_stride(array))
        asm volatile("prefetch.global.L2 [%0];" ::"l"(next));
    }
  }
};

}  // namespace lossfold::detail
