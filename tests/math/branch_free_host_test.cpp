// The host's own versions of <cmath>, against the C library's in long double. Each runs in a vectorised loop
// and alone, which on x86-64 without -march is with and without fused multiply-adds.
#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <limits>
#include <random>
#include <vector>

#include <lossfold/detail/host/simd.hpp>
#include <lossfold/math.hpp>

#if defined(LOSSFOLD_VECTOR_MATH)
namespace lossfold::test {
namespace {

template <class V>
using point_list = std::vector<values<V, 2>>;

//! One function, in both forms. Those of one argument ignore the second.
template <class V>
struct function_under_test {
  const char* name;
  std::vector<V> (*in_loop)(const point_list<V>&);
  V (*alone)(V, V);
  long double (*exact)(long double, long double);
  double allowed_ulps;
  double reach;           //!< Most of what it does, it does within this distance of zero.
  bool flushes = false;   //!< Whether a result below the normal range may be zero.
  bool reflects = false;  //!< Whether, below zero, it is as accurate as the terms of `lgamma`'s reflection.
};

template <class V, class F>
std::vector<V> in_vector_loop(F f, const point_list<V>& points) {
  std::vector<V> results(points.size());
  detail::run_vectorized([&]() LOSSFOLD_IN_LOOP {
    const values<V, 2>* const in = points.data();
    V* const out = results.data();
    const std::size_t size = points.size();
    for (std::size_t i = 0; i < size; ++i) out[i] = f(in[i][0], in[i][1]);
  });
  return results;
}

#define OURS(call) [](V x, [[maybe_unused]] V y) LOSSFOLD_IN_LOOP { return detail::scalar::call; }
#define VARIANT(name, standard, arguments, ...)                                                     \
  {#name, [](const point_list<V>& points) { return in_vector_loop(OURS(name arguments), points); }, \
   OURS(name arguments),                                                                            \
   [](long double x, [[maybe_unused]] long double y) { return std::standard arguments; }, __VA_ARGS__}
#define UNDER_TEST(name, ...) VARIANT(name, name, __VA_ARGS__)

template <class V>
std::vector<function_under_test<V>> functions_under_test() {
  const double range = 1.2 * std::log(std::numeric_limits<V>::max());
  return {UNDER_TEST(exp, (x), 1.5, range),
          VARIANT(exp_or_zero, exp, (x), 1.5, range, true),
          VARIANT(exp2_or_zero, exp2, (x), 1.5, 1.5 * range, true),
          UNDER_TEST(expm1, (x), 3, range),
          UNDER_TEST(tanh, (x), 4, 25),
          UNDER_TEST(log, (x), 2, 4),
          UNDER_TEST(log2, (x), 3, 4),
          UNDER_TEST(log1p, (x), 2, 4),
          UNDER_TEST(sqrt, (x), 0.501, 4),
          UNDER_TEST(pow, (x, y), 2, range),
          UNDER_TEST(sin, (x), 4, 100),
          UNDER_TEST(cos, (x), 4, 100),
          UNDER_TEST(atan, (x), 3, 10),
          UNDER_TEST(atan2, (x, y), 3, 10),
          UNDER_TEST(erf, (x), 3, 7),
          UNDER_TEST(erfc, (x), 6, 28),
          UNDER_TEST(lgamma, (x), 8, 40, false, true)};
}

#undef UNDER_TEST
#undef VARIANT
#undef OURS

//! Zeros, infinities, NaN, the ends of the ranges, and whatever else a function treats apart, in all pairs.
template <class V>
point_list<V> special_points() {
  using limits = std::numeric_limits<V>;
  std::vector<V> numbers;
  for (const V size : {V(0), limits::denorm_min(), limits::min(), limits::epsilon(), V(0.5), V(1), V(2), V(3),
                       V(limits::max_exponent), 1 / limits::epsilon(), std::log(limits::max()),
                       -std::log(limits::min()), std::acos(V(0)), std::acos(V(-1)), limits::max(),
                       limits::infinity(), limits::quiet_NaN(), static_cast<V>(std::nan("0x7ffffffffffff")),
                       // The float and the double that are nearest to a multiple of pi / 2.
                       V(detail::scalar::is_float<V> ? 0x1.f37c8ap95 : 0x1.6ac5b262ca1ffp849)}) {
    for (const V number : {std::nextafter(size, V(0)), size, std::nextafter(size, limits::infinity())})
      numbers.insert(numbers.end(), {number, -number});
  }
  point_list<V> points;
  for (const V x : numbers) {
    for (const V y : numbers) points.push_back({x, y});
  }
  return points;
}

//! Numbers of any size, numbers within `reach`, and numbers near one. Half of the second arguments raise the
//! first to a power whose logarithm is within `reach`.
template <class V>
point_list<V> random_points(int count, double reach) {
  std::mt19937_64 bits(1);
  const auto uniform = [&] { return static_cast<double>(bits()) * 0x1p-63 - 1; };
  const auto draw = [&] {
    switch (bits() % 4) {
      case 0:
        return detail::branch_free::from_word<V>(static_cast<detail::branch_free::word_t<V>>(bits()));
      case 1:
        return static_cast<V>(reach * uniform());
      case 2:
        return static_cast<V>(4 * uniform());
      default:
        return static_cast<V>(1 + std::ldexp(uniform(), -static_cast<int>(bits() % 20)));
    }
  };
  point_list<V> points(count);
  for (auto& point : points) {
    point[0] = draw();
    point[1] = bits() % 2 == 0 ? draw() : static_cast<V>(reach * uniform() / std::log(std::abs(point[0])));
  }
  return points;
}

//! In units in the last place. NaN, infinity and the sign of zero must be right.
template <class V>
double error_of(const function_under_test<V>& f, V x, V got, long double want) {
  using limits = std::numeric_limits<V>;
  if (std::isnan(want) || std::isnan(got)) return std::isnan(want) == std::isnan(got) ? 0 : HUGE_VAL;
  if (want == 0) return got == 0 && std::signbit(got) == std::signbit(want) ? 0 : HUGE_VAL;
  if (std::isinf(got) || std::isinf(want)) return got == static_cast<V>(want) ? 0 : HUGE_VAL;
  if (f.flushes && std::abs(want) < limits::min() && std::abs(got - want) <= limits::min()) return 0;
  const long double least = f.reflects && x < 0 ? 1 + std::lgamma(1.0L - x) : limits::min();
  const long double size = std::max(std::abs(want), least);
  return static_cast<double>(std::abs(got - want) / std::ldexp(1.0L * limits::epsilon(), std::ilogb(size)));
}

//! Returns the worst error.
template <class V>
double check_at(const function_under_test<V>& f, point_list<V> points) {
  for (auto& point : points) {
    for (V& x : point.items) x = std::isnan(x) ? x + x : x;  // pow(1, NaN) differs for a signalling NaN.
  }
  errno = 0;
  const std::vector<V> in_loop = f.in_loop(points);
  std::vector<V> alone(points.size());
  for (std::size_t i = 0; i < points.size(); ++i) alone[i] = f.alone(points[i][0], points[i][1]);
  CHECK(errno == 0);

  double worst = -1;
  char where[200];
  for (std::size_t i = 0; i < points.size(); ++i) {
    const long double want = f.exact(points[i][0], points[i][1]);
    for (const V got : {in_loop[i], alone[i]}) {
      const double error = error_of(f, points[i][0], got, want);
      if (error <= worst) continue;
      worst = error;
      std::snprintf(where, sizeof(where), "%s at %.17g, %.17g is %.17g, want %.17Lg", f.name, points[i][0],
                    points[i][1], got, want);
    }
  }
  INFO(where);
  CHECK(worst <= f.allowed_ulps);
  return worst;
}

TEMPLATE_TEST_CASE("The host's functions are right at special values", "[math]", float, double) {
  const auto points = special_points<TestType>();
  for (const auto& f : functions_under_test<TestType>()) check_at(f, points);
}

TEMPLATE_TEST_CASE("The host's functions are accurate over their whole range", "[math]", float, double) {
  for (const auto& f : functions_under_test<TestType>())
    check_at(f, random_points<TestType>(20'000, f.reach));
}

TEMPLATE_TEST_CASE("The host's functions are exact where a user expects it", "[math]", float, double) {
  using T = TestType;
  CHECK(lossfold::exp(T(0)) == 1);
  CHECK(lossfold::cos(T(0)) == 1);
  CHECK(lossfold::erfc(T(0)) == 1);
  CHECK(lossfold::lgamma(T(1)) == 0);
  CHECK(lossfold::lgamma(T(2)) == 0);
  for (int n = -100; n <= 100; ++n) CHECK(lossfold::pow(T(2), n) == std::ldexp(T(1), n));
}

TEMPLATE_TEST_CASE("Errors of the host's functions", "[.report]", float, double) {
  for (const auto& f : functions_under_test<TestType>()) {
    const double worst = check_at(f, random_points<TestType>(1 << 21, f.reach));
    std::printf("%-12s in %zu bytes: %.2f units in the last place\n", f.name, sizeof(TestType), worst);
  }
}

}  // namespace
}  // namespace lossfold::test
#endif
