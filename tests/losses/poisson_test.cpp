#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstddef>
#include <iostream>
#include <stdexcept>
#include <string>
#include <type_traits>

#include <lossfold/losses/poisson.hpp>

#include "support/reference_table.hpp"
#include "support/sweep.hpp"

namespace lf = lossfold;
using namespace lossfold::test;
using lf::constant;

namespace {

template <constant Constant>
using from_log = lf::poisson_nll<lf::link::log, Constant>;
template <constant Constant>
using from_rate = lf::poisson_nll<lf::link::identity, Constant>;

static_assert(std::is_same_v<decltype(lf::poisson_nll{}), from_log<constant::none>>);
static_assert(std::is_same_v<decltype(lf::poisson_nll{1e-8}), from_log<constant::none>>);

//! A loss inside another functor, which builds it on the spot.
struct with_exposure {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T exposure, T count) const {
    return from_log<constant::exact>{}(x + lf::log(exposure), count);
  }
};

template <lf::link Link>
void check_link(table_checker tables, const std::string& name) {
  tables.check<2>(name + " none", lf::poisson_nll<Link>{});
  tables.check<2>(name + " stirling", lf::poisson_nll<Link, constant::stirling>{}, count_accuracy);
  tables.check<2>(name + " exact", lf::poisson_nll<Link, constant::exact>{}, count_accuracy);
  tables.check<2>(name + " deviance", lf::poisson_nll<Link, constant::deviance>{});
  if constexpr (Link != lf::link::log) {
    tables.check<2>(name + " none eps 0", lf::poisson_nll<Link>{0});
    tables.check<2>(name + " stirling eps 0", lf::poisson_nll<Link, constant::stirling>{0}, count_accuracy);
    tables.check<2>(name + " exact eps 0", lf::poisson_nll<Link, constant::exact>{0}, count_accuracy);
    tables.check<2>(name + " deviance eps 0", lf::poisson_nll<Link, constant::deviance>{0});
  }
}

void check_poisson_tables(table_checker tables) {
  check_link<lf::link::log>(tables, "poisson log");
  check_link<lf::link::identity>(tables, "poisson identity");
  check_link<lf::link::softplus>(tables, "poisson softplus");
}

template <lf::link Link, constant Constant>
long double textbook(const exact_point& point) {
  const long double x = point[0];
  const long double y = point[1];
  const long double loss = Link == lf::link::log ? std::exp(x) - y * x : x - y * std::log(x + 1e-8L);
  if (Constant == constant::exact) return loss + std::lgamma(y + 1);
  if (Constant == constant::none || y <= 1) return loss;
  return loss + y * std::log(y) - y + std::log(2 * std::acos(-1.0L) * y) / 2;
}

template <lf::link Link, constant Constant>
sweep_errors sweep_counts(std::size_t size) {
  const auto draw = [](sampler& random) {
    const double count = random.decades(-2, 9);
    const double rate = random.mean_for(count);
    return lf::values{Link == lf::link::log ? std::log(rate) : rate, count};
  };
  return sweep<2>(lf::poisson_nll<Link, Constant>{}, size, draw, textbook<Link, Constant>);
}

//! Log rates from a standard normal, counts uniform on [0, 10).
template <lf::link Link, constant Constant>
sweep_errors sweep_typical(std::size_t size) {
  const auto draw = [](sampler& random) {
    const double radius = std::sqrt(-2 * std::log1p(-random.uniform(0, 1)));
    const double x = radius * std::cos(random.uniform(0, std::acos(-1.0)));
    return lf::values{Link == lf::link::log ? x : std::exp(x), random.uniform(0, 10)};
  };
  return sweep<2>(lf::poisson_nll<Link, Constant>{}, size, draw, textbook<Link, Constant>);
}

template <lf::link Link, constant Constant>
void check_sweeps(const char* name, std::size_t size, bool verbose) {
  const sweep_errors any = sweep_counts<Link, Constant>(size);
  const sweep_errors typical = sweep_typical<Link, Constant>(size);
  if (verbose)
    std::cout << name << ", any count: " << any << '\n' << name << ", typical: " << typical << '\n';
  CAPTURE(name, any, typical);
  CHECK(any.worst <= 1e-5);
  CHECK(typical.worst <= 1e-5);
  CHECK(typical.of_mean <= 2e-7);
}

void check_all_sweeps(std::size_t size, bool verbose) {
  check_sweeps<lf::link::log, constant::stirling>("log, stirling", size, verbose);
  check_sweeps<lf::link::log, constant::exact>("log, exact", size, verbose);
  check_sweeps<lf::link::identity, constant::stirling>("identity, stirling", size, verbose);
  check_sweeps<lf::link::identity, constant::exact>("identity, exact", size, verbose);
}

//! The constants only add something finite, so they must not change which results are NaN or infinite.
template <class V, lf::link Link, constant Constant>
void check_like_plain(double x, double count) {
  const V plain = at<V>(lf::poisson_nll<Link>{0}, x, count).value;
  const V full = at<V>(lf::poisson_nll<Link, Constant>{0}, x, count).value;
  CAPTURE(Link, Constant, x, count, plain, full);
  CHECK(std::isnan(full) == std::isnan(plain));
  CHECK((full == infinite) == (plain == infinite));
  CHECK(std::isfinite(full) == std::isfinite(plain));
}

template <class V, lf::link Link>
void check_extremes() {
  for (const double x : {-infinite, -1000.0, -1.0, 0.0, 1e-42, 2.0, 1000.0, 1e30, infinite, not_a_number}) {
    for (const double count : {0.0, 1e-42, 0.5, 1.0, 3.0, 2000.0, not_a_number}) {
      check_like_plain<V, Link, constant::stirling>(x, count);
      check_like_plain<V, Link, constant::exact>(x, count);
      check_like_plain<V, Link, constant::deviance>(x, count);
    }
  }
}

}  // namespace

TEST_CASE("The Poisson loss and its derivatives match the reference table", "[losses]") {
  require_processor();
  check_poisson_tables({});
}

TEST_CASE("The Poisson loss with a constant is accurate at any count, and unbiased", "[losses]") {
  require_processor();
  check_all_sweeps(100'000, false);
}

TEMPLATE_TEST_CASE("Stirling's term starts above a count of one; the exact one has no threshold", "[losses]",
                   float, double) {
  require_processor();
  const double rows[][3] = {{0, 1, 1},
                            {1, 1, 1},
                            {1.5, 1.229868749, 1.284682870},
                            {2, 1.651806485, 1.693147181},
                            {3, 2.764081544, 2.791759469}};
  for (const auto& row : rows) {
    CAPTURE(row[0]);
    CHECK_THAT(at<TestType>(from_log<constant::stirling>{}, 0, row[0]).value, near(row[1]));
    CHECK_THAT(at<TestType>(from_log<constant::exact>{}, 0, row[0]).value, near(row[2]));
  }
}

TEMPLATE_TEST_CASE("The Poisson loss does not cancel where the rate equals a large count", "[losses]", float,
                   double) {
  require_processor();
  CHECK_THAT(at<TestType>(from_rate<constant::stirling>{}, 1e6, 1e6).value, near(7.826693802));
  CHECK_THAT(at<TestType>(from_rate<constant::stirling>{}, 1e7, 1e7).value, near(8.977986349));
}

TEMPLATE_TEST_CASE("The Poisson loss adds eps to the rate", "[losses]", float, double) {
  require_processor();
  CHECK(at<TestType>(from_rate<constant::none>{}, 0, 0).value == 0);
  CHECK_THAT(at<TestType>(from_rate<constant::none>{}, 0, 4).value, near(73.682723));
  CHECK_THAT(at<TestType>(from_rate<constant::none>{}, 2, 3).value, near(-0.07944156));
  CHECK_THAT(at<TestType>(from_rate<constant::none>{0.5}, 3.5, 1).value, near(3.5 - std::log(4)));
  CHECK_THAT(at<TestType>(from_rate<constant::exact>{0.5}, 1.5, 2).value, near(1.5 - std::log(2)));
  CHECK_THAT(at<TestType>(from_rate<constant::deviance>{0.5}, 1.5, 2).value, near(-0.5));
  CHECK(at<TestType>(from_log<constant::exact>{0.5}, 0, 1).value == 1);
  CHECK(std::isnan(at<TestType>(from_rate<constant::none>{}, -1, 0).value));
}

TEMPLATE_TEST_CASE("An absent Poisson constant puts no NaN in the derivatives", "[losses]", float, double) {
  require_processor();
  for (const auto& result : {at<TestType>(from_log<constant::stirling>{}, 0, 0),
                             at<TestType>(from_log<constant::deviance>{}, 0, 0)}) {
    CHECK(result.first[0] == 1);
    CHECK(result.first[1] == 0);
    CHECK(result.second[1] == 0);
  }
}

TEMPLATE_TEST_CASE("The Poisson constants keep the textbook's NaN and infinities", "[losses]", float,
                   double) {
  require_processor();
  check_extremes<TestType, lf::link::log>();
  check_extremes<TestType, lf::link::identity>();
  check_extremes<TestType, lf::link::softplus>();
  CHECK(std::isnan(at<TestType>(from_log<constant::stirling>{}, 0, infinite).value));
  CHECK(std::isnan(at<TestType>(from_log<constant::exact>{}, 0, -0.5).value));
  CHECK(std::isnan(at<TestType>(from_log<constant::deviance>{}, 0, -0.5).value));
}

TEMPLATE_TEST_CASE("A functor that calls the Poisson loss gets its derivatives", "[losses]", float, double) {
  require_processor();
  const auto result = at<TestType>(with_exposure{}, 0, 4, 3);
  CHECK_THAT(result.value, near(4 - 3 * std::log(4) + std::log(6)));
  CHECK_THAT(result.first[0], near(1));
  CHECK_THAT(result.first[1], near(0.25));
  CHECK_THAT(result.second[0], near(4));
  CHECK_THAT(result.second[1], near(3.0 / 16));
}

TEST_CASE("poisson_options picks the loss that it describes", "[losses]") {
  require_processor();
  const auto loss = [](lf::poisson_options options) {
    return options.dispatch([](auto f) { return at<double>(f, 1.5, 2).value; });
  };
  const double stirling = 0.651806485;
  CHECK_THAT(loss({}), near(std::exp(1.5) - 3));
  CHECK_THAT(loss({true, true}), near(std::exp(1.5) - 3 + stirling));
  CHECK_THAT(loss({false, false, 0.5}), near(1.5 - 2 * std::log(2)));
  CHECK_THAT(loss({false, true, 0.5}), near(1.5 - 2 * std::log(2) + stirling));
}

TEST_CASE("The Poisson loss refuses an eps outside its domain", "[losses]") {
  CHECK_THROWS_WITH(lf::poisson_nll{-0.25},
                    "lossfold: poisson_nll's eps must be finite and at least 0, but is -0.25");
  for (const double eps : {-1e-8, not_a_number, infinite}) {
    CHECK_THROWS_AS(from_rate<constant::stirling>{eps}, std::invalid_argument);
    CHECK_THROWS_AS((lf::poisson_options{true, false, eps}.dispatch([](auto) {})), std::invalid_argument);
  }
}

TEST_CASE("Errors of the Poisson loss", "[.report]") {
  require_processor();
  check_poisson_tables({true});
  check_all_sweeps(1 << 21, true);
}
