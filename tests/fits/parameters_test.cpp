#include <array>

#include "fits/support.hpp"

namespace lossfold::test {
namespace {

//! A loss with each kind of second derivative: of a product, a quotient, a root, a logarithm and a chain.
struct peak_on_slope {
  template <class T>
  LOSSFOLD_HD T operator()(const values<T, 5>& p, T x) const {
    const T z = (x - p[1]) / lf::sqrt(p[2]);
    return -lf::log(p[0] * lf::exp(-z * z / 2) + p[3] + p[4] * x);
  }
};

const auto peak_loss = weighted(ignore_nan(peak_on_slope{}));  // NOLINT(*-throwing-static-initialization)

using five = std::array<long double, 5>;
const five peak_parameters{2, 0.5, 0.25, 1.5, -0.25};

//! The reference derivatives, by central differences in long double.
struct peak_reference {
  reference_sums value{1};
  reference_sums gradient{5};
  reference_sums hessian{25};

  void add(long double x, long double weight = 1) {
    constexpr long double step = 0x1p-14L;
    const auto at = [&](int i, int along_i, int j, int along_j) {
      five p = peak_parameters;
      p[i] += along_i * step;
      p[j] += along_j * step;
      return -weight * std::log(p[0] * std::exp(-(x - p[1]) * (x - p[1]) / p[2] / 2) + p[3] + p[4] * x);
    };
    value.add(0, at(0, 0, 0, 0), weight);
    for (int i = 0; i < 5; ++i) {
      gradient.add(i, (at(i, 1, 0, 0) - at(i, -1, 0, 0)) / (2 * step), weight);
      for (int j = 0; j <= i; ++j) {
        const long double curvature =
            (at(i, 1, j, 1) - at(i, 1, j, -1) - at(i, -1, j, 1) + at(i, -1, j, -1)) / (4 * step * step);
        hessian.add(5 * i + j, curvature, weight);
        if (j < i) hessian.add(5 * j + i, curvature, weight);
      }
    }
  }
};

struct peak_outputs {
  array<> theta{numbers(peak_parameters.begin(), peak_parameters.end())};
  array<> gradient = array<>::poisoned(5);
  array<> hessian = array<>::poisoned(25);

  [[nodiscard]] auto request() const {
    return with_full_hessian(parameters<5>(theta), gradient, hessian.as({5, 5}));
  }

  void check(double value, const peak_reference& want, double factor = 1, double scale = 1) const {
    want.value.check({value}, 2e-6, factor);
    want.gradient.check(gradient.read(), 2e-6, factor * scale);
    want.hessian.check(hessian.read(), 2e-6, factor * scale);
    check_symmetric(hessian.read(), 5);
  }
};

TEST_CASE("parameters have their gradient and whole Hessian, for flat and strided data", "[fits]") {
  const auto executor = make_executor();
  const peak_outputs fit;
  const array<> one{1};
  for (const index_t rows : {1, 7, 1500}) {
    CAPTURE(rows);
    const array<> x(uniform_numbers(rows * 23, -1, 2, 1));
    const numbers items = x.read();
    peak_reference all;
    peak_reference some;
    for (index_t i = 0; i < rows * 23; ++i) {
      all.add(items[i]);
      if (i % 23 < 20 && i % 23 % 2 == 0) some.add(items[i]);
    }
    fit.check(sum(executor, peak_loss, fit.request(), view(x.data(), {10, rows}, {2, 23}), one), some);
    const auto flat = x.as({rows * 23});
    fit.check(sum(executor, peak_loss, fit.request(), flat, one), all);
    const numbers before = fit.hessian.read();
    const double count = static_cast<double>(rows) * 23;
    fit.check(mean(executor, peak_loss, fit.request(), flat, one, grad_scale(3)), all, 1 / count, 3);
    CHECK(reduce(executor, reducer::partial{}, peak_loss, fit.request(), flat, one).weight == count);
    CHECK(fit.hessian.read() == before);
  }
}

TEST_CASE("adaptors drop and weight the derivatives by parameters", "[fits]") {
  const auto executor = make_executor();
  const peak_outputs fit;
  peak_reference want;
  want.add(0.25, 2);
  want.add(1.5, 0.5);
  const array<> x{0.25, nan, 1.5, 100};  // The last has no logarithm.
  fit.check(mean(executor, peak_loss, fit.request(), x.as({4}), array<>{2, 1, 0.5, 0}), want, 1 / 2.5);

  for (const index_t size : {0, 4}) {
    CHECK(std::isnan(mean(executor, peak_loss, fit.request(), x.as({size}), array<>{0})));
    CHECK(fit.gradient.read() == numbers(5, 0));
    CHECK(fit.hessian.read() == numbers(25, 0));
  }
}

//! The square of a sum, in which parameter `i` has the factor `x + i`.
template <int N>
struct squared_combination {
  template <class T>
  LOSSFOLD_HD T operator()(T x, const values<T, N>& p) const {
    T total = 0;
    for (int i = 0; i < N; ++i) total += p[i] * (x + i);
    return total * total / 2;
  }
};

template <int N>
void check_combination(const array<>& x, const array<>& theta, const numbers& gradient,
                       const numbers& hessian) {
  reference_sums slopes(N);
  reference_sums curvatures(N * N);
  const numbers p = theta.read();
  for (const long double item : x.read()) {
    long double total = 0;
    for (int i = 0; i < N; ++i) total += p[i] * (item + i);
    for (int i = 0; i < N; ++i) slopes.add(i, total * (item + i));
    for (int i = 0; i < N * N; ++i)
      curvatures.add(i, (item + i / N) * (item + i % N));  // NOLINT(*-integer-division)
  }
  slopes.check(gradient, 1e-6);
  if (!hessian.empty()) curvatures.check(hessian, 1e-6);
}

TEST_CASE("the most parameters: 16 with the Hessian, and 64 with the gradient", "[fits]") {
  const auto executor = make_executor();
  const array<> x(uniform_numbers(3001, 0, 1, 2));
  const array<> sixteen(uniform_numbers(16, 0, 1, 3));
  const auto gradient = array<>::poisoned(16);
  const auto hessian = array<>::poisoned(256);
  sum(executor, squared_combination<16>{}, view(x.data(), {3001}, {1}),
      with_full_hessian(parameters<16>(sixteen), gradient, hessian));
  check_combination<16>(x, sixteen, gradient.read(), hessian.read());

  const array<> many(uniform_numbers(64, 0, 1, 4));
  const array<> overwritten(many.read());
  sum(executor, squared_combination<64>{}, x, with_grad(parameters<64>(overwritten), overwritten));
  check_combination<64>(x, many, overwritten.read(), {});
}

struct picked_slope {
  template <class T>
  LOSSFOLD_HD T operator()(const values<T, 2>& p, T x, std::int64_t label) const {
    return lf::select(label % 2 == 0, p[0], p[1]) * x;
  }
};

TEST_CASE("parameters without derivatives serve any call, and leave integers whole", "[fits]") {
  const auto executor = make_executor();
  const array<double> theta{0.1, -1, 7};
  const array<> x{1, 2, 3};
  const array<std::int64_t> labels{0, 0x1p40 + 1, 2};
  const auto terms = array<double>::poisoned(3);
  const auto dx = array<double>::poisoned(3);
  const auto every_other = parameters<2>(view(theta.data(), {2}, {2}));
  transform_into(executor, terms, picked_slope{}, every_other, with_grad(x, dx), labels);
  CHECK(terms.read() == numbers{0.1, 14, 0.1 * 3});
  CHECK(dx.read() == numbers{0.1, 7, 0.1});
  CHECK_REJECTED("overlaps operand 1", transform_into(executor, terms, picked_slope{}, every_other,
                                                      with_grad(x, theta.slice(2, 1)), labels));
}

TEST_CASE("bad arrays beside parameters are refused before anything is written", "[fits]") {
  const auto executor = make_executor();
  const peak_outputs fit;
  const array<> x{1, 2, 3};
  const auto call = [&](flat_view<float> theta, flat_view<float> gradient, const dims& shape) {
    return sum(executor, peak_loss, with_full_hessian(parameters<5>(theta), gradient, fit.hessian.as(shape)),
               x.as({3}), x);
  };
  const auto theta = fit.theta.slice(0, 5);
  const auto gradient = fit.gradient.slice(0, 5);
  CHECK_REJECTED("the number of parameters is 5", call(fit.theta.slice(0, 4), gradient, {5, 5}));
  CHECK_REJECTED("the number of coefficients is 5", call(theta, fit.gradient.slice(0, 4), {5, 5}));
  CHECK_REJECTED("needs (5, 5)", call(theta, gradient, {5}));
  CHECK_REJECTED("overlaps the gradient", call(theta, fit.hessian.slice(3, 5), {5, 5}));
  CHECK_REJECTED("need one number",
                 sum_into(executor, array<>::poisoned(3), peak_loss, fit.request(), x.as({3}), x));
  CHECK(fit.hessian.read() == numbers(25, array<>::poison));
}

struct six_scalars {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T a, T b, T c, T d, T e, T f) const {
    return x * (a * a + 2 * b * b + 3 * c * c + 4 * d * d + 5 * e * e + 6 * f * f);
  }
};

TEST_CASE("six operands have second derivatives over an axis", "[fits]") {
  const auto executor = make_executor();
  constexpr index_t rows = 700;
  constexpr index_t columns = 6;
  const array<> x(uniform_numbers(rows * columns, 0, 1, 5));
  const array<> ones(numbers(columns, 1));
  const auto found = array<>::poisoned(12 * columns);
  const auto of = [&](index_t i) {
    return with_hessian(ones, found.slice(2 * i * columns, columns),
                        found.slice((2 * i + 1) * columns, columns));
  };
  sum(executor, six_scalars{}, x.as({rows, columns}), of(0), of(1), of(2), of(3), of(4), of(5));
  reference_sums want(12 * columns);
  const numbers items = x.read();
  for (index_t i = 0; i < rows * columns; ++i) {
    for (index_t k = 0; k < 12; ++k)
      want.add(k * columns + i % columns, static_cast<double>(k + 2 - k % 2) * items[i]);
  }
  want.check(found.read(), 1e-6);
}

}  // namespace
}  // namespace lossfold::test
