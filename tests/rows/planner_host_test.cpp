// The row kernel's planner, with no GPU.
#include <set>

#include <lossfold/detail/rows/planner.hpp>

#include "rows/support.hpp"

namespace lossfold::test {
namespace {

detail::row_pass_data pass_over(const dims& space, int axis) {
  alignas(256) static const float origin = 0;  // The planner only looks at addresses.
  dims row_shape = space;
  row_shape[axis] = 1;
  const std::vector<detail::row_array> arrays{
      {detail::layout_of(view(&origin, space), {}), detail::role::skip, true}};
  return {{nullptr, nullptr, {}},
          arrays,
          {space, axis, row_shape},
          detail::order_axes(arrays, row_shape, 0),
          detail::element_count(row_shape)};
}

TEST_CASE("every plan of the row kernel covers its rows and fits the GPU, and every kind of team is used") {
  constexpr detail::row_traits traits{4, 4, 8, true};
  for (const int cluster_blocks : {1, 8}) {
    const detail::row_limits limits{396, 72 << 10, cluster_blocks, true};
    std::set<std::pair<detail::team_kind, bool>> seen;
    for (index_t length = 1; length < index_t{1} << 33; length += 1 + length / 7) {
      for (const index_t count : {1, 5, 700, 100000}) {
        for (const int axis : {0, 1}) {
          const auto pass = pass_over(axis == 1 ? dims{count, length} : dims{length, count}, axis);
          const detail::row_planner planner(pass, traits, limits);
          const detail::row_geometry plan = planner.best();
          const bool is_grid = plan.kind == detail::team_kind::grid;
          INFO(count << " rows of " << length << " along axis " << axis);
          const index_t reached = plan.kind == detail::team_kind::solo
                                      ? plan.staged / plan.teams()
                                      : index_t{plan.steps} * traits.slots * plan.lanes() * plan.blocks;
          REQUIRE((plan.kind == detail::team_kind::interleaved || reached >= length + plan.alignment - 1));
          REQUIRE(planner.shared_bytes(plan) <= limits.staging_bytes);
          REQUIRE(planner.grid(plan) % plan.blocks == 0);
          REQUIRE((is_grid ? planner.grid(plan) <= limits.resident_blocks : plan.blocks <= cluster_blocks));
          if (count <= 5 && length > 1 << 24) REQUIRE(planner.grid(plan) > limits.resident_blocks * 3 / 4);
          seen.insert({plan.kind, plan.held < plan.steps});
        }
      }
    }
    using kind = detail::team_kind;
    for (const kind team : {kind::solo, kind::warp, kind::interleaved, kind::block, kind::grid})
      CHECK(seen.count({team, false}) == 1);
    CHECK(seen.count({kind::cluster, false}) == (cluster_blocks > 1 ? 1 : 0));
    CHECK(seen.count({cluster_blocks > 1 ? kind::cluster : kind::block, true}) == 1);
  }
}

}  // namespace
}  // namespace lossfold::test
