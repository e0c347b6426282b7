// Every 16-bit number, and every boundary between two, against the formats' definitions.
#include <cstdint>
#include <cstring>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

using patterns = std::vector<std::uint16_t>;

#if __has_include(<cuda_bf16.h>)
using narrow_types = std::tuple<float16, bfloat16, __half, __nv_bfloat16>;
#else
using narrow_types = std::tuple<float16, bfloat16>;
#endif

template <class T>
struct format_of {
  static constexpr int fraction_bits = std::is_same_v<T, float16> || std::is_same_v<T, fp16> ? 10 : 7;
  static constexpr int bias = (1 << (14 - fraction_bits)) - 1;
  static constexpr int infinity = (2 * bias + 1) << fraction_bits;

  //! Reads infinity's bit pattern as the next power of two, which makes the rounding boundary below it.
  static double magnitude(int pattern) {
    const int exponent = pattern >> fraction_bits;
    const double fraction = std::ldexp(pattern % (1 << fraction_bits), -fraction_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  }

  static double value(int pattern) {
    const int rest = pattern % 0x8000;
    return (pattern == rest ? 1 : -1) * (rest < infinity ? magnitude(rest) : rest == infinity ? inf : nan);
  }
};

template <class To, class From>
std::vector<To> reinterpreted(const std::vector<From>& items) {
  std::vector<To> result(items.size() * sizeof(From) / sizeof(To));
  std::memcpy(static_cast<void*>(result.data()), items.data(), items.size() * sizeof(From));
  return result;
}

//! Numbers of both signs, with the pattern that each must round to.
template <class T, class Real>
struct rounding_cases {
  std::vector<Real> inputs;
  patterns answers;

  rounding_cases() {
    using format = format_of<T>;
    using limits = std::numeric_limits<Real>;
    for (int below = 0; below < format::infinity; ++below) {
      const auto tie = static_cast<Real>((format::magnitude(below) + format::magnitude(below + 1)) / 2);
      add(static_cast<Real>(format::magnitude(below)), below);
      add(std::nextafter(tie, Real{0}), below);  // A double this close would become the tie as a float.
      add(tie, below + below % 2);
      add(std::nextafter(tie, limits::infinity()), below + 1);
    }
    for (int power = limits::min_exponent - limits::digits; power < limits::max_exponent; ++power) {
      const Real x = std::ldexp(Real{1.25}, power);
      if (x < format::magnitude(1) / 2) add(x, 0);
      if (power > format::bias) add(x, format::infinity);
    }
    add(limits::max(), format::infinity);
    add(limits::infinity(), format::infinity);
  }

  void add(Real input, int answer) {
    inputs.insert(inputs.end(), {input, -input});
    answers.push_back(static_cast<std::uint16_t>(answer));
    answers.push_back(static_cast<std::uint16_t>(answer + 0x8000));
  }

  void check(const std::vector<T>& results) const {
    const patterns got = reinterpreted<std::uint16_t>(results);
    const auto [result, answer] = std::mismatch(got.begin(), got.end(), answers.begin(), answers.end());
    if (answer != answers.end())
      FAIL(std::hexfloat << inputs[answer - answers.begin()] << " gave " << *result << ", not " << *answer);
    SUCCEED();
  }
};

template <class T, class Real>
void check_rounding(const default_executor& executor) {
  const rounding_cases<T, Real> cases;
  const example::buffer<T> results(executor, cases.inputs.size());
  transform_into(executor, results, identity{}, example::buffer<Real>(executor, cases.inputs));
  cases.check(results.to_host());

  // The second NaN's payload lies wholly in the bits that are dropped.
  using word = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;
  const word infinity = reinterpreted<word>(std::vector{std::numeric_limits<Real>::infinity()})[0];
  const example::buffer<Real> nans(executor, reinterpreted<Real>(std::vector{~word{0}, infinity + 1}));
  const auto narrowed = array<T>::poisoned(2);
  transform_into(executor, narrowed, identity{}, nans);
  check_close(narrowed.read(), {nan, nan});
}

TEMPLATE_LIST_TEST_CASE("every 16-bit number is read exactly", "", narrow_types) {
  const auto executor = make_executor();
  patterns all;
  numbers want;
  for (int pattern = 0; pattern < 1 << 16; ++pattern) {
    all.push_back(static_cast<std::uint16_t>(pattern));
    want.push_back(format_of<TestType>::value(pattern));
  }
  const example::buffer<TestType> items(executor, reinterpreted<TestType>(all));
  const auto widened = array<>::poisoned(1 << 16);
  transform_into(executor, widened, identity{}, items);
  const numbers got = widened.read();
  check_close(got, want, 0);
  CHECK(std::signbit(got[0x8000]));
}

TEMPLATE_LIST_TEST_CASE("a 16-bit output is rounded once, with ties to even", "", narrow_types) {
  const auto executor = make_executor();
  check_rounding<TestType, float>(executor);
  check_rounding<TestType, double>(executor);
}

TEST_CASE("float16 and bfloat16 hold gradients and means") {
  const auto executor = make_executor();
  const array<float16> x{1, -2, 0.1, 300};  // 0.1 is stored as 819 / 8192.
  const auto dx = array<bfloat16>::poisoned(4);
  const auto loss = array<float16>::poisoned(1);
  mean_into(executor, loss, mse{}, with_grad(x, dx), bfloat16(1));
  CHECK(loss.read() == numbers{22352});
  CHECK(dx.read() == numbers{0, -1.5, -0.44921875, 150});
}

TEMPLATE_TEST_CASE("float16 and bfloat16 convert like numbers", "", float16, bfloat16) {
  STATIC_REQUIRE(std::is_trivial_v<TestType> && sizeof(TestType) == 2);
  STATIC_REQUIRE(!std::is_convertible_v<float, TestType>);

  const rounding_cases<TestType, double> cases;
  std::vector<TestType> constructed;
  constructed.reserve(cases.inputs.size());
  for (const double input : cases.inputs) constructed.emplace_back(input);
  cases.check(constructed);

  CHECK(TestType{}.bits() == 0);
  CHECK(TestType(2) * TestType(1.5F) == 3);
}

TEST_CASE("float16 and bfloat16 give and take their bits") {
  CHECK(lf::bfloat16(-2.0).bits() == 0xC000);
  CHECK(lf::float16::from_bits(0x3C00) + 0.5F == 1.5F);
}

}  // namespace
}  // namespace lossfold::test
