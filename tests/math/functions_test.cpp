#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <iostream>
#include <type_traits>

#include <lossfold/math.hpp>

#include "support/reference_table.hpp"
#include "support/sweep.hpp"

namespace lf = lossfold;
using namespace lossfold::test;

namespace {

#define FUNCTOR(name, parameters, ...)          \
  struct name {                                 \
    template <class T>                          \
    LOSSFOLD_HD T operator() parameters const { \
      return __VA_ARGS__;                       \
    }                                           \
  }

FUNCTOR(exp_of, (T x), lf::exp(x));
FUNCTOR(expm1_of, (T x), lf::expm1(x));
FUNCTOR(log_of, (T x), lf::log(x));
FUNCTOR(log1p_of, (T x), lf::log1p(x));
FUNCTOR(sqrt_of, (T x), lf::sqrt(x));
FUNCTOR(tanh_of, (T x), lf::tanh(x));
FUNCTOR(sigmoid_of, (T x), lf::sigmoid(x));
FUNCTOR(softplus_of, (T x), lf::softplus(x));
FUNCTOR(lgamma_of, (T x), lf::lgamma(x));
FUNCTOR(digamma_of, (T x), lf::digamma(x));
FUNCTOR(trigamma_of, (T x), lf::trigamma(x));
FUNCTOR(abs_of, (T x), lf::abs(x));
FUNCTOR(min_of, (T x, T y), lf::min(x, y));
FUNCTOR(max_of, (T x, T y), lf::max(x, y));
FUNCTOR(pow_of, (T x, T y), lf::pow(x, y));
FUNCTOR(xlogy_of, (T x, T y), lf::xlogy(x, y));
FUNCTOR(sin_of, (T x), lf::sin(x));
FUNCTOR(cos_of, (T x), lf::cos(x));
FUNCTOR(atan_of, (T x), lf::atan(x));
FUNCTOR(erf_of, (T x), lf::erf(x));
FUNCTOR(erfc_of, (T x), lf::erfc(x));
FUNCTOR(log_ndtr_of, (T x), lf::log_ndtr(x));
FUNCTOR(atan2_of, (T y, T x), lf::atan2(y, x));
FUNCTOR(logaddexp_of, (T x, T y), lf::logaddexp(x, y));
FUNCTOR(clamp_of, (T x, T low, T high), lf::clamp(x, low, high));
FUNCTOR(root_of_ratio, (T x, T y), lf::sqrt(3 * lf::stop_gradient(x) / (y * y)));
FUNCTOR(power_of_ratio, (T x, T y), lf::pow(lf::stop_gradient(x) / y, T(0.25)));
FUNCTOR(cube, (T x), lf::pow(x, 3));
FUNCTOR(with_literals, (T x),
        lf::max(x, 0) + lf::min(1, x) + lf::pow(x, 2) + lf::pow(2, x) + lf::xlogy(2, x));
FUNCTOR(root_or_zero, (T x), lf::select(lf::isnan(lf::sqrt(x)), 0, lf::sqrt(x)));
FUNCTOR(root_of_positive_part, (T x), lf::sqrt(lf::max(x, 0)));

void check_tables(table_checker tables) {
  tables.check<1>("exp", exp_of{}, function_accuracy);
  tables.check<1>("expm1", expm1_of{}, function_accuracy);
  tables.check<1>("log", log_of{}, function_accuracy);
  tables.check<1>("log1p", log1p_of{}, function_accuracy);
  tables.check<1>("sqrt", sqrt_of{}, function_accuracy);
  tables.check<1>("tanh", tanh_of{}, function_accuracy);
  tables.check<1>("sigmoid", sigmoid_of{}, function_accuracy);
  tables.check<1>("softplus", softplus_of{}, function_accuracy);
  tables.check<1>("lgamma", lgamma_of{}, function_accuracy);
  tables.check<1>("digamma", digamma_of{}, function_accuracy);
  tables.check<1>("trigamma", trigamma_of{}, function_accuracy);
  tables.check<1>("abs", abs_of{}, function_accuracy);
  tables.check<2>("min", min_of{}, function_accuracy);
  tables.check<2>("max", max_of{}, function_accuracy);
  tables.check<2>("pow", pow_of{}, function_accuracy);
  tables.check<2>("xlogy", xlogy_of{}, function_accuracy);
  tables.check<1>("sin", sin_of{}, function_accuracy);
  tables.check<1>("cos", cos_of{}, function_accuracy);
  tables.check<1>("atan", atan_of{}, function_accuracy);
  tables.check<1>("erf", erf_of{}, function_accuracy);
  tables.check<1>("erfc", erfc_of{}, function_accuracy);
  tables.check<1>("log_ndtr", log_ndtr_of{}, function_accuracy);
  tables.check<2>("atan2", atan2_of{}, function_accuracy);
  tables.check<2>("logaddexp", logaddexp_of{}, function_accuracy);
  tables.check<3>("clamp", clamp_of{}, function_accuracy);
}

lf::values<double, 1> draw_logit(sampler& random) {
  return {random.uniform(-1, 1) * (random.uniform(0, 1) < 0.5 ? 4 : 87)};
}

sweep_errors sweep_sigmoid(std::size_t size) {
  return sweep<1>(sigmoid_of{}, size, draw_logit,
                  [](const exact_point& x) { return 1 / (1 + std::exp(-x[0])); });
}

sweep_errors sweep_softplus(std::size_t size) {
  return sweep<1>(softplus_of{}, size, draw_logit,
                  [](const exact_point& x) { return std::log1p(std::exp(x[0])); });
}

static_assert(std::is_same_v<decltype(lf::max(1.0F, 0)), float>);
static_assert(std::is_same_v<decltype(lf::pow(1.0F, 2)), float>);
static_assert(std::is_same_v<decltype(lf::select(true, 1.0, 0.5F)), double>);
static_assert(std::is_same_v<decltype(lf::log(2)), double>);

}  // namespace

TEST_CASE("Math functions and their derivatives match the reference table", "[math]") {
  require_processor();
  check_tables({});
}

TEST_CASE("sigmoid and softplus are accurate between the table's points", "[math]") {
  require_processor();
  for (const sweep_errors& errors : {sweep_sigmoid(100'000), sweep_softplus(100'000)}) {
    INFO(errors);
    CHECK(errors.worst <= function_accuracy.in_float.relative);
  }
}

TEMPLATE_TEST_CASE("Math functions mix with literals", "[math]", float, double) {
  require_processor();
  const auto result = at<TestType>(with_literals{}, 2);
  const double ln_2 = std::log(2);
  CHECK_THAT(result.value, near(2 + 1 + 4 + 4 + 2 * ln_2));
  CHECK_THAT(result.first[0], near(1 + 0 + 4 + 4 * ln_2 + 1));
  CHECK_THAT(result.second[0], near(2 + 4 * ln_2 * ln_2 - 0.5));

  const auto negative_base = at<TestType>(cube{}, -2);
  CHECK_THAT(negative_base.value, near(-8));
  CHECK_THAT(negative_base.first[0], near(12));
  CHECK_THAT(negative_base.second[0], near(-12));
}

TEMPLATE_TEST_CASE("Math functions propagate NaN", "[math]", float, double) {
  require_processor();
  const auto check_unary = [](auto... f) {
    for (const auto& result : {at<TestType>(f, not_a_number)...}) {
      CHECK(std::isnan(result.value));
      CHECK(std::isnan(result.first[0]));
    }
  };
  check_unary(exp_of{}, expm1_of{}, log_of{}, log1p_of{}, sqrt_of{}, tanh_of{}, sigmoid_of{}, softplus_of{},
              lgamma_of{}, digamma_of{}, trigamma_of{}, abs_of{}, sin_of{}, cos_of{}, atan_of{}, erf_of{},
              erfc_of{}, log_ndtr_of{});
  const auto check_binary = [](auto... f) {
    for (const auto& result : {at<TestType>(f, not_a_number, 2)..., at<TestType>(f, 0, not_a_number)...}) {
      CHECK(std::isnan(result.value));
      CHECK(std::isnan(result.dual_value));
    }
  };
  check_binary(min_of{}, max_of{}, pow_of{}, xlogy_of{}, atan2_of{}, logaddexp_of{});
  CHECK(std::isnan(at<TestType>(atan2_of{}, infinite, not_a_number).first[0]));
  CHECK(std::isnan(at<TestType>(clamp_of{}, not_a_number, 0, 1).value));
  CHECK(std::isnan(at<TestType>(clamp_of{}, 2, not_a_number, 1).value));
  CHECK(std::isnan(at<TestType>(clamp_of{}, -1, 0, not_a_number).value));
}

TEMPLATE_TEST_CASE("Math functions reach their limits", "[math]", float, double) {
  require_processor();
  CHECK(at<TestType>(softplus_of{}, infinite).value == infinite);
  CHECK(at<TestType>(softplus_of{}, infinite).first[0] == 1);
  CHECK(at<TestType>(softplus_of{}, -infinite).value == 0);
  CHECK(at<TestType>(sigmoid_of{}, infinite).value == 1);
  CHECK(at<TestType>(sigmoid_of{}, -infinite).value == 0);
  CHECK(at<TestType>(tanh_of{}, infinite).first[0] == 0);
  CHECK(at<TestType>(exp_of{}, 1000).second[0] == infinite);
  CHECK(at<TestType>(log_of{}, 0).first[0] == infinite);
  CHECK(at<TestType>(digamma_of{}, 0).value == -infinite);
  CHECK(at<TestType>(digamma_of{}, infinite).value == infinite);
  CHECK(std::isnan(at<TestType>(digamma_of{}, -3).value));
  CHECK(at<TestType>(trigamma_of{}, -3).value == infinite);
  CHECK(at<TestType>(trigamma_of{}, infinite).value == 0);

  const auto check = [](const auto& result, double value, double slope, double curvature) {
    CHECK(result.value == value);
    CHECK(result.first[0] == slope);
    CHECK(result.second[0] == curvature);
  };
  check(at<TestType>(erf_of{}, -infinite), -1, 0, 0);
  check(at<TestType>(erfc_of{}, infinite), 0, 0, 0);
  check(at<TestType>(log_ndtr_of{}, infinite), 0, 0, 0);
  check(at<TestType>(logaddexp_of{}, -infinite, -infinite), -infinite, 0.5, 0.25);
  check(at<TestType>(logaddexp_of{}, infinite, infinite), infinite, 0.5, 0.25);
  check(at<TestType>(logaddexp_of{}, infinite, -infinite), infinite, 1, 0);
  const auto impossible = at<TestType>(log_ndtr_of{}, -infinite);
  CHECK(impossible.value == -infinite);
  CHECK(impossible.first[0] == infinite);
  CHECK_THAT(impossible.second[0], near(-1));
}

TEMPLATE_TEST_CASE("A root of zero has no derivative by what leaves it at zero", "[math]", float, double) {
  require_processor();
  for (const auto& still : {at<TestType>(root_of_ratio{}, 0, 2), at<TestType>(power_of_ratio{}, 0, 2)}) {
    CHECK(still.first[1] == 0);
    CHECK(still.second[1] == 0);
  }
  CHECK_THAT(at<TestType>(root_of_ratio{}, 3, 2).first[1], near(-0.75));
  CHECK_THAT(at<TestType>(root_of_ratio{}, 3e-30, 2).second[1], near(0.75e-15));
}

TEMPLATE_TEST_CASE("Derivatives at kinks follow the documented conventions", "[math]", float, double) {
  require_processor();
  CHECK(at<TestType>(abs_of{}, 0).first[0] == 0);
  for (const auto& tie : {at<TestType>(min_of{}, 3, 3), at<TestType>(max_of{}, 3, 3)}) {
    CHECK(tie.dual_value == 3);
    CHECK(tie.first[0] == 0.5);
    CHECK(tie.first[1] == 0.5);
  }
  for (const auto& zero : {at<TestType>(xlogy_of{}, 0, 0), at<TestType>(xlogy_of{}, 0, infinite),
                           at<TestType>(pow_of{}, 0, 3)}) {
    CHECK(zero.value == 0);
    CHECK(zero.first[0] == 0);
    CHECK(zero.first[1] == 0);
    CHECK(zero.along_diagonal == 0);
  }
  CHECK(at<TestType>(atan2_of{}, 0, 0).first[0] == 0);
  CHECK(at<TestType>(clamp_of{}, 1, 1, 2).first[0] == 1);
  CHECK(at<TestType>(clamp_of{}, 2, 1, 2).first[0] == 1);
  CHECK(at<TestType>(clamp_of{}, 0, 3, 2).value == 2);
  CHECK(at<TestType>(pow_of{}, 0, 0).first[0] == 0);
  CHECK(at<TestType>(pow_of{}, 0, 1).second[0] == 0);
  CHECK_THAT(at<TestType>(xlogy_of{}, 0, 2).first[0], near(std::log(2)));
}

TEMPLATE_TEST_CASE("The argument that is not chosen cannot spoil a derivative", "[math]", float, double) {
  require_processor();
  for (const auto& unchosen : {at<TestType>(root_or_zero{}, -4), at<TestType>(root_of_positive_part{}, -4)}) {
    CHECK(unchosen.value == 0);
    CHECK(unchosen.first[0] == 0);
    CHECK(unchosen.second[0] == 0);
  }
  CHECK(at<TestType>(root_or_zero{}, 4).first[0] == 0.25);
}

TEST_CASE("Errors of the math functions", "[.report]") {
  require_processor();
  check_tables({true});
  std::cout << "sigmoid " << sweep_sigmoid(1 << 22) << "\nsoftplus " << sweep_softplus(1 << 22) << '\n';
}
