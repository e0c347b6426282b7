// Derivatives whose terms leave float's range or precision, though they themselves do not.
#include <array>

#include "fits/support.hpp"

namespace lossfold::test {
namespace {

struct decay_in_bins {
  template <class T>
  LOSSFOLD_HD T operator()(const values<T, 2>& p, T start, T count) const {
    const T mu = p[0] * (lf::exp(-start / p[1]) - lf::exp(-(start + 1) / p[1]));
    return mu - lf::xlogy(count, mu);
  }
};

TEST_CASE("a count in a bin that expects almost none leaves the Hessian finite", "[fits]") {
  const auto gradient = array<>::poisoned(2);
  const auto hessian = array<>::poisoned(4);
  sum(make_executor(), decay_in_bins{}, with_full_hessian(parameters<2>(array<>{50, 0.5}), gradient, hessian),
      array<>{0, 1, 2, 30}, array<>{40, 7, 1, 1});
  const numbers found = hessian.read();
  CHECK(is_within(found[0], 0.0196, 1e-8));
  CHECK(is_within(found[1], -0.029745, 1e-6));
  CHECK(is_within(found[3], 631.308, 2e-3));
}

constexpr int steep_cases = 13;

//! Function number `which` of an argument of the size of `scale`. Each is of the order of one.
struct steep_function {
  template <class T>
  LOSSFOLD_HD T operator()(T t, T scale, int which) const {
    const T x = scale * (1 + t + t * t);
    const T y = scale * (2 - t);
    const T factor = 2 + t;
    switch (which) {
      case 0:
        return lf::xlogy(factor, x);
      case 1:
        return lf::pow(x, T(0.25)) / lf::pow(scale, T(0.25));
      case 2:
        return lf::pow(x, T(-1)) * scale;
      case 3:
        return lf::pow(x, t / 1024);
      case 4:
        return factor / x * scale;
      case 5:
        return lf::atan2(y, x);
      case 6:
        return lf::lgamma(x);
      case 7:
        return lf::digamma(x) * scale;
      case 8:
        return poisson_nll<link::identity>{0}(x, factor);
      case 9:
        return gamma_deviance<link::identity>{}(x, y);
      case 10:
        return tweedie_deviance<link::identity>{1.75}(x, T(0)) / lf::pow(scale, T(0.25));
      case 11:
        return gaussian_nll{0}(lf::sqrt(scale) * factor, x, T(0));
      default:
        return lf::log(lf::sqrt(x));
    }
  }
};

long double steep_reference(long double t, long double scale, int which) {
  const long double u = 1 + t + t * t;
  const long double x = scale * u;
  const long double factor = 2 + t;
  const long double ratio = (2 - t) / u;
  const long double all[steep_cases] = {factor * std::log(x),
                                        std::pow(u, 0.25L),
                                        1 / u,
                                        std::pow(x, t / 1024),
                                        factor / u,
                                        std::atan(ratio),
                                        -std::log(x),
                                        -1 / u,
                                        x - factor * std::log(x),
                                        2 * (ratio - std::log(ratio) - 1),
                                        8 * std::pow(u, 0.25L),
                                        (std::log(x) + factor * factor / u) / 2,
                                        std::log(x) / 2};
  return all[which];
}

TEMPLATE_TEST_CASE("second derivatives stay in range near a pole", "[fits]", float, double) {
  const auto executor = make_executor();
  const bool is_float = std::is_same_v<TestType, float>;
  const auto check = [&](double scale, int which) {
    CAPTURE(scale, which);
    const auto slope = array<TestType>::poisoned(1);
    const auto curvature = array<TestType>::poisoned(1);
    sum(executor, steep_function{}, with_hessian(array<TestType>{0}, slope, curvature), scale, which);
    constexpr long double step = 0x1p-14L;
    const long double above = steep_reference(step, scale, which);
    const long double below = steep_reference(-step, scale, which);
    const auto first = static_cast<double>((above - below) / (2 * step));
    const auto second =
        static_cast<double>((above + below - 2 * steep_reference(0, scale, which)) / step / step);
    CHECK(is_within(slope.read()[0], first, 2e-5 * (1 + std::abs(first))));
    CHECK(is_within(curvature.read()[0], second, 2e-5 * (1 + std::abs(second))));
  };
  for (const double scale : {1e-10, 1e-25, is_float ? 1e-36 : 1e-300}) {
    for (int which = 0; which < steep_cases; ++which) check(scale, which);
  }
  for (int which = 0; which < 6; ++which) check(is_float ? 1e30 : 1e250, which);
}

struct trend_nll {
  template <class T>
  LOSSFOLD_HD T operator()(const values<T, 2>& p, T year, T count) const {
    return poisson_nll{}(p[0] + p[1] * year, count);
  }
};

TEST_CASE("a fit of floats with a double output is summed in double", "[fits]") {
  constexpr index_t rows = 4000;
  const auto executor = make_executor();
  numbers table;
  numbers years;
  std::array<long double, 3> moments{};  // Of the years, under the rates.
  const array<> beta{-63, 1.0 / 32};
  for (index_t i = 0; i < rows; ++i) {
    const double year = 2021 + static_cast<double>(i % 3);
    table.insert(table.end(), {1, year});
    years.push_back(year);
    for (int k = 0; k < 3; ++k) moments[k] += std::exp(year / 32 - 63.0L) * std::pow(year, k);
  }
  const array<> x(table);
  const auto product = linear(x.as({rows, 2}), beta);
  const auto is_exact = [](double found, long double exact) {
    return is_within(found, static_cast<double>(exact), static_cast<double>(1e-12 * exact));
  };
  const auto check_hessian = [&](const auto& loss, const auto& variables, const auto&... operands) {
    const auto hessian = array<double>::poisoned(4);
    sum(executor, loss, with_full_hessian(variables, array<>::poisoned(2), hessian), operands..., 0);
    const numbers found = hessian.read();
    CHECK(is_exact(found[0], moments[0]));
    CHECK(is_exact(found[1], moments[1]));
    CHECK(is_exact(found[3], moments[2]));
  };
  check_hessian(poisson_nll{}, product);
  check_hessian(trend_nll{}, parameters<2>(beta), array<>(years));

  const auto sums = array<double>::poisoned(2);
  sum(executor, poisson_nll{}, with_grad(product, sums), 0);
  CHECK(is_exact(sums.read()[1], moments[1]));
  sum_into(executor, sums.slice(0, 1), poisson_nll{}, product, 0);
  CHECK(is_exact(sums.read()[0], moments[0]));
  sum_into(executor, segments(sums, array<int>{0, 1, 4}), mse{}, array<>{1, 4097, 1, 1}, 0);
  CHECK(sums.read() == numbers{1, 4097 * 4097 + 2});
}

}  // namespace
}  // namespace lossfold::test
