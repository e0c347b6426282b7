//! Runs a pass on the CPU.
#pragma once

#include <algorithm>

#include <lossfold/detail/loop_nest.hpp>
#include <lossfold/detail/tile.hpp>

namespace lossfold::detail {

//! Up to `slots` consecutive elements along one axis.
template <int Streams>
struct host_place {
  static constexpr int steps = 1;
  static constexpr int slots = 16;

  values<index_t, Streams> origins;
  values<index_t, Streams> strides;
  index_t remaining;

  [[nodiscard]] LOSSFOLD_HD bool has(int /*step*/, int slot) const { return slot < remaining; }
  [[nodiscard]] LOSSFOLD_HD bool is_uniform(int /*stream*/) const { return false; }
  [[nodiscard]] LOSSFOLD_HD index_t origin(int stream) const { return origins[stream]; }
  [[nodiscard]] LOSSFOLD_HD index_t step_stride(int /*stream*/) const { return 0; }
  [[nodiscard]] LOSSFOLD_HD index_t slot_stride(int stream) const { return strides[stream]; }
};

template <int Streams>
values<index_t, Streams> strides_along(const loop_nest& nest, int axis) {
  values<index_t, Streams> strides{};
  for (int stream = 0; stream < Streams; ++stream) strides[stream] = nest.streams[stream].strides[axis];
  return strides;
}

//! Calls `visit(offsets)` at every index of `axes`, the lowest axis moving fastest.
template <int Streams, class Visit>
void for_each_index(const loop_nest& nest, axis_set axes, values<index_t, Streams> offsets,
                    const Visit& visit) {
  index_t position[max_rank] = {};
  for (int axis = 0; axis < nest.rank;) {
    visit(offsets);
    for (axis = 0; axis < nest.rank; ++axis) {
      if ((axes >> axis & 1U) == 0) continue;
      const bool wraps = ++position[axis] == nest.extents[axis];
      offsets = offsets + strides_along<Streams>(nest, axis) * (wraps ? 1 - position[axis] : 1);
      if (!wraps) break;
      position[axis] = 0;
    }
  }
}

template <class Pass>
void run_on_host(const Pass& pass, const loop_nest& nest) {
  constexpr int streams = Pass::stream_count;
  using offsets = values<index_t, streams>;
  using place = host_place<streams>;
  using state = typename Pass::sink_type::state;

  const int inner = static_cast<int>(std::find(nest.reduced, nest.reduced + nest.rank, true) - nest.reduced);
  const offsets strides = strides_along<streams>(nest, inner);
  axis_set kept = 0;
  axis_set outer_reduced = 0;
  for (int axis = 0; axis < nest.rank; ++axis) {
    if (axis != inner) (nest.reduced[axis] ? outer_reduced : kept) |= 1U << axis;
  }

  state total = pass.sink.identity();
  for_each_index(nest, kept, offsets{}, [&](const offsets& output) {
    state accumulator[1] = {pass.sink.identity()};
    for_each_index(nest, outer_reduced, output, [&](const offsets& row) {
      for (index_t done = 0; done < nest.extents[inner]; done += place::slots) {
        run_tile(pass, scalar_cursor<place>{{row + strides * done, strides, nest.extents[inner] - done}},
                 accumulator);
      }
    });
    pass.sink.finish(role::per_output, accumulator[0], output);
    total = pass.sink(total, accumulator[0]);
  });
  pass.sink.finish_totals(total);
}

}  // namespace lossfold::detail
