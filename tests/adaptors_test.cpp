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
