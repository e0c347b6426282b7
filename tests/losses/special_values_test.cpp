// The rules for limits and for NaN, over every loss.

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <typeinfo>
#include <vector>

#include <lossfold/losses.hpp>

#include "support/sweep.hpp"

namespace lf = lossfold;
using namespace lossfold::test;

namespace {

template <class Result>
void check_limit(const Result& result, double value, double slope) {
  CHECK_THAT(result.value, Catch::Matchers::WithinRel(value, 1e-5));
  CHECK_THAT(result.dual_value, Catch::Matchers::WithinRel(value, 1e-5));
  CHECK_THAT(result.first[0], Catch::Matchers::WithinRel(slope, 1e-5));
}

//! Every combination of special and ordinary arguments that has a NaN in it.
template <class V, int K>
std::vector<lf::values<V, K>> points_with_nan() {
  const std::vector<double> choices{not_a_number, -infinite, -100, 0, 0.5, 1, 100, infinite};
  std::vector<lf::values<V, K>> points;
  for (std::size_t code = 0; code < std::size_t{1} << (3 * K); ++code) {
    lf::values<V, K> point{};
    bool has_nan = false;
    for (int k = 0; k < K; ++k) {
      point[k] = static_cast<V>(choices[(code >> (3 * k)) % 8]);
      has_nan = has_nan || std::isnan(point[k]);
    }
    if (has_nan) points.push_back(point);
  }
  return points;
}

template <class V, int K, class Loss>
void check_keeps_nan(const Loss& loss) {
  const auto points = points_with_nan<V, K>();
  const auto results = derivatives_at(loss, points);
  for (std::size_t i = 0; i < points.size(); ++i) {
    const auto& result = results[i];
    bool all_nan = std::isnan(result.value) && std::isnan(result.dual_value);
    for (int k = 0; k < K; ++k)
      all_nan = all_nan && std::isnan(result.first[k]) && std::isnan(result.second[k]);
    if (all_nan) continue;
    const std::vector<V> point(points[i].items, points[i].items + K);
    CAPTURE(typeid(Loss).name(), point, result.value, result.first, result.second);
    FAIL_CHECK("NaN was lost");
    return;
  }
}

template <class V, lf::link Link>
void check_link_keeps_nan() {
  check_keeps_nan<V, 2>(lf::poisson_nll<Link>{0});
  check_keeps_nan<V, 2>(lf::poisson_nll<Link, lf::constant::stirling>{0});
  check_keeps_nan<V, 2>(lf::poisson_nll<Link, lf::constant::exact>{0});
  check_keeps_nan<V, 2>(lf::poisson_nll<Link, lf::constant::deviance>{0});
  check_keeps_nan<V, 2>(lf::gamma_deviance<Link>{});
  for (const double power : {1.0, 1.5, 2.0, 3.0}) check_keeps_nan<V, 2>(lf::tweedie_deviance<Link>{power});
}

}  // namespace

TEMPLATE_TEST_CASE("NaN in any argument makes a loss and all its derivatives NaN", "[losses]", float,
                   double) {
  require_processor();
  check_link_keeps_nan<TestType, lf::link::log>();
  check_link_keeps_nan<TestType, lf::link::identity>();
  check_link_keeps_nan<TestType, lf::link::softplus>();
  const auto check = [](auto... loss) { (check_keeps_nan<TestType, 2>(loss), ...); };
  check(lf::mse{}, lf::l1{}, lf::smooth_l1{}, lf::smooth_l1{0}, lf::huber{}, lf::quantile{0.9},
        lf::quantile{0}, lf::log_cosh{}, lf::bce{}, lf::bce_with_logits{}, lf::bce_with_logits{0},
        lf::kl_divergence{}, lf::kl_divergence<lf::link::log>{}, lf::soft_margin{});
  check_keeps_nan<TestType, 3>(lf::gaussian_nll{});
  check_keeps_nan<TestType, 3>(lf::negative_binomial_nll{});
  check_keeps_nan<TestType, 3>(lf::zero_inflated_poisson_nll{});
  check_keeps_nan<TestType, 4>(lf::zero_inflated_negative_binomial_nll{});
}

TEMPLATE_TEST_CASE("A loss is finite although a factor of it overflows", "[losses]", float, double) {
  require_processor();
  check_limit(at<TestType>(lf::tweedie_deviance{1}, -90, 3), 540.591674, -6);
  check_limit(at<TestType>(lf::tweedie_deviance{1.1}, -100, 3), 1321528.22, -132158.795);
  check_limit(at<TestType>(lf::tweedie_deviance<lf::link::softplus>{1.5}, -90, 0), 1.14500743e-19,
              5.72503716e-20);
  check_limit(at<TestType>(lf::negative_binomial_nll{}, 1, 89, 3), 1.5100413, -0.28171817);
  check_limit(at<TestType>(lf::smooth_l1{1e-40}, 2, 2), 0, 0);
}

TEMPLATE_TEST_CASE("A loss takes its limit where zero meets infinity", "[losses]", float, double) {
  require_processor();
  using from_rate = lf::poisson_nll<lf::link::identity>;
  using rate_tweedie = lf::tweedie_deviance<lf::link::identity>;
  constexpr lf::negative_binomial_nll nb;
  constexpr lf::zero_inflated_poisson_nll zip;
  check_limit(at<TestType>(lf::kl_divergence{}, -infinite, 0), 0, 0);
  check_limit(at<TestType>(lf::kl_divergence<lf::link::log>{}, -infinite, -infinite), 0, 0);
  check_limit(at<TestType>(lf::bce_with_logits{}, -infinite, 0), 0, 0);
  check_limit(at<TestType>(lf::bce_with_logits{}, infinite, 1), 0, 0);
  check_limit(at<TestType>(lf::soft_margin{}, infinite, 0), std::log(2), 0);
  check_limit(at<TestType>(lf::poisson_nll{}, -infinite, 0), 0, 0);
  check_limit(at<TestType>(lf::poisson_nll{}, infinite, 2), infinite, infinite);
  check_limit(at<TestType>(from_rate{0}, 0, 0), 0, 1);
  check_limit(at<TestType>(zip, -infinite, 0, 0), 0, 0);
  check_limit(at<TestType>(zip, -infinite, -infinite, 0), 0, 0);
  check_limit(at<TestType>(zip, infinite, infinite, 0), 0, 0);
  check_limit(at<TestType>(zip, 85, -infinite, 0), std::exp(85), std::exp(85));
  check_limit(at<TestType>(zip, 1000, -infinite, 0), infinite, infinite);
  check_limit(at<TestType>(nb, -infinite, -infinite, 0), 0, 0);
  check_limit(at<TestType>(nb, -infinite, infinite, 0), 0, 0);
  check_limit(at<TestType>(nb, infinite, infinite, 2), infinite, infinite);
  check_limit(at<TestType>(rate_tweedie{1.5}, 0, 3), infinite, -infinite);
  check_limit(at<TestType>(rate_tweedie{1}, 0, 0), 0, 2);
}
