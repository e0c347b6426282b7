//! The crew (gather.hpp) of a GPU's team.
#pragma once

#include <lossfold/detail/rows/gather.hpp>
#include <lossfold/detail/rows/solo_row.cuh>
#include <lossfold/detail/rows/team.cuh>

namespace lossfold::detail {

//! `Row` is as in kernel.cuh. The planner gives a team enough lanes for `most_held`.
template <class Row>
struct device_crew {
  using team_type = typename Row::team_type;
  static constexpr int most_held = tuning::most_gathered_per_thread;

  const Row& row;
  team_type& team;
  const row_geometry& geometry;

  //! Each warp of a large team takes the whole sweep, which spares the barriers and the exchange.
  template <class Reducer, class TermAt>
  LOSSFOLD_DEVICE auto reduce(const TermAt& term_at, int count) const {
    using term = decltype(term_at(0));
    const int lanes = has_warps ? ::min(step(), tuning::warp_threads) : step();
    auto total = Reducer::template identity<item_t<term>>();
#pragma unroll 1
    for (int position = first() & (lanes - 1); position < count; position += lanes) {
      const term terms[] = {term_at(position)};
      total = absorb<Reducer>(total, terms, {0, position});
    }
    if constexpr (has_warps) {
      return team.template all_reduce<Reducer, true>(total);
    } else if constexpr (is_solo) {
      return total;
    } else {
      return team.template all_reduce<Reducer>(total);
    }
  }

  [[nodiscard]] LOSSFOLD_DEVICE int first() const { return team.lane(); }
  [[nodiscard]] LOSSFOLD_DEVICE int step() const { return geometry.lanes(); }
  [[nodiscard]] LOSSFOLD_DEVICE bool leads() const { return team.rank() == 0; }

  //! All lanes read the same index at once. Comparing 32 bits can only find too many repeats.
  template <class IndexAt>
  [[nodiscard]] LOSSFOLD_DEVICE bool may_repeat(const IndexAt& index_at, int count) const {
    int others = 0;
#pragma unroll 1
    for (int position = first(); position < count; position += step()) {
      const auto own = static_cast<unsigned>(index_at(position));
      --others;
#pragma unroll 8
      for (int i = 0; i < count; ++i) others += static_cast<unsigned>(index_at(i)) == own ? 1 : 0;
    }
    return others > 0;
  }

  [[nodiscard]] LOSSFOLD_DEVICE bool writes([[maybe_unused]] index_t index) const {
    if constexpr (has_warps) {
      return row.is_in_block(index);
    } else {
      return true;
    }
  }

  template <int Gradient, class Place>
  [[nodiscard]] LOSSFOLD_DEVICE Place gradient_at([[maybe_unused]] const Place& place) const {
    if constexpr (is_solo) {
      const auto target = row.template gradient_target<Gradient>();
      return {target.next, 0, target.stride};
    } else {
      return place;
    }
  }

  LOSSFOLD_DEVICE void synchronize() const { team.synchronize(); }

  LOSSFOLD_DEVICE void synchronize_block() const {
    if (has_warps && geometry.kind != team_kind::warp) {
      __syncthreads();
    } else {
      team.synchronize();
    }
  }

 private:
  static constexpr bool is_solo = stl::is_same_v<team_type, solo_team>;
  static constexpr bool has_warps = is_instance_of<row_team, team_type>;
};

//! Starts to load a short row, so that the sweep that first reads it need not wait for DRAM.
template <int I, class Pass>
LOSSFOLD_DEVICE void prefetch_short_row([[maybe_unused]] const row_place<Pass>& place,
                                        [[maybe_unused]] int lane) {
  if constexpr (Pass::template is_short<I>) {
    constexpr int array = Pass::source_port(I);
    const auto* const first = place.pass.template source<I>() + place.offsets[array];
    if (lane < place.geometry.nest.short_length)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(first + lane * place.strides[array].along));
  }
}

//! The access that the functor gets: `row` itself, unless the call has short rows.
template <class Pass, class Row, int... Is>
LOSSFOLD_DEVICE decltype(auto) with_short_rows([[maybe_unused]] const row_place<Pass>& place, Row& row,
                                               [[maybe_unused]] typename Row::team_type& team,
                                               [[maybe_unused]] bool kept, indices<Is...> /*operands*/) {
  if constexpr (Pass::evaluator::short_rows == 0) {
    return (row);
  } else {
    const row_geometry& geometry = place.geometry;
    if (kept && Pass::evaluator::reads_rows) (prefetch_short_row<Is>(place, team.lane()), ...);
    return gathering_row<Pass, Row, device_crew<Row>>(
        {place.pass, geometry.nest, place.strides, place.offsets, place.task, place.is_first,
         geometry.overwrites_numbers},
        row, {row, team, geometry}, kept);
  }
}

}  // namespace lossfold::detail
