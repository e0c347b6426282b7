// The host's special paths, such as packing and transposing, against plain loops.
#include <atomic>
#include <cfenv>
#include <cstdint>

#include <lossfold/lossfold.hpp>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

template <class T>
numbers widened(const std::vector<T>& items) {
  return {items.begin(), items.end()};
}

//! Counts its calls, and those on a negative `x`.
struct counted_product {
  std::atomic<int>* calls;
  std::atomic<int>* negative_calls;

  template <class T>
  T operator()(T x, T y) const {
    ++*calls;
    if (x < 0) ++*negative_calls;
    return x * x * y;
  }
};

TEMPLATE_TEST_CASE("a functor sees each kept element once, however they are scattered", "", float, double) {
  example::random_source random;
  for (const index_t size : {5, 512, 2051}) {
    for (const double share : {0.0, 0.05, 0.6, 0.999, 1.0}) {
      INFO(share << " of " << size);
      const std::vector<float> draws = random.uniform(size, 0, 1);
      const std::unique_ptr<bool[]> mask(new bool[size]);
      std::vector<TestType> x(size);
      std::vector<std::int64_t> y(size);
      numbers want(size);
      numbers want_dx(size);
      int kept = 0;
      for (index_t i = 0; i < size; ++i) {
        // The mask drops some elements and the target others. Each of those has a negative x.
        const bool keeps = share == 1 || draws[i] < share;
        mask[i] = keeps || i % 2 == 0;
        y[i] = keeps || i % 2 == 1 ? i % 7 : -100;
        x[i] = static_cast<TestType>(keeps ? i % 100 : -1);
        want[i] = keeps ? x[i] * x[i] * static_cast<double>(y[i]) : 0;
        want_dx[i] = keeps ? 2 * x[i] * static_cast<double>(y[i]) : 0;
        kept += int{keeps};
      }
      std::atomic<int> calls{0};
      std::atomic<int> negative_calls{0};
      std::vector<TestType> out(size, 112);
      std::vector<TestType> dx(size, 112);
      transform_into(host_executor{}, out,
                     masked(ignore_target(counted_product{&calls, &negative_calls}, -100)), with_grad(x, dx),
                     y, view(mask.get(), size));
      CHECK(widened(out) == want);
      CHECK(widened(dx) == want_dx);
      CHECK(calls == kept);
      CHECK(negative_calls == 0);
    }
  }
}

struct square_times {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return x * x * y;
  }
};

TEMPLATE_TEST_CASE("transposed arrays are read and written whatever is reduced", "", float, double) {
  for (const auto& shape : {dims{37, 1100}, dims{530, 70}, dims{600, 515}}) {
    const index_t rows = shape[0];
    const index_t columns = shape[1];
    // The three bits say which of x, its gradient and y are column-major.
    for (int by_columns = 1; by_columns < 8; ++by_columns) {
      const auto strides = [&](int array) {
        return (by_columns >> array & 1) != 0 ? dims{1, rows} : dims{columns, 1};
      };
      const auto offset = [&](int array, index_t i, index_t j) {
        return i * strides(array)[0] + j * strides(array)[1];
      };
      std::vector<TestType> x(rows * columns);
      std::vector<std::uint8_t> y(x.size());
      numbers want_dx(x.size());
      for (const auto& reduced : {dims{1, 1}, dims{rows, 1}, dims{1, columns}}) {
        INFO(shape << " to " << reduced << ", layout " << by_columns);
        numbers want(reduced[0] * reduced[1]);
        for (index_t i = 0; i < rows; ++i) {
          for (index_t j = 0; j < columns; ++j) {
            const double own = x[offset(0, i, j)] = static_cast<TestType>((3 * i + j) % 17);
            const double other = y[offset(2, i, j)] = static_cast<std::uint8_t>((i + 5 * j) % 13);
            want[i % reduced[0] + j % reduced[1]] += own * own * other;
            want_dx[offset(1, i, j)] = 2 * own * other;
          }
        }
        numbers sums(want.size(), 112);
        std::vector<TestType> dx(x.size(), 112);
        sum_into(host_executor{}, view(sums.data(), reduced), square_times{},
                 with_grad(view(x.data(), shape, strides(0)), view(dx.data(), shape, strides(1))),
                 view(y.data(), shape, strides(2)));
        CHECK((sums == want));
        CHECK((widened(dx) == want_dx));
      }
    }
  }
}

TEST_CASE("results that underflow are off by less than the smallest normal number") {
  constexpr int size = 4096;
  std::vector<float> x(size);
  for (int i = 0; i < size; ++i) x[i] = -60 - static_cast<float>(i) / 64;
  std::vector<float> dx(size);
  mean(host_executor{}, poisson_nll{}, with_grad(x, dx), std::vector<float>(size));
  int wrong = 0;
  for (int i = 0; i < size; ++i) {
    const double want = std::exp(double{x[i]}) / size;
    wrong += int{!(std::abs(dx[i] - want) <= (want < 0x1p-126 ? 0x1p-126 : 1e-6 * want))};
  }
  CHECK(wrong == 0);
}

TEST_CASE("a kernel of a short lengthscale, most of whose entries underflow, gives the right product") {
  example::random_source random;
  const std::vector<float> points = random.normal(300);
  const std::vector<float> v = random.uniform(300, 1, 2);
  std::vector<float> out(300);
  multiply_into(host_executor{}, out, kernel_matrix(gaussian_kernel{0.03}, points, points), v);
  numbers want(300);
  for (int i = 0; i < 300; ++i) {
    for (int j = 0; j < 300; ++j)
      want[i] += std::exp(-std::pow((points[i] - points[j]) / 0.03, 2) / 2) * v[j];
  }
  check_close(widened(out), want, 2e-6);
}

TEST_CASE("a call leaves the floating-point mode as it was") {
  const std::vector<float> x(1 << 17, -88);
  std::vector<float> dx(x.size());
  REQUIRE(std::fesetround(FE_UPWARD) == 0);
  mean(host_executor{}, poisson_nll{}, with_grad(x, dx), x);
  const int rounding_after = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(rounding_after == FE_UPWARD);
  const volatile float subnormal = 0x1p-140F;
  CHECK(subnormal / 2 * 0x1p100F == 0x1p-41F);
}

TEST_CASE("the greatest of many elements shares its gradient with its copies alone") {
  constexpr index_t size = 40'003;
  for (const index_t winner : {index_t{0}, index_t{511}, index_t{20'000}, size - 1}) {
    std::vector<float> x(size);
    std::vector<float> y(size);
    for (index_t i = 0; i < size; ++i) {
      x[i] = static_cast<float>(i % 5);
      y[i] = static_cast<float>(i % 3);
    }
    // Three elements reach 144, of which two have the greater operands.
    const index_t copy = (winner + 777) % size;
    const index_t rival = (winner + 16) % size;
    x[winner] = x[copy] = 6;
    y[winner] = y[copy] = x[rival] = 4;
    y[rival] = 9;
    std::vector<float> dx(size, 112);
    CHECK(reduce(host_executor{}, reducer::max{}, square_times{}, with_grad(x, dx), y) == 144);
    numbers want(size);
    want[winner] = want[copy] = 24;
    CHECK((widened(dx) == want));
  }
}

struct five_terms {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T a, T b, T c, T d, T e) const {
    return x * a * a * b + b * b * c + x * c * c * c + d * d * e * e;
  }
};

TEST_CASE("five numbers get their first and second derivatives from one pass") {
  numbers x(1500);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = static_cast<double>(i % 3);
  numbers got(10, 112);
  const auto parameter = [&](double value, int k) {
    return with_hessian(value, view(&got[k], 1), view(&got[5 + k], 1));
  };
  mean(host_executor{}, five_terms{}, x, parameter(2, 0), parameter(3, 1), parameter(5, 2), parameter(7, 3),
       parameter(11, 4));
  check_close(got, {12, 34, 84, 1694, 1078, 6, 10, 30, 242, 98}, 1e-14);
}

}  // namespace
}  // namespace lossfold::test
