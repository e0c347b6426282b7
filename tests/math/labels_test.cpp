#include <cstdint>

#include "rows/support.hpp"

namespace lossfold::test {
namespace {

constexpr double beyond_int = 0x1p32 + 1;

template <class Label>
struct times_label {
  template <class T>
  LOSSFOLD_HD T operator()(T x, Label label) const {
    return x * label;
  }
};

struct label_only_in_gradient {
  LOSSFOLD_HD float operator()(float x, std::int64_t /*label*/) const { return x; }
  LOSSFOLD_HD values<float, 2> gradient(float /*x*/, short label) const {
    return {static_cast<float>(label), 0};
  }
};

struct picks_label {
  static constexpr int reductions = 1;

  template <class Row>
  LOSSFOLD_HD auto operator()(Row z, int label) const {
    return z[label];
  }
};

TEST_CASE("a label that does not fit its parameter gives NaN") {
  const auto executor = make_executor();
  const array<> x{1, 2, 3};
  const array<std::int64_t> classes{2, beyond_int, -1};
  auto got = array<>::poisoned(3);
  auto dx = array<>::poisoned(3);

  lf::transform_into(executor, got, times_label<int>{}, with_grad(x, dx), classes);
  check_close(got.read(), {2, nan, -3});
  check_close(dx.read(), {2, nan, -1});

  lf::transform_into(executor, got, times_label<std::uint64_t>{}, x, classes);
  check_close(got.read(), {2, 2 * beyond_int, nan});

  lf::transform_into(executor, got, ignore_target(times_label<const std::uint8_t&>{}, -1), x, classes);
  check_close(got.read(), {2, nan, 0});

  lf::transform_into(executor, got, label_only_in_gradient{}, with_grad(x, dx), classes);
  check_close(dx.read(), {2, nan, -1});
}

TEST_CASE("a row whose label does not fit its parameter is NaN") {
  const auto executor = make_executor<short_rows_executor>();
  const array<> z{1, 2, 3, 4};
  const array<std::int64_t> classes{1, beyond_int};
  auto got = array<>::poisoned(2);
  auto dz = array<>::poisoned(4);
  lf::transform_into(executor, per_row(got), rows(picks_label{}),
                     with_grad(view(z.data(), {2, 2}), view(dz.data(), {2, 2})), per_row(classes));
  check_close(got.read(), {2, nan});
  const numbers slopes = dz.read();
  check_close({slopes[0], slopes[1], slopes[3]}, {0, 1, nan});
}

}  // namespace
}  // namespace lossfold::test
