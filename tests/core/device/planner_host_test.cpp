// The planners, with no GPU: each plan is walked as the kernels would walk it.
#include <lossfold/detail/device/properties.hpp>
#include <lossfold/detail/elementwise/axis_planner_cache.hpp>
#include <lossfold/detail/elementwise/short_axis_planner.hpp>

#include "support/tensor.hpp"

namespace lossfold::test {
namespace {

constexpr int resident_blocks = 396;
constexpr detail::tuning::tile tile{4, 4};

//! The planners only compare addresses, so the arrays need not exist.
detail::layout array_at(std::uintptr_t place, const dims& shape, const dims& strides,
                        std::uintptr_t first = 0) {
  // NOLINTNEXTLINE(*-int-to-ptr)
  const auto* data = reinterpret_cast<const void*>((place << 44U) + 4 * first);
  return {{}, data, 4, 4, shape, strides};
}

detail::layout dense(std::uintptr_t place, const dims& shape, std::uintptr_t first = 0) {
  return array_at(place, shape, detail::row_major_strides(shape), first);
}

detail::loop_nest nest_of_nothing() {
  detail::loop_nest nest;
  nest.rank = 1;
  return nest;
}

detail::loop_nest nest_of(const detail::layout& output, const std::vector<detail::layout>& inputs) {
  const detail::call_arrays call{{output}, inputs, inputs.size()};
  const dims space = detail::check_elementwise_call(call);
  // An empty output needs no pass, and leaves nothing to plan.
  const auto passes = detail::schedule(call, space);
  return passes.empty() ? nest_of_nothing() : detail::make_loop_nest(call, space, passes[0]);
}

TEST_CASE("data that is contiguous in any order is flat") {
  const auto permuted = [](std::uintptr_t place) { return array_at(place, {5, 1, 7, 3}, {1, 99, 15, 5}); };
  const detail::loop_nest nest = nest_of(dense(1, {1}), {permuted(2), permuted(3)});
  CHECK(nest.is_flat());
  CHECK(nest.size() == 105);
  CHECK(nest_of(permuted(1), {permuted(2), dense(3, {1, 1})}).is_flat());
  CHECK_FALSE(nest_of(dense(1, {1}), {permuted(2), dense(3, {5, 1, 7, 3})}).is_flat());
  CHECK(nest_of(dense(1, {2, 3, 1, 1}), {dense(2, {2, 3, 4, 5})}).rank == 2);
}

TEST_CASE("a flat plan uses packets exactly when the arrays can be aligned together") {
  const auto plan = [](std::uintptr_t x_first, std::uintptr_t y_first) {
    return detail::plan_flat(nest_of(dense(1, {1}), {dense(2, {10000}, x_first), dense(3, {10000}, y_first)}),
                             tile);
  };
  const auto summary = [](const detail::flat_geometry& g) {
    return extents{g.head, g.packet_tiles, g.tiles};
  };
  CHECK(summary(plan(0, 0)) == extents{0, 2, 3});
  CHECK(summary(plan(1, 5)) == extents{27, 2, 4});
  CHECK(summary(plan(1, 2)) == extents{30, 0, 4});
}

//! How often each index of the axis is visited. One more count, the last, is of visits past its end.
std::vector<int> coverage(const detail::lane_axis& axis, detail::tuning::tile shape) {
  std::vector<int> visits(axis.extent + 1);
  const int steps = axis.step_pitch == 0 ? 1 : shape.steps;
  const int slots = axis.slot_pitch == 0 ? 1 : shape.slots;
  visit_indices({axis.tiles, axis.lanes, steps, slots}, [&](const extents& i) {
    const index_t index =
        i[0] * axis.span + i[1] * axis.lane_pitch + i[2] * axis.step_pitch + i[3] * axis.slot_pitch;
    const unsigned existing = i[0] == axis.tiles - 1 ? axis.last_tile_of(static_cast<int>(i[1])) : ~0U;
    if ((existing >> (i[2] * shape.slots + i[3]) & 1U) != 0) ++visits[std::min(index, axis.extent)];
  });
  return visits;
}

std::vector<int> once_each(index_t extent) {
  std::vector<int> visits(extent + 1, 1);
  visits.back() = 0;
  return visits;
}

TEST_CASE("a thread's index is divided exactly") {
  constexpr int threads = detail::tuning::block_threads;
  int wrong = 0;
  for (int divisor = 1; divisor <= threads; ++divisor) {
    for (unsigned thread = 0; thread < threads; ++thread)
      wrong += detail::thread_divisor::of(divisor).quotient(thread) == thread / divisor ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("every candidate of the axis planner covers each element once") {
  for (unsigned seed = 0; seed < 400; ++seed) {
    layout_source random(seed);
    const extents space = random.space();
    const placement x = random.place(space, true);
    const placement out = random.place(random.shrunk(space));
    const auto nest =
        nest_of(array_at(1, out.shape, out.strides, out.first), {array_at(2, x.shape, x.strides, x.first)});
    if (nest.is_flat()) continue;
    INFO("seed " << seed);
    constexpr detail::tuning::tile shapes[] = {{4, 4}, {2, 4}, {8, 2}, {4, 2}, {2, 2}};
    const detail::tuning::tile shape = shapes[seed % std::size(shapes)];
    const detail::axis_planner planner(nest, shape, resident_blocks, 8);
    CHECK(std::isfinite(planner.best().cycles));
    planner.for_each_candidate([&](const detail::axis_plan& plan) {
      const detail::axis_geometry g = planner.completed(plan).geometry;
      const dim3 grid = planner.grid(g);
      REQUIRE(g.batches * g.outer_reduced * g.across.extent * g.along.extent == count_of(space));
      REQUIRE(g.across.lanes * g.along.lanes <= detail::tuning::block_threads);
      REQUIRE(coverage(g.across, shape) == once_each(g.across.extent));
      REQUIRE(coverage(g.along, shape) == once_each(g.along.extent));
      REQUIRE(std::min({grid.x, grid.y, grid.z}) >= 1);
      REQUIRE(grid.x * grid.y * grid.z <= resident_blocks * detail::tuning::axis_waves);
    });
  }
}

TEST_CASE("a kept axis plan is the one that the planner would make") {
  const auto summary = [](const detail::axis_plan& plan) {
    const detail::axis_geometry& g = plan.geometry;
    return extents{plan.across_axis, plan.along_axis, g.across.extent, g.along.extent, g.across.span,
                   g.along.span,     g.packet_slots,  g.tile_splits,   g.outer_splits, g.batches};
  };
  detail::axis_planner_cache cache;
  const auto check = [&](const detail::loop_nest& nest, detail::tuning::tile shape, int blocks, int bytes) {
    const detail::axis_planner planner(nest, shape, blocks, bytes);
    const detail::axis_plan fresh = planner.best();
    for (int call = 0; call < 2; ++call) {
      const detail::axis_plan kept = cache.best(planner);
      REQUIRE(summary(kept) == summary(fresh));
      REQUIRE(kept.cycles == fresh.cycles);
    }
  };
  // Each call differs from an earlier one in one respect, and together they are more than the cache holds.
  for (const index_t rows : {4096, 4097}) {
    for (const dims& output : {dims{rows, 1}, dims{1, 512}, dims{1}}) {
      for (const index_t pitch : {516, 518}) {
        for (const std::uintptr_t first : {0U, 1U, 2U, 4U}) {
          const auto nest = nest_of(dense(1, output), {array_at(2, {rows, 512}, {pitch, 1}, first)});
          check(nest, tile, resident_blocks, 8);
          check(nest, {2, 4}, resident_blocks, 8);
          check(nest, tile, 40, 8);
          check(nest, tile, resident_blocks, 24);
        }
      }
    }
  }
}

TEST_CASE("every tile of the short-axis kernel holds its slices and stays inside the arrays") {
  for (const detail::tuning::tile shape : {tile, detail::tuning::tile{2, 2}}) {
    const int size = detail::tuning::block_threads * shape.steps * shape.slots;
    for (index_t length = 9; length < 768; length += length % 8 == 7 ? 2 : 1) {
      const index_t rows = 3 * size / length + length % 3;
      INFO(rows << " rows of " << length);
      const auto nest = nest_of(dense(1, {rows, 1}), {dense(2, {rows, length})});
      const auto g = detail::plan_short_axes(nest, shape).value_or(detail::short_axis_geometry{});
      bool sound = g.tile_slices > 0;
      for (index_t first = 0; sound && first < rows; first += g.tile_slices) {
        const index_t start = g.tile_start(first);
        sound = start >= 0 && start <= first * length && start + size <= rows * length &&
                std::min(first + g.tile_slices, rows) * length <= start + size;
      }
      REQUIRE(sound);
    }
  }
}

TEST_CASE("the short-axis kernel takes only slices that lie end to end and fill a tile") {
  const auto takes = [](const dims& output, const std::vector<detail::layout>& inputs) {
    return detail::plan_short_axes(nest_of(dense(1, output), inputs), tile).has_value();
  };
  CHECK(takes({999, 1}, {dense(2, {999, 33}), dense(3, {1})}));
  CHECK_FALSE(takes({99, 1}, {dense(2, {99, 33})}));
  CHECK_FALSE(takes({1, 33}, {dense(2, {999, 33})}));
  CHECK_FALSE(takes({999, 1}, {array_at(2, {999, 33}, {34, 1})}));
  CHECK_FALSE(takes({999, 1}, {dense(2, {999, 33}), dense(3, {33})}));
  CHECK_FALSE(takes({999, 1}, {dense(2, {999, 33}), dense(3, {999, 1})}));
}

TEST_CASE("large reductions fill the GPU within their share of workspace") {
  for (index_t length = 2; length <= 1 << 20; length = length * 3 / 2) {
    const dims shape{(1 << 26) / length, length};
    for (const dims& output : {dims{shape[0], 1}, dims{1, shape[1]}}) {
      INFO("shape " << shape << " into " << output);
      const auto nest = nest_of(dense(1, output), {dense(2, shape), dense(3, shape)});
      const detail::axis_planner planner(nest, tile, resident_blocks, 8);
      const detail::axis_geometry g = planner.best().geometry;
      const dim3 grid = planner.grid(g);
      CHECK(grid.x * grid.y * grid.z >= resident_blocks * 3 / 4);
      CHECK((g.splits() == 1 || g.outputs() * g.splits() * 8 <= (index_t{8} << 26) / 200));
    }
  }
}

TEST_CASE("an array on another GPU is refused by name") {
  detail::layout x = dense(1, {3});
  x.name = {"operand", 2};
  const detail::memory_place memory{cudaMemoryTypeDevice, 1};
  CHECK_REJECTED("operand 2 is on GPU 1, but the executor runs on GPU 0",
                 detail::check_residence(x, memory, {0, 132, true}));
  CHECK_NOTHROW(detail::check_residence(x, memory, {1, 132, false}));
}

}  // namespace
}  // namespace lossfold::test
