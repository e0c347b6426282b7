#include <cstdint>

#include "fits/support.hpp"

namespace lossfold::test {
namespace {

//! Offsets, and the number of elements, of which some may be in no segment.
struct ragged {
  numbers offsets;
  index_t size;

  [[nodiscard]] index_t count() const { return static_cast<index_t>(offsets.size()) - 1; }

  template <class Visit>
  void for_each_element(const Visit& visit) const {
    for (index_t k = 0; k < count(); ++k) {
      for (auto i = static_cast<index_t>(offsets[k]); i < static_cast<index_t>(offsets[k + 1]); ++i)
        visit(k, i);
    }
  }
};

//! Runs of segments: how many, and their greatest length.
ragged make_ragged(std::initializer_list<std::pair<int, int>> runs, index_t before = 0, index_t after = 0) {
  std::mt19937 engine(1);  // NOLINT(*-random-generator-seed)
  numbers offsets{static_cast<double>(before)};
  for (const auto& [count, longest] : runs) {
    for (int i = 0; i < count; ++i)
      offsets.push_back(offsets.back() + (count == 1 ? longest : static_cast<int>(engine() % (longest + 1))));
  }
  return {offsets, static_cast<index_t>(offsets.back()) + after};
}

std::vector<ragged> ragged_cases() {
  return {make_ragged({}),
          make_ragged({}, 3),
          make_ragged({{4, 0}}),
          make_ragged({{1, 1}}),
          make_ragged({{1, 3838}, {1, 3839}, {1, 3840}, {1, 2815}}),  // Ends at the edges of tiles.
          make_ragged({{1, 5886}, {1, 5887}, {1, 5888}, {1, 5886}}),
          make_ragged({{9000, 10}}),
          make_ragged({{40, 2000}}, 5000, 7),
          make_ragged({{3000, 2}, {1, 60000}, {20000, 0}, {1, 17}, {3000, 1}, {9000, 0}}, 1, 20000)};
}

template <class Executor>
void check_sums(const Executor& executor, const ragged& groups) {
  const array<> x(uniform_numbers(groups.size, -1, 2, 2));
  const numbers items = x.read();
  reference_sums want(groups.count());
  groups.for_each_element([&](index_t k, index_t i) { want.add(k, items[i]); });
  const auto narrow = array<>::poisoned(groups.count());
  const auto wide = array<>::poisoned(groups.count());
  sum_into(executor, segments(narrow, array<std::int32_t>(groups.offsets)), identity{}, x);
  sum_into(executor, segments(wide, array<std::uint64_t>(groups.offsets)), identity{}, x);
  want.check(narrow.read(), 1e-6);
  CHECK(wide.read() == narrow.read());
}

TEMPLATE_LIST_TEST_CASE("segments are summed whatever their lengths", "[fits]", executors) {
  for (const ragged& groups : ragged_cases()) {
    CAPTURE(groups.size, groups.count());
    check_sums(make_executor<TestType>(), groups);
  }
}

TEST_CASE("segments take many tiles in each block", "[fits][large]") {
  check_sums(make_executor(),
             make_ragged({{500000, 10}, {1, 9000000}, {3000000, 0}, {3000, 2000}}, 10000, 10000));
}

TEST_CASE("segments are repeated as an operand, and reduced as an output and as a gradient", "[fits]") {
  const auto executor = make_executor();
  for (const ragged& groups : ragged_cases()) {
    CAPTURE(groups.size, groups.count());
    const index_t count = groups.count();
    const array<std::int64_t> offsets(groups.offsets);
    const array<> effects(uniform_numbers(count, -1, 1, 3));
    const array<> upstream(uniform_numbers(count, 1, 2, 4));
    const array<> y(uniform_numbers(groups.size, 0, 3, 5));
    const numbers a = effects.read();
    const numbers scale = upstream.read();
    const numbers counts = y.read();

    reference_sums total(1);
    reference_sums slopes(count);
    reference_sums curvatures(count);
    reference_sums means(count);
    reference_sums by_effects(count);
    reference_sums by_counts(groups.size);
    groups.for_each_element([&](index_t k, index_t i) {
      const double length = groups.offsets[k + 1] - groups.offsets[k];
      const double rate = std::exp(a[k]);
      total.add(0, rate - counts[i] * a[k], 5);
      slopes.add(k, rate - counts[i], 5);
      curvatures.add(k, rate);
      means.add(k, (rate - counts[i] * a[k]) / length, 5 / length);
      by_effects.add(k, scale[k] * (rate - counts[i]) / length, 5 / length);
      by_counts.add(i, -scale[k] * a[k] / length);
    });
    for (index_t k = 0; k < count; ++k) means.add(k, groups.offsets[k + 1] == groups.offsets[k] ? nan : 0, 0);

    const auto gradient = array<>::poisoned(count);
    const auto hessian = array<>::poisoned(count);
    total.check(
        {sum(executor, poisson_nll{}, with_hessian(segments(effects, offsets), gradient, hessian), y)}, 1e-6);
    slopes.check(gradient.read(), 1e-6);
    curvatures.check(hessian.read(), 1e-6);

    // Both gradients overwrite their operands.
    const auto found = array<>::poisoned(count);
    mean_into(executor, segments(found, offsets), poisson_nll{},
              with_grad(segments(effects, offsets), segments(effects, offsets)), with_grad(y, y),
              grad_scale(segments(upstream, offsets)));
    means.check(found.read(), 1e-6);
    by_effects.check(effects.read(), 1e-6);
    by_counts.check(y.read(), 1e-6);
  }
}

struct counting {
  struct state {
    int positive;
    int all;
  };
  LOSSFOLD_HD static state identity() { return {}; }
  LOSSFOLD_HD static state lift(double x) { return {x > 0 ? 1 : 0, 1}; }
  LOSSFOLD_HD static state combine(state a, state b) { return {a.positive + b.positive, a.all + b.all}; }
  LOSSFOLD_HD static int finish(state total) { return 10 * total.all + total.positive; }
};

TEST_CASE("segments take any reducer, adaptors and strides", "[fits]") {
  const auto executor = make_executor();
  const array<std::uint32_t> offsets{1, 3, 3, 6};
  const array<> stored{9, 0, 1, 0, 3, 0, -2, 0, nan, 0, -1, 0, 9};
  const auto x = view(stored.data(), {7}, {2});
  const auto found = array<>::poisoned(3);
  const auto dx = array<>::poisoned(7);
  reduce_into(executor, segments(found, offsets), reducer::max{}, ignore_nan(identity{}), with_grad(x, dx));
  CHECK(found.read() == numbers{3, -inf, -1});
  CHECK(dx.read() == numbers{0, 0, 1, 0, 0, 1, 0});

  const auto counts = array<int>::poisoned(5);
  reduce_into(executor, segments(view(counts.data() + 4, {3}, {-2}), offsets), counting{},
              compute<double>(identity{}), x);
  CHECK(counts.read() == numbers{30, array<>::poison, 0, array<>::poison, 22});

  transform_into(executor, dx, identity{}, segments(array<bf16>{5, 6, 7}, offsets));
  CHECK(dx.read() == numbers{0, 5, 5, 7, 7, 7, 0});
}

TEST_CASE("offsets that decrease or leave the elements throw on the host, and give NaN on a GPU", "[fits]") {
  const auto executor = make_executor();
  const ragged groups = make_ragged({{5000, 10}});
  const array<> y(numbers(groups.size, 1));
  const array<> effects(numbers(5000, 0));
  const auto past = static_cast<double>(groups.size + 1);
  for (const auto& [where, offset] : {std::pair{0, -1.0},
                                      {1, 0x1p62},
                                      {2500, 0},
                                      {2500, -0x1p62},
                                      {4000, groups.offsets[3999] - 1},
                                      {5000, past}}) {
    CAPTURE(where, offset);
    numbers spoiled = groups.offsets;
    spoiled[where] = offset;
    const array<std::int64_t> offsets(spoiled);
    const auto total = array<>::poisoned(1);
    const auto gradient = array<>::poisoned(5000);
    const auto hessian = array<>::poisoned(5000);
    const auto call = [&] {
      sum_into(executor, total, poisson_nll{}, with_hessian(segments(effects, offsets), gradient, hessian),
               y);
    };
    if (default_executor::on_device) {
      call();
    } else {
      CHECK_REJECTED("offset ", call());
    }
    const double left = default_executor::on_device ? nan : array<>::poison;
    check_close(total.read(), {left});
    check_close(gradient.read(), numbers(5000, left));
  }
}

TEST_CASE("bad arrays beside segments are refused", "[fits]") {
  const auto executor = make_executor();
  const array<int> offsets{0, 2, 4};
  const array<> x{1, 2, 3, 4};
  const auto found = array<>::poisoned(3);
  const auto totals = segments(found.slice(0, 2), offsets);
  CHECK_REJECTED("the number of segments is 2", sum_into(executor, segments(found, offsets), identity{}, x));
  CHECK_REJECTED("must be one more than",
                 sum_into(executor, segments(found, offsets.slice(0, 0)), identity{}, x));
  CHECK_REJECTED(
      "must be contiguous",
      sum_into(executor, segments(found.slice(0, 1), view(offsets.data(), {2}, {2})), identity{}, x));
  CHECK_REJECTED("segments needs one axis", sum_into(executor, totals, identity{}, x.as({2, 2})));
  CHECK_REJECTED("overlaps operand 1",
                 sum_into(executor, segments(x.slice(0, 2), offsets), identity{}, x.slice(0, 2)));
  CHECK_REJECTED("transform_into needs", transform_into(executor, totals, identity{}, x));
  const array<bf16> effects{1, 2};
  CHECK_REJECTED("to know their number", sum(executor, identity{}, segments(effects, offsets)));
  const auto hessian = array<>::poisoned(2);
  CHECK_REJECTED("the same array of offsets",
                 sum(executor, poisson_nll{},
                     with_hessian(segments(x.slice(0, 2), array<int>{0, 2, 4}), totals, hessian), x));
  CHECK(found.read() == numbers(3, array<>::poison));
}

}  // namespace
}  // namespace lossfold::test
