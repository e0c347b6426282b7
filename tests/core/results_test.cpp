// Elementwise functors with several results.
#include "support/executors.hpp"

namespace lossfold::test {
namespace {

struct scored_error {
  template <class T>
  LOSSFOLD_HD auto operator()(T x, T y) const {
    return lf::values{(x - y) * (x - y), lf::round(x) == y, lf::abs(x - y)};
  }
};

template <class T, int N>
numbers listed(const values<T, N>& results) {
  return {results.items, results.items + N};
}

template <class Executor, class X>
float mean_with_metrics(const Executor& executor, const X& x, const X& y, const X& dx) {
  const auto [loss, accuracy, error] = lf::mean(executor, scored_error{}, lf::with_grad(x, dx), y).items;
  CHECK(accuracy == 0.5);
  CHECK(error == 0.875);
  return loss;
}

TEMPLATE_LIST_TEST_CASE("each result is reduced, and derivatives are those of the first", "", executors) {
  constexpr int size = 1 << 15;
  numbers xs(size);
  numbers want(size);
  for (int i = 0; i < size; ++i) {
    xs[i] = i % 2 == 0 ? 1.25 : -0.5;
    want[i] = 2 * (xs[i] - 1) / size;
  }
  const auto dx = array<>::poisoned(size);
  CHECK(mean_with_metrics(make_executor<TestType>(), array<>(xs), array<>(numbers(size, 1)), dx) == 1.15625);
  CHECK(dx.read() == want);
}

TEST_CASE("several results are weighted, dropped, and reduced over an axis") {
  const auto executor = make_executor();
  const array<> x{1, 3, nan, 0.25, 2, 4};
  const array<> w{1, 3, 0, 1, 1, 2};
  const auto dx = array<>::poisoned(6);
  const auto dw = array<>::poisoned(6);
  const auto means = array<>::poisoned(6);
  mean_into(executor, view(reinterpret_cast<values<float, 3>*>(means.data()), {2, 1}),
            weighted(scored_error{}), with_grad(x.as({2, 3}), dx.as({2, 3})), 1,
            with_grad(w.as({2, 3}), dw.as({2, 3})), grad_scale(2));
  CHECK(means.read() == numbers{3, 0.25, 1.5, 4.890625, 0, 1.9375});
  CHECK(dx.read() == numbers{0, 6, 0, -0.75, 1, 6});
  CHECK(dw.read() == numbers{-1.5, 0.5, 0, -2.1640625, -1.9453125, 2.0546875});
}

TEST_CASE("a transform stores several results side by side") {
  const auto each = array<bf16>::poisoned(6);
  transform_into(make_executor(), view(reinterpret_cast<values<bf16, 3>*>(each.data()), 2),
                 ignore_nan(scored_error{}), array<>{1.25, 3}, array<>{1, nan});
  CHECK(each.read() == numbers{0.0625, 1, 0.25, 0, 0, 0});
}

struct doubled_product {
  LOSSFOLD_HD double identity() const { return 1; }
  LOSSFOLD_HD double combine(double a, double b) const { return a * b; }
  LOSSFOLD_HD double finish(double all) const { return 2 * all; }
};

TEST_CASE("a reducer of numbers reduces each result") {
  const auto executor = make_executor();
  const array<> x{1.25, 9, -2, 3};
  const array<> keep{1, 0, 1, 1};
  const auto dx = array<>::poisoned(4);
  const auto f = masked(scored_error{});
  CHECK(listed(reduce(executor, reducer::max{}, f, with_grad(x, dx), 1, keep)) == numbers{9, 1, 3});
  CHECK(dx.read() == numbers{0, 0, -6, 0});
  CHECK(listed(reduce(executor, doubled_product{}, f, x, 1, keep)) == numbers{4.5, 0, 3});
  check_close(reduce(executor, reducer::logsumexp{}, f, x, 1, keep)[1], std::log(std::exp(1.0) + 2));
  const auto partials = reduce(executor, reducer::partial{}, f, x, 1, keep);
  CHECK(numbers{partials[2].sum, partials[2].weight} == numbers{5.25, 3});
}

struct straight_through_with_rest {
  LOSSFOLD_HD auto operator()(float x) const { return values{lf::floor(x), x > lf::floor(x)}; }
  LOSSFOLD_HD values<float, 1> gradient(float /*x*/) const { return {3}; }
};

TEST_CASE("a gradient member is that of the first result") {
  const array<> x{1.5, -0.5, 2};
  CHECK(listed(sum(make_executor(), straight_through_with_rest{}, with_grad(x, x))) == numbers{2, 2});
  CHECK(x.read() == numbers{3, 3, 3});
}

struct steps {
  template <class T>
  LOSSFOLD_HD auto operator()(T x) const {
    return values{lf::floor(x), lf::ceil(x), lf::trunc(x), lf::round(x), lf::rint(x), lf::sign(x)};
  }
};

TEMPLATE_TEST_CASE("the step functions are those of <cmath>, with derivatives of zero", "", float, double) {
  const double almost_half = std::nextafter(TestType(0.5), TestType(0));
  const double last_tie = 1 / std::numeric_limits<TestType>::epsilon() - 0.5;
  numbers xs{0, 0.25, almost_half, 0.5, 0.75, 1, 1.5, 2.5, last_tie, 2 * last_tie, 0x1p100, inf, nan};
  for (const double x : numbers(xs)) xs.push_back(-x);
  const auto size = static_cast<index_t>(xs.size());
  const auto found = array<TestType>::poisoned(6 * size);
  const auto dx = array<TestType>::poisoned(size);
  transform_into(make_executor(), view(reinterpret_cast<values<TestType, 6>*>(found.data()), size), steps{},
                 with_grad(array<TestType>(xs), dx));
  numbers want;
  for (const double x : xs) {
    const double sign = x == 0 || std::isnan(x) ? x : std::copysign(1, x);
    want.insert(want.end(), {std::floor(x), std::ceil(x), std::trunc(x), std::round(x), std::rint(x), sign});
  }
  const numbers got = found.read();
  check_close(got, want, 0);
  for (std::size_t i = 0; i < got.size(); ++i)
    CHECK((std::isnan(want[i]) || std::signbit(got[i]) == std::signbit(want[i])));
  CHECK(dx.read() == numbers(xs.size(), 0));
}

}  // namespace
}  // namespace lossfold::test
