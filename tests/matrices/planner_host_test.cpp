// How a sweep over a kernel matrix is divided among a GPU's blocks.
#include <catch2/catch_test_macros.hpp>

#include <lossfold/detail/matrices/sweeps/planner.hpp>

namespace lossfold::detail {
namespace {

constexpr int resident_blocks = 264;

sweep_geometry plan(const sweep_size& size, int thread_rows = 8, int state_bytes = 8) {
  return plan_sweep(size, thread_rows, choose_lane_bits(size.rows, thread_rows), state_bytes,
                    resident_blocks);
}

TEST_CASE("a sweep covers its matrix within a grid's and the workspace's limits", "[pairwise]") {
  for (const index_t rows : {1, 63, 65, 100, 2049, 100000, 1000000, 2000000000}) {
    for (const index_t columns : {index_t{0}, index_t{1}, index_t{257}, index_t{1000000}, index_t{1} << 33}) {
      for (const int state_bytes : {8, 128}) {
        CAPTURE(rows, columns, state_bytes);
        const sweep_geometry geometry = plan({rows, columns, 3}, 4, state_bytes);
        const index_t tile = block_rows(4, geometry.lane_bits);
        CHECK(geometry.lane_bits <= 5);
        CHECK(geometry.row_tiles * tile >= rows);
        CHECK((geometry.row_tiles - 1) * tile < rows);
        CHECK(geometry.strips == 3 * geometry.row_tiles);
        CHECK(geometry.splits * geometry.split_columns >= columns);
        CHECK((geometry.splits >= 1 && geometry.splits <= 65535));
        CHECK((geometry.splits == 1 || geometry.splits * rows * 3 * state_bytes <= index_t{64} << 20));
      }
    }
  }
}

TEST_CASE("a sweep fills the GPU, however few its rows", "[pairwise]") {
  for (const sweep_size size : {sweep_size{1, 1 << 24, 1}, {100, 1000000, 1}, {100000, 100000, 1}}) {
    CAPTURE(size.rows);
    const sweep_geometry geometry = plan(size);
    const index_t blocks = index_t{geometry.strips} * geometry.splits;
    CHECK(20 * blocks >= 19 * ceil_div(blocks, resident_blocks) * resident_blocks);
  }
  CHECK(block_rows(8, plan({100, 1000000, 1}).lane_bits) == 128);
  CHECK(plan({10, 10, 1}).splits == 1);
}

}  // namespace
}  // namespace lossfold::detail
