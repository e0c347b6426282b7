//! The kernel for contiguous arrays and single values, whose outputs are stored or reduced over everything.
//!
//! It is a grid-stride loop over tiles, in which each thread accumulates in registers. Aligned tiles use
//! vectorized loads and stores. The ends, and arrays that cannot be aligned together, use coalesced scalar
//! accesses. Then each block reduces its threads' totals, and either the last block to finish or
//! `finalize_totals` combines the blocks'.
#pragma once

#include <lossfold/detail/device/finalize.cuh>
#include <lossfold/detail/device/packet.cuh>
#include <lossfold/detail/elementwise/geometry.hpp>

namespace lossfold::detail {

//! The place (device/tile.cuh) of a tile in contiguous arrays.
//!
//! @tparam Shape    A `tile_shape`.
//! @tparam Packets  Whether a thread's slots are adjacent. If not, the arrangement is warp-striped, so that
//!                  the cache lines that an unaligned access straddles are needed by one warp only.
//! @tparam Full     Whether every element exists, so that no bounds are checked.
template <class Shape, bool Packets, bool Full>
struct flat_place {
  static constexpr int steps = Shape::flat.steps;
  static constexpr int slots = Shape::flat.slots;
  static constexpr bool may_split = false;
  static constexpr bool reads_lines = Full;
  static constexpr int lanes = Packets ? tuning::block_threads : tuning::warp_threads;

  static constexpr int tile_size = tuning::block_threads * steps * slots;

  const port* ports;
  index_t first;
  int remaining;

  //! The offset of this thread's first element within the block's tile.
  static LOSSFOLD_DEVICE int own_offset() {
    const unsigned thread = threadIdx.x;
    return static_cast<int>(Packets ? thread * slots
                                    : (thread - thread % lanes) * steps * slots + thread % lanes);
  }

  LOSSFOLD_DEVICE index_t step_stride(int /*array*/) const { return slots * lanes; }
  LOSSFOLD_DEVICE index_t slot_stride(int /*array*/) const { return Packets ? 1 : lanes; }
  LOSSFOLD_DEVICE bool has(int step, int slot) const {
    return Full || (step * slots + slot) * lanes < remaining;
  }
  LOSSFOLD_DEVICE bool splits_packets() const { return false; }
  LOSSFOLD_DEVICE bool is_uniform(int array) const { return ports[array].uniform; }
  LOSSFOLD_DEVICE bool repeats(int /*array*/) const { return false; }
  LOSSFOLD_DEVICE index_t origin(int /*array*/) const { return first; }
};

//! Whether this block is the last of its grid to get here. If so, it sees what thread 0 of every block wrote
//! before. A stream's grids never overlap, and each wraps the counter back to zero, so it is never cleared.
LOSSFOLD_DEVICE bool is_last_block(int counter) {
  static unsigned arrivals[tuning::stream_counters];
  const unsigned last = gridDim.x - 1;
  unsigned before = 0;
  if (threadIdx.x == 0) {
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(&arrivals[counter]), "r"(last)
                 : "memory");
  }
  return __syncthreads_or(static_cast<int>(threadIdx.x == 0 && before == last)) != 0;
}

//! `Pass` is a `pass` (core/pass.hpp). `counter` is the stream's, for `is_last_block`, or `no_counter`.
template <class Pass>
__global__ void __launch_bounds__(tuning::block_threads)
    flat_kernel(const __grid_constant__ typename Pass::functor_type f,
                const __grid_constant__ typename Pass::reducer_type reducer,
                const __grid_constant__ values<port, Pass::array_count> ports,
                const __grid_constant__ flat_geometry geometry,
                const partials<typename Pass::sink_type::state> totals, int counter) {
  using shape = tile_shape<Pass>;
  using packed_place = flat_place<shape, true, true>;
  using full_place = flat_place<shape, false, true>;
  using guarded_place = flat_place<shape, false, false>;
  constexpr int tile_size = packed_place::tile_size;
  const Pass pass = begin_pass<Pass>(f, reducer, ports);

  typename Pass::sink_type::state total[1] = {pass.sink.identity()};
  index_t tile = blockIdx.x;
#pragma unroll 1
  for (; tile < geometry.packet_tiles; tile += gridDim.x) {
    const index_t first = geometry.head + tile * tile_size + packed_place::own_offset();
    run_tile(pass, packet_cursor<packed_place, evicts_first<Pass>>{{{ports.items, first, 0}}}, total);
  }

  const int own = guarded_place::own_offset();
  if constexpr (packed_place::slots > tuning::most_guarded_slots ||
                holds_iterators<typename Pass::functor_type>) {
#pragma unroll 1
    for (; tile < (geometry.size - geometry.head) / tile_size; tile += gridDim.x) {
      const index_t first = geometry.head + tile * tile_size + own;
      run_tile(pass, scalar_cursor<full_place>{{ports.items, first, 0}}, total);
    }
  }
#pragma unroll 1
  for (; tile < geometry.tiles; tile += gridDim.x) {
    const index_t begin = geometry.head + tile * tile_size;
    const bool is_head = begin >= geometry.size;
    const index_t count = is_head ? geometry.head : geometry.size - begin;
    const int remaining = static_cast<int>(least(count, tile_size)) - own;
    run_tile(pass, scalar_cursor<guarded_place>{{ports.items, (is_head ? 0 : begin) + own, remaining}},
             total);
  }
  if (pass.sink.has(role::total)) end_block(pass.sink, total[0], totals);
  if (counter != no_counter && is_last_block(counter)) finish_totals(pass.sink, totals);
}

}  // namespace lossfold::detail
