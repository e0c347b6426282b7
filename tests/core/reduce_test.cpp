// Sums, means and transforms of flat arrays.
#include <cstdint>

#if __has_include(<cuda/std/span>)
#include <cuda/std/span>
#endif

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

//! Sizes around every packet and tile of the kernels, and around the switch from one thread block to a grid.
std::vector<index_t> boundary_sizes() {
  std::vector<index_t> sizes{0, 19, 3 * 4096, 3 * 4096 + 1, 100003};
  for (index_t edge = 2; edge <= 16384; edge *= 2) sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  return sizes;
}

template <class X, class Y, class Executor>
void check_against_double(const Executor& executor) {
  using number = std::conditional_t<std::is_same_v<X, double> || std::is_same_v<Y, double>, double, float>;
  constexpr index_t most = 100003 + 16;
  example::random_source random;
  const array<X> x(random.normal<double>(most));
  const array<Y> y(random.uniform<double>(most, 0, 10));
  const numbers xs = x.read();
  const numbers ys = y.read();
  const auto out = array<number>::poisoned(most);
  const std::vector<number> untouched = out.to_host();

  for (const index_t size : boundary_sizes()) {
    const std::vector<int> any = random.uniform<int>(4, 0, 16);
    const int offsets[][3] = {{0, 0, 0}, {any[0], any[0], any[0]}, {any[1], any[2], any[3]}};
    for (const auto& offset : offsets) {
      INFO("size " << size << ", offsets " << offset[0] << ' ' << offset[1] << ' ' << offset[2]);
      const auto x_slice = x.slice(offset[0], size);
      const auto y_slice = y.slice(offset[1], size);
      out.assign(untouched);
      transform_into(executor, out.slice(offset[2], size), poisson_nll{}, x_slice, y_slice);
      const numbers elements = out.read();

      long double want = 0;
      double allowed = 0;
      index_t wrong = 0;
      for (index_t i = 0; i < size; ++i) {
        const double rate = std::exp(xs[offset[0] + i]);
        const double product = ys[offset[1] + i] * xs[offset[0] + i];
        const double slack = 8 * rounding<number> * (rate + std::abs(product));
        want += rate - product;
        allowed += slack;
        wrong += is_within(elements[offset[2] + i], rate - product, slack) ? 0 : 1;
      }
      CHECK(wrong == 0);
      CHECK(std::count(elements.begin(), elements.end(), out.poison) == most - size);

      const auto total = sum(executor, poisson_nll{}, x_slice, y_slice);
      STATIC_REQUIRE(std::is_same_v<decltype(total), const number>);
      CHECK(std::abs(total - want) <= allowed);
      const auto count = static_cast<double>(size);
      CHECK(is_within(mean(executor, poisson_nll{}, x_slice, y_slice), static_cast<double>(want) / count,
                      allowed / count));
    }
  }
}

TEMPLATE_LIST_TEST_CASE("sums, means and transforms match double at every size, offset and type", "",
                        executors) {
  const auto executor = make_executor<TestType>();
  check_against_double<float, float>(executor);
  check_against_double<double, std::int32_t>(executor);
  check_against_double<bf16, fp16>(executor);
  check_against_double<float, std::uint8_t>(executor);
  check_against_double<fp16, std::int64_t>(executor);
}

TEMPLATE_LIST_TEST_CASE("every element is counted once around the grid's boundaries", "", executors) {
  const auto executor = make_executor<TestType>();
  // Whole numbers, so the sum is exact. The sizes are whole waves of tiles for common GPUs, and one off.
  const index_t most = default_executor::on_device ? index_t{132} * 64 * 4096 + 1 : 100000;
  std::vector<std::uint8_t> items(most);
  for (index_t i = 0; i < most; ++i) items[i] = static_cast<std::uint8_t>(1 + i % 7);
  const example::buffer<std::uint8_t> x(executor, items);
  const array<double> total{0};
  for (const index_t divisor : {1, 2, 4, 8, 16, 32, 64}) {
    for (const index_t extra : {-1, 0, 1}) {
      const index_t size = (most - 1) / divisor + extra;
      const index_t cycles = size / 7;
      const index_t triangle = size % 7 * (size % 7 + 1) / 2;
      sum_into(executor, total, identity{}, view(x.data(), size));
      CHECK(total.read()[0] == static_cast<double>(cycles * 28 + triangle));
    }
  }
}

template <class X, class Y>
double misaligned_sum(const default_executor& executor) {
  numbers xs(32);
  numbers ys(32);
  for (int i = 0; i < 32; ++i) {
    xs[i] = i % 4 / 2.0;
    ys[i] = i % 3;
  }
  return sum(executor, poisson_nll{}, array<X>(xs).slice(1, 19), array<Y>(ys).slice(3, 19));
}

TEST_CASE("misaligned slices work in every element type") {
  const auto executor = make_executor();
  check_close({misaligned_sum<float, float>(executor), misaligned_sum<double, double>(executor),
               misaligned_sum<fp16, fp16>(executor), misaligned_sum<bf16, bf16>(executor),
               misaligned_sum<float, std::uint8_t>(executor), misaligned_sum<bf16, std::int8_t>(executor),
               misaligned_sum<double, std::uint16_t>(executor), misaligned_sum<float, std::int16_t>(executor),
               misaligned_sum<double, std::int32_t>(executor), misaligned_sum<float, std::uint32_t>(executor),
               misaligned_sum<fp16, std::int64_t>(executor)},
              numbers(11, 32.74346085));
}

TEST_CASE("poisson_options picks the loss at run time") {
  const auto executor = make_executor();
  const array<> x{0.5, 2, 3};
  const array<> y{0, 1.5, 4};
  for (const bool log_input : {true, false}) {
    for (const bool full : {true, false}) {
      double want = 0;
      for (const auto& [input, count] : {std::pair{0.5, 0.0}, {2, 1.5}, {3, 4}}) {
        want += log_input ? std::exp(input) - count * input : input - count * std::log(input + 0.25);
        if (full && count > 1)
          want += count * std::log(count) - count + std::log(2 * std::acos(-1.0) * count) / 2;
      }
      check_close(sum(executor, poisson_options{log_input, full, 0.25}, x, y), want, 2e-6);
    }
  }
  CHECK_REJECTED("eps", mean(executor, poisson_options{true, false, -1}, x, y));
}

TEST_CASE("the Poisson loss keeps its edge cases through the pipeline") {
  const auto executor = make_executor();
  const auto out = array<>::poisoned(2);
  const poisson_nll<link::identity> rate_input;

  transform_into(executor, out, rate_input, array<fp16>{0, 0}, array<fp16>{0, 4});
  check_close(out.read(), {0, 73.682723});

  transform_into(executor, out, rate_input, array<>{-1, 2}, array<>{0, 3});
  check_close(out.read(), {nan, -0.07944156}, 3e-6);  // 2 - 3 log 2 cancels 25-fold.
  CHECK(std::isnan(sum(executor, rate_input, array<>{-1, 2}, array<>{0, 3})));

  const array<> large{1e6, 1e7};
  transform_into(executor, out, poisson_nll<link::identity, constant::stirling>{}, large, large);
  check_close(out.read(), {7.826693802, 8.977986349});

  check_close(mean(executor, poisson_nll{}, array<fp16>{12, 0, 0, 0}, array<fp16>{1, 0, 0, 0}), 40686.448);
}

TEST_CASE("an empty sum is 0 and an empty mean is NaN") {
  const auto executor = make_executor();
  const auto none = view(static_cast<const float*>(nullptr), 0);
  CHECK(sum(executor, poisson_nll{}, none, none) == 0);
  CHECK(std::isnan(mean(executor, poisson_nll{}, none, none)));
}

TEST_CASE("a long sum does not drift") {
  const auto executor = make_executor();
  const example::buffer<float> x(executor, std::vector<float>(1 << 25, 0.1F));
  CHECK(sum(executor, l1{}, x, 0) == 3355443.25F);
}

struct affine {
  LOSSFOLD_HD float operator()(float a, float b, float c, float d, float e) const {
    return a * b + c * d + e;
  }
};

struct is_positive {
  LOSSFOLD_HD bool operator()(float x) const { return x > 0; }
};

TEST_CASE("numbers, one-element arrays and views are operands, in any number") {
  const auto executor = make_executor();
  constexpr index_t size = 10001;
  const array<> x(numbers(size, 2));
  const array<bf16> scalar{3};
  const array<std::uint8_t> small_scalar{7};
  CHECK(sum(executor, affine{}, x.slice(0, size), scalar, 0.5, x, small_scalar) == size * (6 + 1 + 7));
  CHECK(sum(executor, square{}, 3) == 9);
  CHECK(mean(executor, is_positive{}, array<>{1, -1, 2, 3}) == 0.75F);
}

TEST_CASE("a span is an operand") {
#if __has_include(<cuda/std/span>)
  const array<> x{1, 2, 4};
  CHECK(sum(make_executor(), identity{}, cuda::std::span<const float>(x.data(), 2)) == 3);
#else
  SKIP("no span without the CUDA Toolkit");
#endif
}

TEST_CASE("a result is narrowed once, to the output's type") {
  const auto executor = make_executor();
  const array<> x(numbers(20000, 1000));
  const array<fp16> narrow{0};
  mean_into(executor, narrow, identity{}, x);
  CHECK(narrow.read()[0] == 1000);  // The sum is far beyond a half.

  const auto elements = array<bf16>::poisoned(20000);
  transform_into(executor, elements, square{}, x);
  CHECK(elements.read() == numbers(20000, 999424));
}

TEST_CASE("bad arguments throw before anything is written, and leave the executor working") {
  const auto executor = make_executor();
  const array<> x{0, 0, 0};
  const auto out = array<>::poisoned(3);
  const auto one = out.slice(0, 1);
  float* const null = nullptr;
  auto* const odd = reinterpret_cast<float*>(reinterpret_cast<char*>(x.data()) + 1);
  const poisson_nll loss;

  CHECK_REJECTED("operand 2 has shape (2), which does not broadcast with (3)",
                 sum_into(executor, one, loss, x, x.slice(0, 2)));
  CHECK_REJECTED("operand 1 is a null pointer", sum_into(executor, one, loss, view(null, 3), x));
  CHECK_REJECTED("the output is a null pointer", sum_into(executor, view(null, 1), loss, x, x));
  CHECK_REJECTED("operand 2 has a negative size", sum_into(executor, one, loss, x, x.slice(0, -1)));
  CHECK_REJECTED("not aligned", sum_into(executor, one, loss, view(odd, 1), x));
  CHECK_REJECTED("the output has shape (2)", sum_into(executor, out.slice(0, 2), loss, x, x));
  CHECK_REJECTED("the output has shape (0)", sum_into(executor, out.slice(0, 0), loss, x, x));
  CHECK_REJECTED("transform_into needs the operands' shape, (3)", transform_into(executor, one, loss, x, x));
  CHECK_REJECTED("overlaps operand 1",
                 transform_into(executor, out.slice(1, 2), loss, out.slice(0, 2), x.slice(0, 2)));
  CHECK_REJECTED("overlaps operand 2", sum_into(executor, one, loss, x, one));

  CHECK(out.read() == numbers(3, out.poison));
  CHECK(sum(executor, loss, x, x) == 3);
}

TEST_CASE("a transform may overwrite its operands") {
  const auto executor = make_executor();
  const numbers items(10007, 5);
  const array<> x(items);
  transform_into(executor, x, poisson_nll{}, array<>(numbers(items.size(), 0)), x);
  CHECK(x.read() == numbers(items.size(), 1));
  const array<> y{1, 2, 3};
  transform_into(executor, y, poisson_nll{}, y, y);
  check_close(y.read(), {std::exp(1.0) - 1, std::exp(2.0) - 4, std::exp(3.0) - 9}, 2e-6);
}

TEST_CASE("a mean in double is the correctly rounded quotient") {
  const auto executor = make_executor();
  numbers items(200);
  for (std::size_t i = 0; i < items.size(); ++i) items[i] = static_cast<double>(i * i % 97);
  const array<double> x(items);
  numbers got;
  numbers want;
  double total = 0;
  for (index_t size = 1; size <= 200; ++size) {
    total += items[size - 1];
    got.push_back(mean(executor, identity{}, x.slice(0, size)));
    want.push_back(total / static_cast<double>(size));
  }
  CHECK(got == want);
  CHECK(mean(executor, identity{}, array<double>{1, -inf, 2}) == -inf);
}

}  // namespace
}  // namespace lossfold::test
