// The negative binomial loss, and the zero-inflated losses.

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <iostream>

#include <lossfold/losses/negative_binomial.hpp>
#include <lossfold/losses/zero_inflated.hpp>

#include "support/reference_table.hpp"
#include "support/sweep.hpp"

namespace lf = lossfold;
using namespace lossfold::test;

namespace {

constexpr lf::negative_binomial_nll nb;
constexpr lf::zero_inflated_poisson_nll zip;
constexpr lf::zero_inflated_negative_binomial_nll zinb;

void check_overdispersed_tables(table_checker tables) {
  tables.check<3>("negative_binomial", nb, count_accuracy);
  tables.check<3>("negative_binomial below 1", nb);
  tables.check<3>("zero_inflated_poisson", zip, count_accuracy);
  tables.check<4>("zero_inflated_negative_binomial", zinb, count_accuracy);
}

long double textbook(long double log_mean, long double log_size, long double y) {
  const long double size = std::exp(log_size);
  const long double odds = std::exp(log_mean - log_size);
  return (std::lgamma(size) - std::lgamma(y + size)) + std::lgamma(y + 1) + size * std::log1p(odds) +
         y * std::log1p(1 / odds);
}

lf::values<double, 3> draw_point(sampler& random) {
  const double count = std::floor(random.decades(-1, 6));
  return {std::log(random.mean_for(count)), std::log(random.decades(-3, 8)), count};
}

sweep_errors sweep_plain(std::size_t size) {
  return sweep<3>(nb, size, draw_point, [](const exact_point& x) { return textbook(x[0], x[1], x[2]); });
}

sweep_errors sweep_inflated(std::size_t size) {
  const auto draw = [](sampler& random) {
    const auto x = draw_point(random);
    return lf::values{x[0], x[1], random.uniform(-15, 15), x[2]};
  };
  return sweep<4>(zinb, size, draw, [](const exact_point& x) {
    const long double nll = textbook(x[0], x[1], x[3]);
    const long double odds = std::exp(x[2]);
    return x[3] == 0 ? -std::log1p(std::expm1(-nll) / (1 + odds)) : std::log1p(odds) + nll;
  });
}

}  // namespace

TEST_CASE("The negative binomial and zero-inflated losses match the reference table", "[losses]") {
  require_processor();
  check_overdispersed_tables({});
}

TEST_CASE("The negative binomial losses are accurate between the table's points", "[losses]") {
  require_processor();
  for (const sweep_errors& errors : {sweep_plain(100'000), sweep_inflated(100'000)}) {
    INFO(errors);
    CHECK(errors.worst <= 1e-5);
  }
}

TEMPLATE_TEST_CASE("The negative binomial loss approaches Poisson's", "[losses]", float, double) {
  require_processor();
  CHECK_THAT(at<TestType>(nb, std::log(2.5), std::log(1e6), 3).value, near(1.542889));
  CHECK_THAT(at<TestType>(nb, std::log(2.5), 40, 3).value, near(2.5 - 3 * std::log(2.5) + std::log(6)));
}

TEMPLATE_TEST_CASE("The negative binomial loss holds at the ends of its range of sizes", "[losses]", float,
                   double) {
  require_processor();
  CHECK_THAT(at<TestType>(nb, 0, 60, 3).value, near(1 + std::log(6)));
  CHECK_THAT(at<TestType>(nb, 0, -60, 3).value, near(60 + std::log(3)));
  CHECK_THAT(at<TestType>(nb, 0, -60, 3).first[1], near(-1));
}

TEMPLATE_TEST_CASE("The negative binomial loss at a mean of zero or infinity", "[losses]", float, double) {
  require_processor();
  CHECK(at<TestType>(nb, -infinite, 0, 0).value == 0);
  CHECK(at<TestType>(nb, -infinite, 0, 2).value == infinite);
  CHECK(at<TestType>(nb, infinite, 0, 2).value == infinite);
  CHECK_THAT(at<TestType>(nb, -infinite, 0, 2).first[0], near(-2));
  CHECK_THAT(at<TestType>(nb, infinite, 0, 2).first[0], near(1));
}

TEMPLATE_TEST_CASE("A gate that is certain decides the zero-inflated loss", "[losses]", float, double) {
  require_processor();
  CHECK_THAT(at<TestType>(zip, 1, -infinite, 0).value, near(std::exp(1)));
  CHECK_THAT(at<TestType>(zip, 0, -infinite, 2).value, near(1 + std::log(2)));
  CHECK(at<TestType>(zip, 1, infinite, 0).value == 0);
  CHECK(at<TestType>(zip, 1, infinite, 2).value == infinite);
}

TEMPLATE_TEST_CASE("The gate explains a zero at a rate that overflows", "[losses]", float, double) {
  require_processor();
  const auto result = at<TestType>(zip, 1000, 0, 0);
  CHECK_THAT(result.value, near(std::log(2)));
  CHECK(result.first[0] == 0);
  CHECK(result.second[0] == 0);
  CHECK_THAT(result.first[1], near(-0.5));
}

TEMPLATE_TEST_CASE("The count mixtures give NaN for NaN and for a negative count", "[losses]", float,
                   double) {
  require_processor();
  for (const double count : {0, 3}) {
    CAPTURE(count);
    CHECK(std::isnan(at<TestType>(nb, not_a_number, 0, count).value));
    CHECK(std::isnan(at<TestType>(nb, 0, not_a_number, count).value));
    CHECK(std::isnan(at<TestType>(zip, not_a_number, 0, count).value));
    CHECK(std::isnan(at<TestType>(zip, 0, not_a_number, count).value));
    CHECK(std::isnan(at<TestType>(zinb, 0, not_a_number, 0, count).value));
  }
  for (const double count : {not_a_number, -0.5}) {
    CAPTURE(count);
    CHECK(std::isnan(at<TestType>(nb, 0, 0, count).value));
    CHECK(std::isnan(at<TestType>(zip, 0, 0, count).value));
    CHECK(std::isnan(at<TestType>(zinb, 0, 0, 0, count).value));
  }
}

TEST_CASE("Errors of the negative binomial and zero-inflated losses", "[.report]") {
  require_processor();
  check_overdispersed_tables({true});
  std::cout << "negative binomial " << sweep_plain(1 << 21) << "\nzero-inflated " << sweep_inflated(1 << 21)
            << '\n';
}
