// Asking for a derivative must not change a value. The reference is the functor itself, on plain numbers.
#include <random>

#if defined(__CUDACC__)
#include <lossfold/lossfold.cuh>
#else
#include <lossfold/lossfold.hpp>
#endif

#include "rows/support.hpp"

namespace lossfold::test {
namespace {

template <class T>
using limits = detail::stl::numeric_limits<T>;

//! Formulas that mix floats with doubles and integers. Each is far off if a double is rounded to a float.
struct mixed_formulas {
  static constexpr int count = 12;
  int which;
  double tiny = 1e-12;
  double tenth = 0.1;
  int large = 16777217;

  template <class T>
  LOSSFOLD_HD auto operator()(T x, T y) const {
    auto result = 0.0 * x;
    if (which == 0) {
      const auto p = lf::clamp(x, tiny, 1 - tiny);
      result = -(y * lf::log(p) + (1 - y) * lf::log(1 - p));
    }
    if (which == 1) result = y > 0.1 ? x : 2 * x;
    if (which == 2) result = (0.1 >= y ? 1 : 0) + (x == tenth ? 2 : 0) + (x != 0.1 * y ? 4 : 0) + 0 * x;
    if (which == 3) result = (x + 1e8) - 1e8 - y;
    if (which == 4) result = lf::log(1 - lf::min(x, 1 - tiny)) + lf::log(lf::max(1e-60, y));
    if (which == 5) result = lf::select(x < y, x, 1 + tiny) - 1;
    if (which == 6) result = lf::pow(x + 2, 200.0) / lf::pow(3.0, 200 * y);
    if (which == 7) result = lf::xlogy(1e-60, x + 1) + lf::atan2(1e-60, y + 1);
    if (which == 8) {
      T rounded = x + 1e8;  // An assignment narrows, as it does for a float.
      rounded -= 1e8 + 0.5;
      result = rounded;
    }
    if (which == 9) result = (x + large) - (large - 1) + y / 3;  // An integer widens nothing.
    if (which == 10) result = -lf::log(lf::max(x, limits<T>::epsilon()));
    if (which == 11) result = lf::values{0.5 * x, y}[0] + (x > y ? x : 0.5 * x);
    return result;
  }
};

//! The first formula's kind, in a float's range, for the calls that round a result to the compute type.
struct clamped_log {
  template <class T>
  LOSSFOLD_HD auto operator()(T x) const {
    return lf::log(1 - lf::min(x, 1 - 1e-12)) + (x > 0.1 ? 1 : 0);
  }

  template <class T>
  LOSSFOLD_HD auto operator()(const values<T, 1>& p, T x) const {
    return (*this)(p[0] * x);
  }
};

struct clamped_row {
  static constexpr int reductions = 3;

  template <class Row>
  LOSSFOLD_HD auto operator()(Row z) const {
    const auto largest = clamped_log{}(lf::max(z));
    return lf::sum(lf::map(clamped_log{}, z) * largest + lf::log(lf::max(z, limits<Row>::epsilon())));
  }
};

//! Between 0 and 1, and half of them where the formulas above choose.
numbers edgy_numbers(unsigned seed) {
  std::mt19937 random(seed);
  const float edges[] = {0, 1, 0.1F, 0.5F};
  numbers items(64);
  for (double& item : items)
    item = random() % 2 == 0 ? edges[random() % 4] : std::uniform_real_distribution<float>{}(random);
  return items;
}

TEST_CASE("derivatives do not change a value that mixes floats, doubles and integers") {
  const auto executor = make_executor();
  const numbers xs = edgy_numbers(1);
  const numbers ys = edgy_numbers(2);
  const array<> x(xs);
  const array<> y(ys);
  auto slopes = array<>::poisoned(64);
  auto curvatures = array<>::poisoned(64);
  auto got = array<double>::poisoned(64);
  for (int which = 0; which < mixed_formulas::count; ++which) {
    CAPTURE(which);
    const mixed_formulas f{which};
    numbers want(64);
    for (std::size_t i = 0; i < want.size(); ++i)
      want[i] = f(static_cast<float>(xs[i]), static_cast<float>(ys[i]));
    lf::transform_into(executor, got, f, with_hessian(x, slopes, curvatures), y);
    check_close(got.read(), want, 1e-4);
    for (std::size_t i = 0; i < want.size(); ++i) {
      using number = detail::dual<float, 2, 1>;
      const auto found = f(detail::variable<number>(static_cast<float>(xs[i]), 0),
                           detail::variable<number>(static_cast<float>(ys[i]), 1));
      check_close(found.value, want[i], 1e-6);
    }
  }
}

TEST_CASE("a result in double keeps its derivatives under adaptors and reducers") {
  const auto executor = make_executor();
  const array<> x{1, 0.5};
  const array<> weights{1, 3};
  auto dx = array<>::poisoned(2);
  const double terms[] = {std::log(1 - (1 - 1e-12)) + 1, std::log(0.5) + 1};
  check_close(lf::mean(executor, weighted(clamped_log{}), with_grad(x, dx), weights),
              (terms[0] + 3 * terms[1]) / 4);
  check_close(dx.read(), {0, -1.5});
  check_close(lf::reduce(executor, reducer::logsumexp{}, clamped_log{}, with_grad(x, dx)), terms[1], 1e-6);
  check_close(dx.read(), {0, -2}, 1e-6);
}

TEST_CASE("derivatives do not change a value of a row, a fit or a kernel") {
  const auto executor = make_executor();
  const array<> x{1, 0.1, 0};
  auto dx = array<>::poisoned(3);
  const double at_one = std::log(1 - (1 - 1e-12)) + 1;
  const double total = at_one + std::log1p(-double{0.1F}) + 1;

  check_close(lf::sum(make_executor<short_rows_executor>(), rows(clamped_row{}), with_grad(x, dx)),
              total * at_one + std::log(double{0.1F}) + std::log(0x1p-23), 1e-6);

  const array<> one{1};
  auto gradient = array<>::poisoned(1);
  auto hessian = array<>::poisoned(1);
  check_close(lf::sum(executor, clamped_log{}, with_full_hessian(parameters<1>(one), gradient, hessian), x),
              total);
  check_close(gradient.read(), {-1.0 / 9}, 1e-6);
  check_close(hessian.read(), {-1.0 / 81}, 1e-6);

  // At a squared distance of 1 the kernel is clamped, and so flat.
  const array<> zero{0};
  lf::row_gradient_into(executor, gradient, kernel_matrix(clamped_log{}, one, zero), one);
  check_close(gradient.read(), {0});
}

template <template <class> class Limits, class T, class V>
void check_limits() {
  using got = Limits<const T>;
  using want = std::numeric_limits<V>;
  static_assert(got::is_specialized && got::is_iec559 && got::has_infinity && got::is_signed);
  static_assert(got::digits == want::digits && got::max_exponent == want::max_exponent);
  CHECK(got::min().value == want::min());
  CHECK(got::max().value == want::max());
  CHECK(got::lowest().value == want::lowest());
  CHECK(got::epsilon().value == want::epsilon());
  CHECK(got::round_error().value == want::round_error());
  CHECK(got::infinity().value == want::infinity());
  CHECK(got::denorm_min().value == want::denorm_min());
  CHECK(lf::isnan(got::quiet_NaN()));
  CHECK(lf::isnan(got::signaling_NaN()));
}

TEST_CASE("the standard traits take a dual for its plain number") {
  using narrow = detail::dual<float, 1, 1>;
  using wide = detail::dual<double, 1, 1>;
  check_limits<std::numeric_limits, narrow, float>();
  check_limits<std::numeric_limits, wide, double>();
  check_limits<detail::stl::numeric_limits, narrow, float>();
  constexpr narrow epsilon = std::numeric_limits<narrow>::epsilon();
  static_assert(epsilon.value == 0x1p-23F);
  static_assert(std::is_same_v<std::common_type_t<narrow, double>, wide>);
  static_assert(std::is_same_v<std::common_type_t<int, narrow, float>, narrow>);
}

}  // namespace
}  // namespace lossfold::test
