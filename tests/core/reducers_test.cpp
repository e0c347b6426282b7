// The reducers, and derivatives through them.
#include <numeric>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

// A reducer with a state of its own: the range of the values.
struct spread {
  struct state {
    float low, high;
  };
  LOSSFOLD_HD state identity() const { return {INFINITY, -INFINITY}; }
  LOSSFOLD_HD state lift(float value) const { return {value, value}; }
  LOSSFOLD_HD state combine(state a, state b) const {
    return {lf::min(a.low, b.low), lf::max(a.high, b.high)};
  }
  LOSSFOLD_HD float finish(state all) const { return all.high - all.low; }
};

struct product {
  LOSSFOLD_HD double identity() const { return 1; }
  LOSSFOLD_HD double combine(double a, double b) const { return a * b; }
};

TEMPLATE_LIST_TEST_CASE("min, max and a user's reducers", "", executors) {
  const auto executor = make_executor<TestType>();
  for (const std::size_t size : {1, 33, 5000, 70001}) {
    const array<> x(example::random_source{}.uniform<double>(size, -5, -1));
    const numbers xs = x.read();
    const double low = *std::min_element(xs.begin(), xs.end());
    const double high = *std::max_element(xs.begin(), xs.end());
    CHECK(reduce(executor, reducer::min{}, identity{}, x) == low);
    CHECK(reduce(executor, reducer::max{}, identity{}, x) == high);
    CHECK(reduce(executor, spread{}, identity{}, x) == static_cast<float>(high - low));

    numbers factors(size, 1);
    factors.front() *= 3;
    factors[size / 2] *= 5;
    factors.back() *= 7;
    CHECK(reduce(executor, product{}, identity{}, array<>(factors)) == 105);

    factors[size / 3] = nan;
    CHECK(std::isnan(reduce(executor, reducer::min{}, identity{}, array<>(factors))));
    CHECK(std::isnan(reduce(executor, reducer::max{}, identity{}, array<>(factors))));
  }
  const array<> x{1, 2};
  CHECK(reduce(executor, reducer::min{}, identity{}, x.slice(0, 0)) == inf);
  CHECK(reduce(executor, reducer::max{}, identity{}, x.slice(0, 0)) == -inf);

  const auto each = array<>::poisoned(2);
  reduce_into(executor, each, spread{}, identity{}, x);
  CHECK(each.read() == numbers{0, 0});
}

TEMPLATE_LIST_TEST_CASE("logsumexp is stable", "", executors) {
  const auto executor = make_executor<TestType>();
  const auto logsumexp = [&](const numbers& items) {
    return reduce(executor, reducer::logsumexp{}, identity{}, array<>(items));
  };
  check_close(logsumexp({1000, 1000}), 1000 + std::log(2.0));
  check_close(logsumexp({-1000, -inf, -1001}), -1000 + std::log1p(std::exp(-1.0)));
  check_close({logsumexp({}), logsumexp({-inf, -inf}), logsumexp({inf, 1, inf})}, {-inf, -inf, inf});
  check_close({logsumexp({nan, 1}), logsumexp({1, nan}), logsumexp({inf, nan, -inf})}, {nan, nan, nan});

  const numbers xs = array<>(example::random_source{}.normal<double>(300001, 3)).read();
  const auto add_exp = [](double total, double x) { return total + std::exp(x); };
  check_close(logsumexp(xs), std::log(std::accumulate(xs.begin(), xs.end(), 0.0, add_exp)));
}

TEST_CASE("the gradient of logsumexp is the softmax") {
  const auto executor = make_executor();
  const auto dx = array<>::poisoned(4);
  reduce(executor, reducer::logsumexp{}, ignore_nan(identity{}), with_grad(array<>{500, nan, 501, -inf}, dx));
  const double e = std::exp(1.0);
  check_close(dx.read(), {1 / (1 + e), 0, e / (1 + e), 0});
}

TEST_CASE("the gradient of an extremum goes to the winner, whose copies share it") {
  const auto executor = make_executor();
  numbers xs(20000, 2);
  xs[7] = xs[19999] = -3;
  xs[4096] = 0.5;
  const array<> x(xs);
  const auto dx = array<>::poisoned(20000);

  numbers want(20000, 0);
  want[7] = want[19999] = -3;
  CHECK(reduce(executor, reducer::max{}, square{}, with_grad(x, dx)) == 9);
  CHECK(dx.read() == want);

  want.assign(20000, 0);
  want[4096] = 1;
  CHECK(reduce(executor, reducer::min{}, square{}, with_grad(x, dx)) == 0.25F);
  CHECK(dx.read() == want);
}

struct moments {
  template <class T>
  LOSSFOLD_HD values<T, 3> operator()(T x) const {
    return {1, x, x * x};
  }
};

struct variance {
  template <class T>
  LOSSFOLD_HD T operator()(const values<T, 3>& sums) const {
    return sums[2] / sums[0] - sums[1] * sums[1] / (sums[0] * sums[0]);
  }
};

TEMPLATE_LIST_TEST_CASE("several sums share a pass and a final step", "", executors) {
  const auto executor = make_executor<TestType>();
  constexpr int size = 30000;
  numbers xs(size);
  numbers want(size);
  for (int i = 0; i < size; ++i) {
    xs[i] = i % 3 - 1 + (i % 3 == 2 ? 3 : 0);  // -1, 0, 4, whose mean is 1.
    want[i] = 2 * (xs[i] - 1) / size;
  }
  const array<> x(xs);
  const values<float, 3> sums = sum(executor, moments{}, x);
  CHECK(numbers{sums[0], sums[1], sums[2]} == numbers{size, size, 17.0 * size / 3});

  const auto dx = array<>::poisoned(size);
  check_close(reduce(executor, reducer::sum_then{variance{}}, moments{}, with_grad(x, dx)), 14.0 / 3);
  check_close(dx.read(), want);
}

TEMPLATE_LIST_TEST_CASE("partials of shards add up to the true mean", "", executors) {
  const auto executor = make_executor<TestType>();
  partial whole;
  for (const numbers& shard : {numbers{2}, numbers{0, 0, 0}, numbers{}}) {
    whole += reduce(executor, reducer::partial{}, poisson_nll{}, array<>(shard), 0);
  }
  CHECK(whole.weight == 4);
  check_close(whole.mean(), 2.597264025);
  CHECK(std::isnan(partial{}.mean()));

  const example::buffer<partial> stored(executor, 1);
  const auto dx = array<>::poisoned(2);
  reduce_into(executor, stored, reducer::partial{}, weighted(square{}), with_grad(array<>{1, 2}, dx),
              array<>{0.5, 3});
  CHECK(numbers{stored.to_host()[0].sum, stored.to_host()[0].weight} == numbers{12.5, 3.5});
  CHECK(dx.read() == numbers{1, 12});
}

}  // namespace
}  // namespace lossfold::test
