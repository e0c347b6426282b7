// Weights, masks and ignored targets.
#include <cstdint>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

TEMPLATE_LIST_TEST_CASE("a dropped NaN reaches neither the mean nor its gradient", "", executors) {
  const auto executor = make_executor<TestType>();
  // Repeated, to take the packet path and several blocks as well.
  for (const int copies : {1, 7001}) {
    const auto repeated = [&](const numbers& items, double divisor = 1) {
      numbers all;
      for (int i = 0; i < 3 * copies; ++i) all.push_back(items[i % 3] / divisor);
      return all;
    };
    const array<> x(repeated({0, nan, 1}));
    const array<> y(repeated({2, nan, 0}));
    const auto check_mean = [&](const auto& loss, const auto&... rest) {
      const auto dx = array<>::poisoned(index_t{3} * copies);
      check_close(mean(executor, loss, with_grad(x, dx), rest...), 1.859140914);
      check_close(dx.read(), repeated({-0.5, 0, 1.359140914}, copies));
    };
    check_mean(masked(poisson_nll{}), y, array<std::uint8_t>(repeated({1, 0, 1})));
    check_mean(ignore_nan(poisson_nll{}), y);
    if constexpr (std::is_same_v<TestType, default_executor>) {
      check_mean(weighted(poisson_nll{}), y, array<>(repeated({2, 0, 2})));
      check_mean(ignore_target(poisson_nll{}, -100), array<std::int64_t>(repeated({2, -100, 0})));
    }
  }
}

TEST_CASE("a weighted mean divides by the weights, and can be differentiated with respect to them") {
  const auto executor = make_executor();
  const array<> x{0, 1, 0};
  const array<> y{1, 2, 5};
  const array<> w{1, 3, 0};
  const double average = 0.788711371;
  check_close(mean(executor, weighted(poisson_nll{}), x, y, w), average);

  const auto dw = array<>::poisoned(3);
  mean(executor, weighted(poisson_nll{}), x, y, with_grad(w, dw));
  check_close(dw.read(), {(1 - average) / 4, (std::exp(1.0) - 2 - average) / 4, (1 - average) / 4}, 1e-5);
}

TEST_CASE("a weighted mean does not depend on the size of its weights") {
  const auto executor = make_executor();
  const array<> x{0, 1, 0};
  const array<> y{1, 2, 5};
  for (const double unit : {1.0, 0x1p-133, 0x1p-148, 0x1p126}) {
    INFO("weights of " << unit);
    const auto dx = array<>::poisoned(3);
    check_close(mean(executor, weighted(poisson_nll{}), with_grad(x, dx), y, array<>{unit, 3 * unit, 0}),
                0.788711371);
    check_close(dx.read(), {0, 0.75 * (std::exp(1.0) - 2), 0}, 1e-6);
  }
}

TEST_CASE("an element of weight zero that is not finite has no derivative by its weight") {
  const auto executor = make_executor();
  const auto dw = array<>::poisoned(3);
  CHECK(mean(executor, weighted(poisson_nll{}), array<>{0, nan, 200}, array<>{1, 1, 1},
             with_grad(array<>{2, 0, 0}, dw)) == 1);
  CHECK(dw.read() == numbers{0, 0, 0});
}

struct scaled_if_odd {
  template <class T>
  LOSSFOLD_HD T operator()(T x, std::int64_t id) const {
    return id % 2 == 1 ? 3 * x : x;
  }
};

struct odd_by_hand {
  LOSSFOLD_HD float operator()(float x, int id) const { return id % 2 == 1 ? 3 * x : x; }
  LOSSFOLD_HD values<float, 2> gradient(float /*x*/, int id) const { return {id % 2 == 1 ? 3.0F : 1.0F, 0}; }
};

TEST_CASE("integers reach a functor that takes them, and ignore_target, unrounded") {
  const auto executor = make_executor();
  const array<> x{1, 1};
  const array<int> ids{16777217, 16777216};
  const auto dx = array<>::poisoned(2);
  CHECK(sum(executor, scaled_if_odd{}, x, 16777217) == 6);
  CHECK(sum(executor, scaled_if_odd{}, x, (std::uint64_t{1} << 60U) + 1) == 6);
  CHECK(sum(executor, odd_by_hand{}, with_grad(x, dx), ids) == 4);
  CHECK(dx.read() == numbers{3, 1});
  CHECK(reduce(executor, reducer::max{}, scaled_if_odd{}, with_grad(x, dx), ids) == 3);
  CHECK(dx.read() == numbers{3, 0});

  const auto kept = [&](const auto& targets, auto ignored) {
    const example::buffer<partial> total(executor, 1);
    reduce_into(executor, total, reducer::partial{}, ignore_target(identity{}, ignored), targets);
    return total.to_host()[0].weight;
  };
  CHECK(kept(ids, 16777217) == 1);
  CHECK(kept(ids, 16777216.0) == 1);
  CHECK(kept(ids, 16777216.5) == 2);
  CHECK(kept(ids, (std::int64_t{1} << 32) + 16777216) == 2);
  const example::buffer<std::uint64_t> wide(executor, {~0ULL, ~0ULL - 1, 0});
  CHECK(kept(wide, ~0ULL) == 2);
  CHECK(kept(wide, -1) == 3);
}

TEST_CASE("compute chooses the arithmetic and the result's type") {
  const auto executor = make_executor();
  const array<> y{1, 1};
  const double near_one = 1 + 0x1p-40;
  const auto slope = array<double>::poisoned(1);
  const auto wide = mean(executor, masked(compute<double>(mse{})), with_grad(near_one, slope), y, 1);
  static_assert(std::is_same_v<decltype(wide), const double>);
  CHECK(wide == 0x1p-80);
  CHECK(slope.read()[0] == 0x1p-39);

  const auto narrow = sum(executor, compute<float>(mse{}), array<double>{near_one, 3}, y);
  static_assert(std::is_same_v<decltype(narrow), const float>);
  CHECK(narrow == 4);
  if constexpr (!default_executor::on_device) {
    check_close(sum(executor, compute<double>(poisson_options{}), y, y), 2 * (std::exp(1.0) - 1), 1e-15);
  }
}

TEST_CASE("a mean with nothing kept is NaN, and its derivatives are zero") {
  const auto executor = make_executor();
  const auto dx = array<>::poisoned(2);
  const auto d2x = array<>::poisoned(2);
  CHECK(std::isnan(mean(executor, ignore_nan(poisson_nll{}), with_hessian(array<>{1, 2}, dx, d2x),
                        array<>{nan, nan}, grad_scale(inf))));
  CHECK(dx.read() == numbers{0, 0});
  CHECK(d2x.read() == numbers{0, 0});
}

TEST_CASE("adaptors compose in any order") {
  const auto executor = make_executor();
  const array<> x{1, 2, 3, 4, 5};
  const array<> y{0, nan, 0, -1, 0};
  const array<> w{2, nan, nan, inf, 3};
  const bool flags[] = {true, true, false, true, true};
  const example::buffer<char> bytes(executor, std::vector<char>(flags, flags + 5));
  const auto mask = view(reinterpret_cast<const bool*>(bytes.data()), 5);
  const double want = (2 * 1 + 3 * 25) / 5.0;
  check_close(mean(executor, ignore_target(ignore_nan(masked(weighted(mse{}))), -1), x, y, w, mask), want);
  check_close(mean(executor, weighted(masked(ignore_nan(ignore_target(mse{}, -1)))), x, y, mask, w), want);
}

TEST_CASE("other reducers do not see dropped elements, and a transform writes zero for them") {
  const auto executor = make_executor();
  const array<> x{-3, nan, -2};
  CHECK(reduce(executor, reducer::max{}, ignore_nan(identity{}), x) == -2);
  const auto out = array<>::poisoned(3);
  transform_into(executor, out, ignore_nan(identity{}), x);
  CHECK(out.read() == numbers{-3, 0, -2});
}

}  // namespace
}  // namespace lossfold::test
