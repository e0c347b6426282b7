// The deviances, and the regression and classification losses.

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <stdexcept>
#include <string>

#include <lossfold/losses/classification.hpp>
#include <lossfold/losses/deviance.hpp>
#include <lossfold/losses/regression.hpp>

#include "support/reference_table.hpp"
#include "support/sweep.hpp"

namespace lf = lossfold;
using namespace lossfold::test;

namespace {

void check_tables(table_checker tables) {
  tables.check<2>("gamma log", lf::gamma_deviance{});
  tables.check<2>("gamma identity", lf::gamma_deviance<lf::link::identity>{});
  tables.check<2>("gamma softplus", lf::gamma_deviance<lf::link::softplus>{});
  for (const std::string power : {"1", "1.001", "1.5", "1.999", "2", "3"}) {
    tables.check<2>("tweedie log " + power, lf::tweedie_deviance{std::stod(power)});
  }
  tables.check<2>("tweedie log 1.1", lf::tweedie_deviance{1.1});
  for (const std::string power : {"1", "1.1", "1.5", "3"}) {
    tables.check<2>("tweedie identity " + power, lf::tweedie_deviance<lf::link::identity>{std::stod(power)});
    tables.check<2>("tweedie softplus " + power, lf::tweedie_deviance<lf::link::softplus>{std::stod(power)});
  }
  tables.check<2>("mse", lf::mse{});
  tables.check<2>("l1", lf::l1{});
  tables.check<2>("smooth_l1 0.3", lf::smooth_l1{0.3});
  tables.check<2>("huber 2.5", lf::huber{2.5});
  for (const int exponent : {-140, 100}) {
    tables.check<2>("smooth_l1 2^" + std::to_string(exponent), lf::smooth_l1{std::exp2(exponent)});
    tables.check<2>("huber 2^" + std::to_string(exponent), lf::huber{std::exp2(exponent)});
  }
  for (const std::string q : {"0", "0.9", "1"}) tables.check<2>("quantile " + q, lf::quantile{std::stod(q)});
  tables.check<2>("log_cosh", lf::log_cosh{});
  tables.check<3>("gaussian", lf::gaussian_nll{});
  tables.check<3>("gaussian full", lf::gaussian_nll{1e-6, true});
  tables.check<3>("gaussian eps 0", lf::gaussian_nll{0});
  tables.check<2>("bce", lf::bce{});
  tables.check<2>("bce_with_logits", lf::bce_with_logits{});
  tables.check<2>("bce_with_logits 3", lf::bce_with_logits{3});
  tables.check<2>("bce_with_logits 0", lf::bce_with_logits{0});
  tables.check<2>("kl_divergence", lf::kl_divergence{});
  tables.check<2>("kl_divergence log", lf::kl_divergence<lf::link::log>{});
  tables.check<2>("soft_margin", lf::soft_margin{});
}

template <class Loss>
void check_refuses(const std::string& parameter, double value, const std::string& printed) {
  using namespace Catch::Matchers;
  CHECK_THROWS_MATCHES(Loss{value}, std::invalid_argument,
                       MessageMatches(ContainsSubstring(parameter) && EndsWith(printed)));
  CHECK_THROWS_AS(Loss{not_a_number}, std::invalid_argument);
  CHECK_THROWS_AS(Loss{infinite}, std::invalid_argument);
}

}  // namespace

TEST_CASE("The closed-form losses and their derivatives match the reference table", "[losses]") {
  require_processor();
  check_tables({});
}

TEMPLATE_TEST_CASE("Losses on logits neither overflow nor lose a tiny result", "[losses]", float, double) {
  require_processor();
  CHECK(at<TestType>(lf::soft_margin{}, -96, 1).value == 96);
  CHECK(at<TestType>(lf::soft_margin{}, -96, 1).first[0] == -1);
  CHECK_THAT(at<TestType>(lf::bce_with_logits{}, -20, 0).value, near(2.0611536e-9));
  CHECK_THAT(at<TestType>(lf::bce_with_logits{}, 20, 1).value, near(2.0611536e-9));
  CHECK_THAT(at<TestType>(lf::bce_with_logits{}, 20, 1).first[0], near(-2.0611536e-9));
  CHECK_THAT(at<TestType>(lf::log_cosh{}, 1e-10, 0).value, near(5e-21));
  CHECK_THAT(at<TestType>(lf::log_cosh{}, 0, 1e30).value, near(1e30));
}

TEMPLATE_TEST_CASE("bce is finite at probabilities of zero and one", "[losses]", float, double) {
  require_processor();
  CHECK(at<TestType>(lf::bce{}, 0, 0).value == 0);
  CHECK(at<TestType>(lf::bce{}, 0, 0).first[0] == 0);
  CHECK(at<TestType>(lf::bce{}, 1, 1).value == 0);
  CHECK(at<TestType>(lf::bce{}, 0, 1).value == 100);
  CHECK(at<TestType>(lf::bce{}, 1, 0).value == 100);
  CHECK_THAT(at<TestType>(lf::bce{}, 0, 1).first[0], near(-1e12));
  CHECK(std::isnan(at<TestType>(lf::bce{}, 1.5, 1).value));
}

TEMPLATE_TEST_CASE("gaussian_nll raises a small variance to eps, and keeps its derivative", "[losses]", float,
                   double) {
  require_processor();
  const auto result = at<TestType>(lf::gaussian_nll{0.25}, 1, 0.125, 0);
  CHECK_THAT(result.value, near(2 - std::log(2)));
  CHECK_THAT(result.first[1], near(-6));
  CHECK_THAT(at<TestType>(lf::gaussian_nll{}, 0, 0, 0).value, near(std::log(1e-6) / 2));
  CHECK(std::isnan(at<TestType>(lf::gaussian_nll{}, 0, -1, 0).value));
}

TEMPLATE_TEST_CASE("Zero targets of the divergences", "[losses]", float, double) {
  require_processor();
  const auto kl = at<TestType>(lf::kl_divergence{}, -2, 0);
  CHECK(kl.value == 0);
  CHECK(kl.first[0] == 0);
  CHECK(kl.first[1] == 2);

  const auto tweedie = at<TestType>(lf::tweedie_deviance{1.5}, std::log(4), 0);
  CHECK_THAT(tweedie.value, near(8));
  CHECK_THAT(tweedie.first[0], near(4));
  CHECK_THAT(tweedie.second[0], near(2));
  CHECK_THAT(at<TestType>(lf::tweedie_deviance{1}, std::log(4), 0).value, near(8));
  CHECK(at<TestType>(lf::tweedie_deviance{1.5}, -infinite, 0).value == 0);
  CHECK(at<TestType>(lf::tweedie_deviance{2}, 0, 0).value == infinite);
  CHECK(at<TestType>(lf::tweedie_deviance{3}, 0, 0).value == infinite);
  CHECK(at<TestType>(lf::gamma_deviance{}, 0, 0).value == infinite);
  CHECK(std::isnan(at<TestType>(lf::tweedie_deviance{1.5}, 0, -1).value));
}

TEMPLATE_TEST_CASE("Regression losses where the prediction equals the target", "[losses]", float, double) {
  require_processor();
  CHECK(at<TestType>(lf::l1{}, 2, 2).first[0] == 0);
  CHECK(at<TestType>(lf::smooth_l1{0}, 2, 2).value == 0);
  CHECK(at<TestType>(lf::smooth_l1{0}, 2, 2).first[0] == 0);
  CHECK(at<TestType>(lf::smooth_l1{0.25}, 2, 2).second[0] == 4);
  CHECK(at<TestType>(lf::huber{}, 2, 2).second[0] == 1);
  CHECK(at<TestType>(lf::mse{}, 2, 2).second[0] == 2);
  CHECK(at<TestType>(lf::log_cosh{}, 2, 2).second[0] == 1);
  CHECK(at<TestType>(lf::quantile{0.75}, 2, 2).first[0] == -0.25);
}

TEMPLATE_TEST_CASE("smooth_l1 and huber turn linear at one by default", "[losses]", float, double) {
  require_processor();
  const auto check = [](auto f) {
    CHECK(at<TestType>(f, 0.5, 0).value == 0.125);
    CHECK(at<TestType>(f, 0, 3).value == 2.5);
    CHECK(at<TestType>(f, 1, 0).first[0] == 1);
    CHECK(at<TestType>(f, 1, 0).second[0] == 0);
    CHECK(at<TestType>(f, infinite, 0).value == infinite);
    CHECK(at<TestType>(f, infinite, 0).first[0] == 1);
  };
  check(lf::smooth_l1{});
  check(lf::huber{});
}

TEST_CASE("The closed-form losses refuse parameters outside their domains", "[losses]") {
  check_refuses<lf::tweedie_deviance<>>("power", 0.5, "0.5");
  check_refuses<lf::smooth_l1>("beta", -1, "-1");
  check_refuses<lf::huber>("delta", 0, " 0");
  check_refuses<lf::quantile>("q", 1.5, "1.5");
  check_refuses<lf::quantile>("q", -0.5, "-0.5");
  check_refuses<lf::gaussian_nll>("eps", -2, "-2");
  check_refuses<lf::bce_with_logits>("pos_weight", -3, "-3");
}

TEST_CASE("Errors of the closed-form losses", "[.report]") {
  require_processor();
  check_tables({true});
}
