//! The kernel for one loop over contiguous arrays and single values.
#pragma once

#include <lossfold/detail/tile.hpp>
#include <lossfold/device/finalize.cuh>
#include <lossfold/device/geometry.hpp>
#include <lossfold/device/packet.cuh>

namespace lossfold::detail {

//! The bytes of an array's element; 0 for a plain number.
template <class Source>
inline constexpr int element_bytes = 0;
template <class T>
inline constexpr int element_bytes<T*> = sizeof(T);

//! A thread's tile. The value's destination has no say, as it is usually one element.
template <class Sources, class Destinations>
struct flat_shape;

template <class Is, class... Sources, class Js, class Result, class... Derivatives>
struct flat_shape<indexed_tuple<Is, Sources...>, indexed_tuple<Js, Result, Derivatives...>> {
  static constexpr int widest() {
    int bytes = 2;
    ((bytes = element_bytes<Sources> > bytes ? element_bytes<Sources> : bytes), ...);
    ((bytes = element_bytes<Derivatives> > bytes ? element_bytes<Derivatives> : bytes), ...);
    return bytes;
  }
  static constexpr int arrays = (int{sizeof...(Derivatives)} + ... + int{element_bytes<Sources> != 0});
  static constexpr int slots = tuning::flat_slots(widest());
  static constexpr int steps = tuning::flat_steps(slots, arrays);
};

template <class Pass>
using flat_shape_of = flat_shape<decltype(Pass::sources), decltype(Pass::sink_type::destinations)>;

//! In packets a tile is full and a thread's slots are adjacent. Otherwise the tile may end early, and
//! neighbouring threads take neighbouring elements. Either way a warp's accesses coalesce.
template <class Shape, bool Packets>
struct flat_place {
  static constexpr int steps = Shape::steps;
  static constexpr int slots = Shape::slots;

  const bool* uniform;
  index_t first;
  int remaining;

  LOSSFOLD_DEVICE int distance(int /*stream*/, int step, int slot) const {
    return step * slots * tuning::block_threads + slot * (Packets ? 1 : tuning::block_threads);
  }
  LOSSFOLD_DEVICE bool has(int step, int slot) const {
    return Packets || distance(0, step, slot) < remaining;
  }
  LOSSFOLD_DEVICE bool is_uniform(int stream) const { return uniform[stream]; }
  LOSSFOLD_DEVICE bool repeats(int /*stream*/) const { return false; }
  LOSSFOLD_DEVICE index_t origin(int /*stream*/) const { return first; }
};

template <class Backend, class Pass>
__global__ void __launch_bounds__(tuning::block_threads)
    flat_kernel(const __grid_constant__ Pass pass, const __grid_constant__ flat_geometry geometry,
                const __grid_constant__ values<bool, Pass::stream_count> uniform,
                typename Pass::sink_type::state* block_totals) {
  using shape = flat_shape_of<Pass>;
  constexpr int tile_size = tuning::block_threads * shape::steps * shape::slots;
  const int thread = static_cast<int>(threadIdx.x);
  begin_pass(pass);

  typename Pass::sink_type::state total[1] = {pass.sink.identity()};
  index_t tile = blockIdx.x;
#pragma unroll 1
  for (; tile < geometry.packet_tiles; tile += gridDim.x) {
    const index_t first = geometry.head + tile * tile_size + thread * shape::slots;
    run_tile(pass, packet_cursor<flat_place<shape, true>>{{{uniform.items, first, 0}}}, total);
  }
#pragma unroll 1
  for (; tile < geometry.tiles; tile += gridDim.x) {
    const index_t begin = geometry.head + tile * tile_size;
    const bool is_head = begin >= geometry.size;
    const index_t count = is_head ? geometry.head : geometry.size - begin;
    const int remaining = static_cast<int>(count < tile_size ? count : tile_size) - thread;
    run_tile(
        pass,
        scalar_cursor<flat_place<shape, false>>{{uniform.items, (is_head ? 0 : begin) + thread, remaining}},
        total);
  }
  if (pass.sink.has(role::total)) end_block<Backend>(pass.sink, total[0], block_totals);
}

}  // namespace lossfold::detail
