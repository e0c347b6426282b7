// The overlap checks, against a reference that marks every byte.
#include <lossfold/detail/plan/overlap.hpp>

#include "support/tensor.hpp"

namespace lossfold::test {
namespace {

TEST_CASE("overlap is exact for small arrays of any strides and element sizes") {
  std::mt19937 engine(1);  // NOLINT(*-random-generator-seed)
  const auto between = [&](int low, int high) {
    return index_t{std::uniform_int_distribution<int>(low, high)(engine)};
  };
  static const char memory[4096] = {};
  int overlapping = 0;
  constexpr int trials = 20000;

  for (int trial = 0; trial < trials; ++trial) {
    detail::layout arrays[2];
    std::vector<int> marks[2];
    for (const int which : {0, 1}) {
      const index_t bytes = index_t{1} << between(0, 3);
      placement where{extents(between(0, 3)), {}, between(-8, 8)};
      for (index_t& extent : where.shape) {
        extent = between(1, 4);
        where.strides.push_back(between(-12, 12));
      }
      arrays[which] = {{}, memory + 2048 + where.first * bytes, bytes, bytes, where.shape, where.strides};
      marks[which].resize(sizeof(memory));
      visit_indices(where.shape, [&](const extents& i) {
        for (index_t byte = 0; byte < bytes; ++byte) ++marks[which][2048 + where.offset(i) * bytes + byte];
      });
      REQUIRE(detail::overlaps_itself(arrays[which]) ==
              (*std::max_element(marks[which].begin(), marks[which].end()) > 1));
    }
    const bool shared = std::inner_product(marks[0].begin(), marks[0].end(), marks[1].begin(), 0) > 0;
    REQUIRE(detail::overlap(arrays[0], arrays[1]) == shared);
    overlapping += shared ? 1 : 0;
  }
  CHECK(overlapping > trials / 10);
  CHECK(overlapping < trials * 9 / 10);
}

TEST_CASE("column blocks and interleaved halves of a large array do not overlap") {
  static const float memory[2000] = {};
  const auto part = [](index_t first, const dims& shape, const dims& strides) {
    return detail::layout_of(view(memory + first, shape, strides), {});
  };
  CHECK_FALSE(detail::overlap(part(0, {1 << 24, 1000}, {3000, 1}), part(1000, {1 << 24, 2000}, {3000, 1})));
  CHECK(detail::overlap(part(0, {1 << 24, 1001}, {3000, 1}), part(1000, {1 << 24, 2000}, {3000, 1})));
  CHECK_FALSE(detail::overlap(part(0, {1 << 30}, {2}), part(1, {1 << 29}, {4})));
}

}  // namespace
}  // namespace lossfold::test
