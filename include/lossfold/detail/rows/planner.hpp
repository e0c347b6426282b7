//! Plans the row kernel's geometry and grid. Type-erased host code, which needs no GPU.
//!
//! It takes the smallest team that can hold a row in shared memory, or a larger one if the rows are too few
//! to fill the GPU. Rows along a strided axis get interleaved teams, whose loads coalesce across the rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <optional>

#include <lossfold/detail/rows/geometry.hpp>
#include <lossfold/detail/rows/pass_data.hpp>

namespace lossfold::detail {

//! What a GPU offers one row kernel.
struct row_limits {
  int resident_blocks;  //!< On the whole GPU, if each takes `staging_bytes` of dynamic shared memory.
  int staging_bytes;
  int cluster_blocks;  //!< 1 without clusters.
  bool cooperates;     //!< Whether cooperative launches are available.
};

class row_planner {
 public:
  row_planner(const row_pass_data& pass, const row_traits& traits, const row_limits& limits)
      : pass_(pass),
        traits_(traits),
        limits_(limits),
        most_steps_(steps_in(limits.staging_bytes)),
        usual_steps_(std::clamp(steps_in(tuning::row_thread_bytes * threads), 1, std::max(most_steps_, 1))) {
    if (most_steps_ == 0 && !can_interleave())
      reject("a row loss has too many arrays and sums for this GPU's shared memory");
    for (std::size_t i = 0; i < pass.arrays.size(); ++i) {
      if (pass.arrays[i].is_row && (main_ < 0 || priority_of(i) > priority_of(main_)))
        main_ = static_cast<int>(i);
    }
  }

  [[nodiscard]] row_geometry best() const {
    row_geometry plan = for_short_rows(choose());
    plan.overwrites_rows = pass_.overwrites(true);
    plan.overwrites_numbers = pass_.overwrites(false);
    plan.ahead = rows_ahead(plan);
    return plan;
  }

  //! The kernel of the `best` plan, unless that is a fallback. It depends little on the limits.
  [[nodiscard]] row_kernel_id likely_kernel() const {
    const auto plan = across_rows();
    return plan ? kernel_for(for_short_rows(*plan).kind) : row_kernel_id::team;
  }

  //! Groups of `plan.blocks` blocks stride over the tasks. The blocks of `grid` teams must all be resident.
  [[nodiscard]] index_t grid(const row_geometry& plan) const {
    const index_t tiles = std::max<index_t>(ceil_div(plan.nest.tasks, plan.teams()), 1);
    const int waves = plan.kind == team_kind::grid
                          ? 1
                          : (plan.kind == team_kind::solo ? tuning::solo_waves : tuning::row_waves);
    const index_t most = index_t{limits_.resident_blocks} * waves / plan.blocks;
    return ceil_div(tiles, ceil_div(tiles, std::max<index_t>(most, 1))) * plan.blocks;
  }

  [[nodiscard]] int shared_bytes(const row_geometry& plan) const {
    return plan.staged * traits_.element_bytes;
  }

 private:
  static constexpr int threads = tuning::block_threads;
  static constexpr index_t most_block_elements = 1 << 29;  //!< The kernel counts them in 32 bits.

  [[nodiscard]] int steps_in(int bytes) const { return std::max(bytes, 0) / traits_.step_bytes(); }

  [[nodiscard]] bool can_interleave() const {
    return traits_.may_go_unheld() || !pass_.has_row_gradient(role::per_output);
  }

  //! The prefetch distance. Blocks start in order, so another block will soon begin the row this far ahead.
  [[nodiscard]] int rows_ahead(const row_geometry& plan) const {
    if ((plan.kind != team_kind::block && plan.kind != team_kind::cluster) ||
        exceeds(plan.steps, tuning::slight_row_overflow))
      return 0;
    const index_t turns = ceil_div(std::max<index_t>(plan.nest.rows, 1), grid(plan) / plan.blocks);
    return static_cast<int>(tuning::prefetched_row_share * limits_.resident_blocks /
                            static_cast<double>(plan.blocks * turns));
  }

  //! The plan is made for `main_`, the first array of the highest priority: one that is not broadcast along
  //! the row, and preferably not across the rows either.
  [[nodiscard]] int priority_of(std::size_t array) const {
    return 2 * int{pass_.strides[array].along != 0} + int{pass_.strides[array].across[0] != 0};
  }

  //! The `alignment` of the plan. It is 1 if every row starts a packet anyway. Teams of whole blocks align to
  //! cache lines. A gradient that is summed over rows allows no alignment, as each thread must get the same
  //! indices in every row.
  [[nodiscard]] int alignment_for(index_t team_threads) const {
    const layout& array = pass_.arrays[main_].where;
    const row_strides& strides = pass_.strides[main_];
    if (strides.along != 1 || pass_.has_row_gradient(role::per_output)) return 1;
    bool aligned = array.address() / array.element_size % traits_.slots == 0;
    for (int axis = 0; axis < pass_.nest.rank; ++axis) aligned &= strides.across[axis] % traits_.slots == 0;
    if (aligned) return 1;
    return team_threads < threads ? traits_.slots
                                  : traits_.slots * tuning::cache_line_bytes / tuning::packet_bytes;
  }

  //! How many packets of a row each thread of a team gets.
  [[nodiscard]] index_t share(index_t team_threads) const {
    return std::max<index_t>(
        ceil_div(pass_.nest.length + alignment_for(team_threads) - 1, traits_.slots * team_threads), 1);
  }

  static row_runs runs_of(int steps, int held) {
    if (held == steps || held == 0) return {steps, 0, 1, 1};
    const int buffers = std::min(held, 2);
    const int run = std::min(held / buffers, tuning::streamed_run);
    const int kept = held - buffers * run;
    return {kept, run, buffers, 1 + static_cast<int>(ceil_div(steps - kept, run))};
  }

  [[nodiscard]] row_geometry team(team_kind kind, int lanes, int blocks) const {
    const index_t team_threads = index_t{lanes} * blocks;
    const index_t packets = share(team_threads);
    if (kind != team_kind::interleaved && packets * lanes * traits_.slots > most_block_elements)
      reject("a row of ", pass_.nest.length, " elements is too long for this GPU");
    row_geometry plan{};
    plan.nest = pass_.nest;
    plan.kind = kind;
    while (plan.lanes() < lanes) ++plan.lane_bits;
    plan.blocks = blocks;
    plan.steps = static_cast<int>(std::min(packets, most_block_elements));
    plan.held = std::min(plan.steps, most_steps_);
    plan.runs = runs_of(plan.steps, plan.held);
    plan.aligned_port = main_;
    plan.alignment = alignment_for(team_threads);
    plan.staged = threads * plan.held * traits_.slots;
    return plan;
  }

  [[nodiscard]] bool fills_gpu(index_t team_threads) const {
    return 2 * pass_.nest.tasks * team_threads > index_t{limits_.resident_blocks} * threads;
  }

  //! Whether the team should grow: its threads have too much to hold, or too much to do while SMs are idle.
  [[nodiscard]] bool wants_more(index_t team_threads) const {
    return share(team_threads) > (fills_gpu(team_threads) ? usual_steps_ : 2);
  }

  //! Whether an array's rows lie end to end, from the start of a packet.
  [[nodiscard]] bool is_contiguous(std::size_t array) const {
    const row_nest& nest = pass_.nest;
    const layout& where = pass_.arrays[array].where;
    return nest.rank == 1 && pass_.strides[array].along == 1 &&
           pass_.strides[array].across[0] == nest.length &&
           where.address() % (where.element_size * traits_.slots) == 0;
  }

  //! Returns nothing if a row is too long for one thread.
  [[nodiscard]] std::optional<row_geometry> solo(bool is_strided) const {
    const row_nest& nest = pass_.nest;
    row_geometry plan{nest, team_kind::solo, 0, 1, 1, 1, 0, main_, 1, 1, threads, 0, 0, false, false, 0};
    for (std::size_t i = 0; i < std::min<std::size_t>(pass_.arrays.size(), 64); ++i)
      plan.together |= stl::uint64_t{is_contiguous(i)} << i;
    if (!is_contiguous(main_)) plan.together = 0;
    // Rows of an even number of packets would have bank conflicts.
    const bool is_padded = plan.together != 0 && nest.length % (index_t{2} * traits_.slots) == 0;
    const index_t pitch = nest.length + (is_padded ? traits_.slots : 0);
    const bool suits = plan.together != 0 || is_strided || nest.length <= tuning::most_scattered_solo;
    if (!suits || pitch > limits_.staging_bytes / (threads * traits_.element_bytes)) return std::nullopt;
    plan.staged = threads * static_cast<int>(pitch);
    if (plan.together != 0) {
      plan.thread_pitch = static_cast<int>(pitch);
      plan.element_pitch = 1;
    }
    if (is_padded) plan.row_reciprocal = ~0U / static_cast<unsigned>(nest.length / traits_.slots) + 1;
    return plan;
  }

  [[nodiscard]] row_geometry interleaved(int lanes) const {
    row_geometry plan = team(team_kind::interleaved, lanes, 1);
    plan.staged = 0;
    return plan;
  }

  //! Whether a row has enough elements for more than that many interleaved lanes.
  [[nodiscard]] bool is_long(int lanes) const {
    return pass_.nest.length > index_t{lanes} * tuning::strided_lane_elements;
  }

  //! The fallback: interleaved teams need no dynamic shared memory, and sum a long row in double.
  [[nodiscard]] row_geometry unheld() const {
    int lanes = 1;
    while (lanes < threads && is_long(lanes)) lanes *= 2;
    return interleaved(lanes);
  }

  //! Returns nothing if the rows are too few and too long for interleaved teams.
  [[nodiscard]] std::optional<row_geometry> along_strided_axis() const {
    int lanes = 1;
    while (is_long(lanes) && !fills_gpu(lanes) && lanes < tuning::most_strided_lanes) lanes *= 2;
    if (!fills_gpu(lanes) && is_long(threads)) return std::nullopt;
    return interleaved(lanes);
  }

  //! The plan for short or strided rows, where neighbouring threads take different rows. Otherwise nothing.
  [[nodiscard]] std::optional<row_geometry> across_rows() const {
    if (!traits_.reads_rows) return interleaved(1);
    if (pass_.has_row_gradient(role::per_output)) return std::nullopt;
    const row_strides& strides = pass_.strides[main_];
    const bool is_strided = strides.across[0] != 0 && std::abs(strides.across[0]) < std::abs(strides.along);
    if (const auto plan = solo(is_strided)) return plan;
    return is_strided ? along_strided_axis() : std::nullopt;
  }

  [[nodiscard]] row_geometry choose() const {
    if (const auto plan = across_rows()) return *plan;
    if (most_steps_ == 0) return unheld();
    int lanes = share(1) <= 2 ? 1 : tuning::least_row_lanes;
    while (lanes < tuning::warp_threads && wants_more(lanes)) lanes *= 2;
    if (share(lanes) <= (fills_gpu(lanes) ? most_steps_ : usual_steps_))
      return team(team_kind::warp, lanes, 1);
    return choose_blocks();
  }

  //! The same plan, or one with more lanes if they would each get too much of a short row.
  [[nodiscard]] row_geometry for_short_rows(const row_geometry& plan) const {
    static_assert(most_short_length <= threads * tuning::most_gathered_per_thread);
    int lanes = plan.lanes();
    while (lanes * tuning::most_gathered_per_thread < pass_.nest.short_length) lanes *= 2;
    if (lanes == plan.lanes()) return plan;
    if (plan.kind == team_kind::interleaved || most_steps_ == 0) return interleaved(lanes);
    return lanes <= tuning::warp_threads ? team(team_kind::warp, lanes, 1)
                                         : team(team_kind::block, threads, 1);
  }

  //! Where clusters are missing or small, a `grid` team holds the row, so that it is read only once.
  [[nodiscard]] std::optional<row_geometry> in_place_of_cluster() const {
    const bool has_gradient = pass_.has_row_gradient(role::store) || pass_.has_row_gradient(role::per_output);
    const index_t blocks = ceil_div(share(threads), most_steps_);
    if (!has_gradient || !limits_.cooperates || limits_.cluster_blocks == tuning::most_cluster_blocks ||
        blocks > std::min(tuning::most_holding_blocks, limits_.resident_blocks))
      return std::nullopt;
    return team(team_kind::grid, threads, static_cast<int>(blocks));
  }

  //! Whether a row should get `more` blocks than `blocks`. Each block pays for an exchange, and each packet
  //! that it cannot hold is read twice.
  [[nodiscard]] bool wants_more_blocks(int blocks, int more) const {
    const index_t packets = share(index_t{blocks} * threads);
    if (!fills_gpu(index_t{blocks} * threads)) return packets > usual_steps_;
    const bool repays = share(index_t{more} * threads) >= tuning::least_block_steps;
    return exceeds(packets, repays ? tuning::slight_row_overflow : tuning::most_row_overflow);
  }

  [[nodiscard]] bool exceeds(index_t packets, double overflow) const {
    return static_cast<double>(packets) > most_steps_ * overflow;
  }

  [[nodiscard]] row_geometry choose_blocks() const {
    int blocks = 1;
    const auto team_threads = [&] { return index_t{blocks} * threads; };
    while (blocks < limits_.cluster_blocks) {
      const int more = blocks + (blocks < 4 ? 1 : 2);  // Clusters of 5 or 7 would leave SMs idle.
      if (!wants_more_blocks(blocks, more)) break;
      blocks = more;
    }

    // Rows that are too few or too long for a block or a cluster are spread over the whole GPU.
    constexpr index_t longest = tuning::most_row_steps;
    const index_t packets = share(team_threads());
    if (!limits_.cooperates) {
      if (packets > longest && can_interleave()) return unheld();
    } else if (packets > longest || (packets > most_steps_ && !fills_gpu(team_threads()))) {
      const index_t tasks = std::max<index_t>(pass_.nest.tasks, 1);
      const index_t most_teams =
          std::max<index_t>(limits_.resident_blocks / ceil_div(share(threads), longest), 1);
      const index_t teams = ceil_div(tasks, ceil_div(tasks, most_teams));
      const auto spread =
          static_cast<int>(std::min(limits_.resident_blocks / teams, ceil_div(share(threads), usual_steps_)));
      if (spread > blocks) return team(team_kind::grid, threads, spread);
    }
    if (const auto plan =
            exceeds(packets, tuning::slight_row_overflow) ? in_place_of_cluster() : std::nullopt)
      return *plan;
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
