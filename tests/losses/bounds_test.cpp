// Rounding takes no deviance, and no likelihood of a whole count, below zero.

#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>
#include <vector>

#include <lossfold/losses.hpp>

#include "support/pointwise.hpp"

namespace lf = lossfold;

namespace {

template <class F, class V, int K>
void check_not_negative(const F& loss, const std::vector<lf::values<V, K>>& points) {
  const std::vector<V> found = lf::test::values_at(loss, points);
  CHECK(std::count_if(found.begin(), found.end(), [](V value) { return !(value >= 0); }) == 0);
}

//! Predictions whose means are within a few roundings of their targets.
template <lf::link Link, class V>
std::vector<lf::values<V, 2>> points_near_minimum() {
  std::vector<lf::values<V, 2>> points;
  for (int step = -40; step < 40; ++step) {
    const double target = std::exp(step * 0.1);
    const double best = Link == lf::link::log        ? std::log(target)
                        : Link == lf::link::softplus ? std::log(std::expm1(target))
                                                     : target;
    for (int roundings = -8; roundings <= 8; ++roundings) {
      const double x = best * (1 + roundings * static_cast<double>(std::numeric_limits<V>::epsilon()));
      points.push_back({{static_cast<V>(x), static_cast<V>(target)}});
    }
  }
  return points;
}

template <lf::link Link, class V>
void check_deviances() {
  const auto points = points_near_minimum<Link, V>();
  check_not_negative(lf::poisson_nll<Link, lf::constant::deviance>{0}, points);
  check_not_negative(lf::gamma_deviance<Link>{}, points);
  for (const double power : {1.0, 1.3, 2.0, 3.5})
    check_not_negative(lf::tweedie_deviance<Link>{power}, points);
}

TEMPLATE_TEST_CASE("a deviance near its minimum is at least 0", "", float, double) {
  lf::test::require_processor();
  check_deviances<lf::link::log, TestType>();
  check_deviances<lf::link::identity, TestType>();
  check_deviances<lf::link::softplus, TestType>();
}

TEMPLATE_TEST_CASE("the loss of a zero that is nearly certain is at least 0", "", float, double) {
  lf::test::require_processor();
  std::vector<lf::values<TestType, 3>> plain;
  std::vector<lf::values<TestType, 4>> inflated;
  for (int i = -60; i < 20; ++i) {
    for (int j = -30; j < 60; ++j) {
      const auto log_mean = static_cast<TestType>(i * 1.7);
      const auto other = static_cast<TestType>(j * 1.3);
      plain.push_back({{log_mean, other, 0}});
      inflated.push_back({{log_mean, static_cast<TestType>(j % 7 * 3), other, 0}});
    }
  }
  check_not_negative(lf::negative_binomial_nll{}, plain);
  check_not_negative(lf::zero_inflated_poisson_nll{}, plain);
  check_not_negative(lf::zero_inflated_negative_binomial_nll{}, inflated);
}

}  // namespace
