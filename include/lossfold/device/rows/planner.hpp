//! Chooses the team that shares each row. Plain host code: it needs no GPU and knows no types.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>

#include <lossfold/detail/plan/row_pass_data.hpp>
#include <lossfold/device/rows/geometry.hpp>
#include <lossfold/device/tuning.hpp>

#ifdef LF_KNOBS
#define KNOB(n, v) (std::getenv("LF_" n) ? std::atoi(std::getenv("LF_" n)) : (v))
#else
#define KNOB(n, v) (v)
#endif

namespace lossfold::detail {

//! What a GPU offers one row kernel.
struct row_limits {
  int resident_blocks;  //!< If each takes no more than `staging_bytes`.
  int staging_bytes;
  int cluster_blocks;  //!< 1 without clusters.
};

class row_planner {
 public:
  row_planner(const row_pass_data& pass, const row_traits& traits, const row_limits& limits)
      : pass_(pass),
        traits_(traits),
        limits_(limits),
        most_steps_(limits.staging_bytes / (threads * traits.staged_bytes)),
        usual_steps_(
            std::min(most_steps_, std::max(2, KNOB("TB", tuning::row_thread_bytes) / traits.staged_bytes))) {
    if (most_steps_ == 0) reject("a row loss has too many arrays for this GPU's shared memory");
    for (std::size_t i = 0; i < pass.arrays.size(); ++i) {
      if (pass.arrays[i].is_row && (main_ < 0 || rank_of(i) > rank_of(main_))) main_ = static_cast<int>(i);
    }
  }

  [[nodiscard]] row_geometry best() const {
    row_geometry plan = choose();
    plan.has_own_warps = plan.kind != team_kind::interleaved && plan.lanes() >= tuning::warp_threads;
    plan.overwrites_rows = pass_.overwrites(true);
    plan.overwrites_numbers = pass_.overwrites(false);
    return plan;
  }

  //! Each group of `plan.blocks` blocks takes turns at the tasks. A grid's teams must all be resident.
  [[nodiscard]] index_t grid(const row_geometry& plan) const {
    const index_t tiles = std::max<index_t>(ceil_div(plan.nest.tasks, plan.teams()), 1);
    const index_t most = index_t{limits_.resident_blocks} *
                         (plan.kind == team_kind::grid ? 1 : KNOB("WAVES", tuning::row_waves)) / plan.blocks;
    return ceil_div(tiles, ceil_div(tiles, std::max<index_t>(most, 1))) * plan.blocks;
  }

 private:
  static constexpr int threads = tuning::block_threads;

  //! The plan follows the first array that moves along the rows and, better still, across them.
  [[nodiscard]] int rank_of(std::size_t array) const {
    return 2 * int{pass_.strides[array].along != 0} + int{pass_.strides[array].across[0] != 0};
  }

  //! Only a row that starts off a packet's boundary needs room for a head. Long rows go by cache lines. The
  //! rows of one task must give each thread the same elements, so they have no heads.
  [[nodiscard]] int alignment_for(index_t team_threads) const {
    const layout& array = pass_.arrays[main_].where;
    const row_strides& strides = pass_.strides[main_];
    if (strides.along != 1 || pass_.has(role::per_output, true)) return 1;
    bool aligned = array.address() / array.element_size % traits_.slots == 0;
    for (int axis = 0; axis < pass_.nest.rank; ++axis) aligned &= strides.across[axis] % traits_.slots == 0;
    if (aligned) return 1;
    return team_threads < threads ? traits_.slots
                                  : traits_.slots * tuning::cache_line_bytes / tuning::packet_bytes;
  }

  //! The packets of a row that fall to each of a team's threads.
  [[nodiscard]] index_t share(index_t team_threads) const {
    return std::max<index_t>(
        ceil_div(pass_.nest.length + alignment_for(team_threads) - 1, traits_.slots * team_threads), 1);
  }

  [[nodiscard]] row_geometry team(team_kind kind, int lanes, int blocks) const {
    const index_t team_threads = index_t{lanes} * blocks;
    const index_t packets = share(team_threads);
    const index_t chunks = packets <= most_steps_ ? 1 : ceil_div(packets, usual_steps_);
    row_geometry plan{};
    plan.nest = pass_.nest;
    plan.kind = lanes == 1 ? team_kind::warp : kind;
    while (plan.lanes() < lanes) ++plan.lane_bits;
    plan.blocks = blocks;
    plan.steps = static_cast<int>(ceil_div(packets, chunks));
    plan.chunks = static_cast<int>(chunks);
    plan.aligned_port = main_;
    plan.alignment = alignment_for(team_threads);
    plan.thread_pitch = 1;
    plan.step_pitch = threads;
    return plan;
  }

  [[nodiscard]] bool fills_gpu(index_t team_threads) const {
    return 2 * pass_.nest.tasks * team_threads > index_t{limits_.resident_blocks} * threads;
  }

  //! Whether a team's threads have too much to hold, or too much to do while the GPU idles.
  [[nodiscard]] bool wants_more(index_t team_threads) const {
    return share(team_threads) > (fills_gpu(team_threads) ? usual_steps_ : 2);
  }

  [[nodiscard]] bool suits_copying_together() const {
    const row_nest& nest = pass_.nest;
    const row_strides& strides = pass_.strides[main_];
    return nest.rank == 1 && nest.length > 1 && strides.along == 1 && strides.across[0] == nest.length &&
           nest.length * pass_.arrays[main_].where.element_size <= KNOB("TOG", tuning::most_together_bytes) &&
           (ceil_div(nest.length, traits_.slots) | 1) <= most_steps_;
  }

  [[nodiscard]] row_geometry choose() const {
    if (!traits_.reads_rows) {
      row_geometry plan = team(team_kind::warp, 1, 1);
      plan.chunks *= plan.steps;  // Should it sweep a row after all, it needs little room.
      plan.steps = 1;
      return plan;
    }
    if (suits_copying_together()) {
      row_geometry plan = team(team_kind::warp, 1, 1);
      plan.steps = static_cast<int>(ceil_div(plan.nest.length, traits_.slots));
      plan.chunks = plan.alignment = plan.step_pitch = 1;
      plan.thread_pitch = plan.steps | 1;  // An odd pitch spreads the threads over the banks.
      plan.together = true;
      plan.length_reciprocal = ~0U / static_cast<unsigned>(plan.nest.length) + 1;
      return plan;
    }

    const row_strides& strides = pass_.strides[main_];
    if (strides.across[0] != 0 && std::abs(strides.across[0]) < std::abs(strides.along)) {
      const int most_lanes = threads / KNOB("ROWS", tuning::least_interleaved_rows);
      int lanes = 1;
      while (lanes < most_lanes && wants_more(lanes)) lanes *= 2;
      const bool is_brief = share(lanes) <= index_t{usual_steps_} * tuning::most_row_chunks;
      if (is_brief && (fills_gpu(lanes) || share(lanes) <= most_steps_))
        return team(team_kind::interleaved, lanes, 1);
    } else {
      int lanes = share(1) <= 2 ? 1 : KNOB("LANES", tuning::least_row_lanes);
      while (lanes < tuning::warp_threads && wants_more(lanes)) lanes *= 2;
      if (share(lanes) <= (fills_gpu(lanes) ? most_steps_ : usual_steps_))
        return team(team_kind::warp, lanes, 1);
    }
    return choose_blocks();
  }

  [[nodiscard]] row_geometry choose_blocks() const {
    int blocks = 1;
    const auto team_threads = [&] { return index_t{blocks} * threads; };
    while (blocks < limits_.cluster_blocks &&
           share(team_threads()) >
               (fills_gpu(team_threads()) ? std::min(most_steps_, KNOB("CS", 99)) : usual_steps_))
      blocks *= 2;

    // Rows that are too few, or too long, for such teams are spread over the whole GPU.
    const index_t longest = index_t{usual_steps_} * tuning::most_row_chunks;
    const index_t packets = share(team_threads());
    if (packets > longest || (packets > most_steps_ && !fills_gpu(team_threads()))) {
      const index_t tasks = std::max<index_t>(pass_.nest.tasks, 1);
      const index_t most_teams =
          std::max<index_t>(limits_.resident_blocks / ceil_div(share(threads), longest), 1);
      const index_t teams = ceil_div(tasks, ceil_div(tasks, most_teams));
      const auto spread =
          static_cast<int>(std::min(limits_.resident_blocks / teams, ceil_div(share(threads), usual_steps_)));
      if (spread > blocks) return team(team_kind::grid, threads, spread);
    }
    return team(blocks == 1 ? team_kind::block : team_kind::cluster, threads, blocks);
  }

  const row_pass_data& pass_;
  row_traits traits_;
  row_limits limits_;
  int most_steps_;
  int usual_steps_;
  int main_ = -1;
};

}  // namespace lossfold::detail
