//! Plans the axis kernel's geometry and grid for any loop nest. Type-erased host code, which needs no GPU.
#pragma once

#include <vector_types.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <limits>
#include <utility>
#include <vector>

#include <lossfold/detail/elementwise/flat_planner.hpp>

namespace lossfold::detail {

struct axis_plan {
  axis_geometry geometry{};
  int across_axis = -1;  //!< An axis of the nest, or -1 for none.
  int along_axis = -1;
  double cycles = std::numeric_limits<double>::infinity();
};

//! Tries each way to lay a block's threads on two axes, and keeps the one that is fastest in the cost model
//! of `tuning::cycles`.
class axis_planner {
 public:
  axis_planner(const loop_nest& nest, tuning::tile tile, int resident_blocks, index_t state_bytes)
      : nest_(nest), tile_(tile), resident_blocks_(resident_blocks), state_bytes_(state_bytes) {}

  //! Calls `visit(plan)` on every candidate. Each is correct; they differ in speed.
  template <class Visit>
  void for_each_candidate(const Visit& visit) const {
    for (int along = 0; along < nest_.rank; ++along) {
      if (!nest_.reduced[along]) continue;
      for (int across = nest_.has_per_output ? 0 : -1; across < nest_.rank; ++across) {
        if (across == along || (nest_.has_per_output && nest_.reduced[across])) continue;
        for_each_block_shape(with_axes(across, along), visit);
      }
    }
  }

  [[nodiscard]] axis_plan best() const {
    axis_plan fastest;
    for_each_candidate([&](const axis_plan& plan) {
      if (plan.cycles < fastest.cycles) fastest = plan;
    });
    return completed(fastest);
  }

  //! All that a plan depends on, as numbers. Of an address, that is only its place within a packet.
  [[nodiscard]] std::vector<index_t> key() const {
    // The bindings name every member of the nest, so a new one cannot be forgotten here.
    const auto& [rank, extents, reduced, has_per_output, arrays] = nest_;
    const auto axes = static_cast<std::size_t>(rank);
    std::vector<index_t> numbers(6 + 2 * axes + arrays.size() * (5 + axes));
    index_t* next = numbers.data();
    const auto add = [&](auto... items) { ((*next++ = static_cast<index_t>(items)), ...); };
    add(tile_.steps, tile_.slots, resident_blocks_, state_bytes_, rank, has_per_output);
    for (int axis = 0; axis < rank; ++axis) add(extents[axis], reduced[axis]);
    for (const auto& [address, element_size, strides, per_element, stored, is_iterator] : arrays) {
      add(address % tuning::packet_bytes, element_size, per_element, stored, is_iterator);
      for (int axis = 0; axis < rank; ++axis) add(strides[axis]);
    }
    return numbers;
  }

  //! Fills in the derived fields of a candidate, which the kernel needs but the cost model does not.
  [[nodiscard]] axis_plan completed(axis_plan plan) const {
    for (lane_axis* axis : {&plan.geometry.across, &plan.geometry.along}) {
      axis->edge = edge_of(*axis);
      axis->by_thread_pitch = thread_divisor::of(axis->thread_pitch);
      axis->by_lanes = thread_divisor::of(axis->lanes);
    }
    return plan;
  }

  [[nodiscard]] axis_strides strides(const axis_plan& plan, const loop_nest::array& array) const {
    const axis_geometry& geometry = plan.geometry;
    axis_strides result{stride(array, plan.across_axis), stride(array, plan.along_axis), 0, 0, 0, {}};
    result.tile = geometry.along.tiles > 1 ? result.along * geometry.along.span * geometry.tile_splits : 0;
    result.step = result.along * geometry.along.step_pitch;
    result.slot = result.across * geometry.across.slot_pitch + result.along * geometry.along.slot_pitch;
    for_each_outer_axis(plan, [&](int place, int axis) { result.outer[place] = array.strides[axis]; });
    return result;
  }

  //! The grid strides over the tiles across in x, and over the outer splits of all batches in z. Its y is the
  //! tile split.
  [[nodiscard]] dim3 grid(const axis_geometry& geometry) const {
    const auto share = [](index_t work, index_t most) {
      return static_cast<unsigned>(ceil_div(work, ceil_div(work, std::max<index_t>(most, 1))));
    };
    const index_t most = index_t{resident_blocks_} * tuning::axis_waves / geometry.tile_splits;
    const unsigned x = share(geometry.across.tiles, most);
    return {x, static_cast<unsigned>(geometry.tile_splits),
            share(geometry.batches * geometry.outer_splits, most / x)};
  }

 private:
  static constexpr int threads = tuning::block_threads;

  static index_t stride(const loop_nest::array& array, int axis) {
    return axis < 0 ? 0 : array.strides[axis];
  }

  template <class Visit>
  void for_each_outer_axis(const axis_plan& plan, const Visit& visit) const {
    int place = 0;
    for (const bool reduced : {true, false}) {
      for (int axis = 0; axis < nest_.rank; ++axis) {
        if (axis != plan.across_axis && axis != plan.along_axis && nest_.reduced[axis] == reduced)
          visit(place++, axis);
      }
    }
  }

  [[nodiscard]] axis_plan with_axes(int across, int along) const {
    axis_plan plan{{}, across, along};
    axis_geometry& geometry = plan.geometry;
    geometry.across.extent = across < 0 ? 1 : nest_.extents[across];
    geometry.along.extent = nest_.extents[along];
    geometry.outer_reduced = geometry.batches = 1;
    for_each_outer_axis(plan, [&](int place, int axis) {
      geometry.outer_extents[place] = nest_.extents[axis];
      geometry.outer_rank = place + 1;
      (nest_.reduced[axis] ? geometry.outer_reduced : geometry.batches) *= nest_.extents[axis];
    });
    return plan;
  }

  //! Whether `slots` elements on `axis` can move as a packet: every array steps by 1 or 0 and stays aligned.
  [[nodiscard]] bool fits_packets(int axis, int slots) const {
    bool possible = axis >= 0 && nest_.extents[axis] % slots == 0;
    for (const loop_nest::array& array : nest_.arrays) {
      if (!possible || !array.per_element || array.strides[axis] == 0) continue;
      possible = array.strides[axis] == 1 && starts_packet(array, 0, slots);
      for (int other = 0; other < nest_.rank; ++other) {
        possible = possible && (other == axis || starts_packet(array, array.strides[other], slots));
      }
    }
    return possible;
  }

  [[nodiscard]] int packet_slots(int axis) const {
    if (fits_packets(axis, tile_.slots)) return tile_.slots;
    return tuning::may_split_packets(tile_) && fits_packets(axis, tile_.slots / 2) ? tile_.slots / 2 : 1;
  }

  template <class Visit>
  void for_each_block_shape(axis_plan plan, const Visit& visit) const {
    // Adjacent threads lie along the axis with the smaller strides, so that their accesses coalesce.
    const bool along_first = plan.across_axis < 0 || plan.along_axis < plan.across_axis;
    for (const bool slots_across : {false, true}) {
      plan.geometry.packet_slots = packet_slots(slots_across ? plan.across_axis : plan.along_axis);
      const index_t wanted = ceil_div(plan.geometry.across.extent, slots_across ? tile_.slots : 1);
      for (int most = 1; most <= threads; most *= 2) {
        // A few tiles across get equal widths, unless the lanes along shuffle and must be a power of two.
        const index_t tiles = ceil_div(wanted, most);
        const bool evened = !along_first && tiles <= tuning::most_evened_tiles;
        const int lanes = evened ? static_cast<int>(ceil_div(wanted, tiles)) : most;
        shape_block(plan.geometry, lanes, along_first, slots_across);
        choose_splits(plan);
        visit(plan);
        if (!along_first && most >= wanted) break;
      }
    }
  }

  void shape_block(axis_geometry& geometry, int lanes_across, bool along_first, bool slots_across) const {
    const auto shape = [&](lane_axis& axis, int lanes, bool has_slots, int own_steps) {
      const int run = lanes * (has_slots ? tile_.slots : 1);
      const bool packed = has_slots && geometry.packet_slots > 1;
      axis.lanes = lanes;
      axis.span = run * own_steps;
      axis.tiles = ceil_div(axis.extent, axis.span);
      axis.lane_pitch = packed ? tile_.slots : 1;
      axis.step_pitch = own_steps == 1 ? 0 : run;
      axis.slot_pitch = packed ? 1 : static_cast<int>(has_slots) * lanes;
    };
    shape(geometry.across, lanes_across, slots_across, 1);
    shape(geometry.along, threads / lanes_across, !slots_across, tile_.steps);
    geometry.across.thread_pitch = along_first ? geometry.along.lanes : 1;
    geometry.along.thread_pitch = along_first ? 1 : lanes_across;
  }

  [[nodiscard]] lane_edge edge_of(const lane_axis& axis) const {
    const auto left = static_cast<int>(axis.extent - (axis.tiles - 1) * axis.span);
    const auto existing = [&](int lane) {
      unsigned bits = 0;
      for (int i = 0; i < tile_.steps * tile_.slots; ++i) {
        const int index =
            lane * axis.lane_pitch + i / tile_.slots * axis.step_pitch + i % tile_.slots * axis.slot_pitch;
        bits |= static_cast<unsigned>(index < left) << i;
      }
      return bits;
    };
    const int lane = left / axis.lane_pitch % axis.lanes;
    return {lane, existing(0), existing(lane), existing(axis.lanes - 1)};
  }

  //! `count` elements, `stride` bytes apart.
  struct sequence {
    double count;
    double stride;
  };

  //! How many aligned pieces of `granule` bytes a two-dimensional grid of elements touches, on average.
  static double granules(sequence a, sequence b, double element_bytes, double granule) {
    if (a.stride > b.stride) std::swap(a, b);
    const auto covering = [&](double reach) { return (reach + element_bytes - 1) / granule + 0.5; };
    const double reach = (a.count - 1) * a.stride;
    return std::max(1.0, std::min(b.count * std::min(a.count, covering(reach)),
                                  covering(reach + (b.count - 1) * b.stride)));
  }

  //! Whether one array is contiguous across, and another along.
  [[nodiscard]] bool transposes(const axis_plan& plan) const {
    const auto any_contiguous = [&](int axis, int other) {
      return std::any_of(nest_.arrays.begin(), nest_.arrays.end(), [&](const loop_nest::array& array) {
        return array.per_element && stride(array, axis) == 1 && stride(array, other) != 0;
      });
    };
    return any_contiguous(plan.across_axis, plan.along_axis) &&
           any_contiguous(plan.along_axis, plan.across_axis);
  }

  //! The cycles for which one tile occupies DRAM, the cache and instruction issue.
  struct demand {
    double dram;
    double cache;
    double issue;
  };

  [[nodiscard]] demand tile_demand(const axis_plan& plan) const {
    const axis_geometry& geometry = plan.geometry;
    const auto per_tile = [](const lane_axis& axis, index_t count) {
      return static_cast<double>(count) / static_cast<double>(std::max<index_t>(axis.tiles, 1));
    };
    const auto warp_lanes = [](const lane_axis& axis) {
      const double lanes =
          std::min<double>(axis.lanes, static_cast<double>(ceil_div(axis.extent, axis.lane_pitch)));
      return std::min(lanes, std::max(1.0, static_cast<double>(tuning::warp_threads) / axis.thread_pitch));
    };
    const lane_axis& along = geometry.along;
    const double slots = tile_.slots * per_tile(along, ceil_div(along.extent, along.span / tile_.steps));
    const double requests = slots / geometry.packet_slots * (double{threads} / tuning::warp_threads);
    const double per_slot =
        geometry.packet_slots > 1 ? tuning::cycles::per_slot : tuning::cycles::per_scalar_slot;
    demand total{0, 0, tuning::cycles::per_tile + slots * per_slot};
    for (const loop_nest::array& array : nest_.arrays) {
      if (!array.per_element) continue;
      const auto bytes = static_cast<double>(array.element_size);
      const double across_stride = static_cast<double>(std::abs(stride(array, plan.across_axis))) * bytes;
      const double along_stride = static_cast<double>(std::abs(stride(array, plan.along_axis))) * bytes;
      // The tiles of a short axis are loaded as one region, since the later ones hit the cache.
      const double tiles =
          along.tiles <= tuning::cached_tiles ? static_cast<double>(std::max<index_t>(along.tiles, 1)) : 1;
      total.dram +=
          tuning::cycles::per_byte * tuning::dram_burst_bytes / tiles *
          granules({per_tile(geometry.across, geometry.across.extent), across_stride},
                   {per_tile(along, along.extent) * tiles, along_stride}, bytes, tuning::dram_burst_bytes);
      total.cache +=
          tuning::cycles::per_cache_line * requests *
          granules({warp_lanes(geometry.across), across_stride * geometry.across.lane_pitch},
                   {warp_lanes(along), along_stride * along.lane_pitch}, bytes, tuning::cache_line_bytes);
      // A transposed store writes partial sectors, which L2 evicts before other blocks complete them.
      const double pitch = std::max(across_stride, along_stride);
      if (array.stored && transposes(plan) && std::fmod(pitch, tuning::sector_bytes) != 0) {
        total.dram += tuning::cycles::per_ragged_store * requests *
                      warp_lanes(pitch == along_stride ? along : geometry.across);
      }
    }
    return total;
  }

  [[nodiscard]] double task_cycles(const axis_geometry& geometry) const {
    if (!nest_.has_per_output) return tuning::cycles::per_task;
    const lane_axis& along = geometry.along;
    const bool shuffles =
        along.thread_pitch == 1 && (along.lanes <= tuning::warp_threads || along.lanes == threads);
    const double level = shuffles ? tuning::cycles::per_shuffle : tuning::cycles::per_barrier;
    return tuning::cycles::per_task +
           (geometry.across.slot_pitch != 0 ? tile_.slots : 1) *
               (tuning::cycles::per_accumulator + level * std::ceil(std::log2(along.lanes)));
  }

  [[nodiscard]] index_t most_splits(const axis_geometry& geometry) const {
    if (!nest_.has_per_output) return std::numeric_limits<index_t>::max();
    double bytes = 0;
    for (const loop_nest::array& array : nest_.arrays) {
      auto own_bytes = static_cast<double>(array.per_element ? array.element_size : 0);
      for (int axis = 0; axis < nest_.rank; ++axis) {
        if (array.strides[axis] != 0) own_bytes *= static_cast<double>(nest_.extents[axis]);
      }
      bytes += own_bytes;
    }
    const double allowed = std::max(bytes * tuning::partials_share, tuning::initial_workspace_bytes / 2.0);
    return static_cast<index_t>(allowed) / state_bytes_ / geometry.outputs();
  }

  //! Splits the reduction among blocks where the outputs alone would not fill the GPU.
  void choose_splits(axis_plan& plan) const {
    axis_geometry trial = plan.geometry;
    const demand per_tile = tile_demand(plan);
    const double per_task = task_cycles(trial);
    const index_t unsplit_tasks = trial.batches * trial.across.tiles;
    const index_t most = most_splits(trial);
    plan.cycles = std::numeric_limits<double>::infinity();
    for (int waves = 0; waves <= tuning::split_waves; waves = std::max(1, 2 * waves)) {
      const index_t splits =
          std::max<index_t>(1, std::min(index_t{resident_blocks_} * waves / unsplit_tasks, most));
      trial.outer_splits = static_cast<int>(std::min(splits, trial.outer_reduced));
      trial.tile_splits =
          static_cast<int>(std::clamp<index_t>(trial.along.tiles, 1, splits / trial.outer_splits));
      const index_t tasks = unsplit_tasks * trial.splits();

      const index_t tiles =
          ceil_div(trial.along.tiles, trial.tile_splits) * ceil_div(trial.outer_reduced, trial.outer_splits);
      // Blocks in a wave that is not full run faster, but not in proportion.
      const double waves_run = static_cast<double>(tasks) / resident_blocks_;
      const double tail = trial.packet_slots > 1 ? 0 : tuning::cycles::scalar_tail;
      const double rounds = (waves_run + std::ceil(waves_run)) / 2 + tail;
      const auto count = static_cast<double>(tiles);
      const demand task{count * per_tile.dram, count * per_tile.cache, count * per_tile.issue + per_task};
      double cycles = rounds * (std::max({task.dram, task.cache, task.issue}) +
                                tuning::cycles::unhidden_share * (task.dram + task.cache + task.issue));
      if (nest_.has_per_output && trial.splits() > 1) {
        const auto partial_bytes = static_cast<double>(trial.outputs() * trial.splits() * state_bytes_);
        cycles +=
            tuning::cycles::per_launch + 2 * partial_bytes * tuning::cycles::per_byte / resident_blocks_;
      }
      if (cycles < plan.cycles) {
        plan.geometry = trial;
        plan.cycles = cycles;
      }
    }
  }

  const loop_nest& nest_;
  tuning::tile tile_;
  int resident_blocks_;
  index_t state_bytes_;
};

}  // namespace lossfold::detail
