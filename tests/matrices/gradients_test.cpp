// Lengthscales for each dimension, derivatives by all parameters at once, and those through logsumexp.
#include <numeric>

#include "matrices/support.hpp"

namespace lossfold::test {
namespace {

double bilinear(const table<>& u, const numbers& entries, const table<>& v) {
  const numbers product = dense_product(entries, u.rows, v);
  return std::inner_product(product.begin(), product.end(), u.items.begin(), 0.0);
}

TEST_CASE("each dimension has its lengthscale, in products and in all derivatives", "[pairwise]") {
  const auto executor = make_executor();
  example::random_source random;
  for (const index_t dimension : {1, 3, 8, 19}) {
    CAPTURE(dimension);
    const auto lengthscales = table<>::uniform(random, dimension, 1, 0.3, 2);
    // Far from the origin, and with the rows among the columns.
    const auto y = table<>::cloud(random, 150, dimension, 1000);
    const table<> x(35, dimension, numbers(y.items.begin(), y.items.begin() + 35 * dimension));
    const auto matrix =
        kernel_matrix(with_lengthscales(matern52_kernel{0.8}, lengthscales.stored), x.all(), y.all());
    // Parameter 0 is the kernel's own.
    const auto entries_with = [&](index_t parameter, double change) {
      numbers scales = lengthscales.items;
      if (parameter > 0) scales[parameter - 1] += change;
      return dense(x, y, [&](double r) { return matern52(r, parameter == 0 ? 0.8 + change : 0.8); }, scales);
    };

    for (const index_t sides : {1, 18}) {
      const auto u = table<>::uniform(random, 35, sides, 0.5, 2);
      const auto v = table<>::uniform(random, 150, sides, 0.5, 2);
      const auto out = table<>::poisoned(35, sides);
      multiply_into(executor, out.all(), matrix, v.all());
      check_close(out.stored.read(), dense_product(entries_with(0, 0), 35, v), 2e-6);

      const auto gradient = array<>::poisoned(1 + dimension);
      lf::parameter_gradient_into(executor, gradient, matrix, u.all(), v.all());
      numbers want;
      for (index_t p = 0; p <= dimension; ++p)
        want.push_back(slope([&](double change) { return bilinear(u, entries_with(p, change), v); }, 0));
      check_close(gradient.read(), want, 2e-6);
    }

    const auto v = table<>::uniform(random, 150, 1, 0.5, 2);
    const auto by_points = table<>::poisoned(35, dimension);
    row_gradient_into(executor, by_points.all(), matrix, v.stored);
    table<> moved = table<>::poisoned(1, dimension);
    numbers want;
    for (index_t i = 0; i < 35 * dimension; ++i) {
      want.push_back(slope(
          [&](double change) {
            std::copy_n(x.items.begin() + i / dimension * dimension, dimension, moved.items.begin());
            moved.items[i % dimension] += change;
            return dense_product(
                dense(moved, y, [](double r) { return matern52(r, 0.8); }, lengthscales.items), 1, v)[0];
          },
          0));
    }
    CHECK(relative_error(by_points.stored.read(), want) < 2e-6);
    check_close(entry(executor, parameter_derivative(matrix), 2, 40),
                slope([&](double change) { return entries_with(0, change)[2 * 150 + 40]; }, 0), 2e-6);
  }
}

TEST_CASE("all of a kernel's parameters have their derivatives from one sweep", "[pairwise]") {
  const auto executor = make_executor();
  example::random_source random;
  const auto x = table<>::uniform(random, 40, 2, 0, 1);
  const auto u = table<>::uniform(random, 40, 1, 0.5, 2);
  const auto gradient = array<>::poisoned(2);
  const auto matrix = kernel_matrix(rational_quadratic_kernel{0.8, 0.6}, x.all(), x.all());
  parameter_gradient_into(executor, gradient, matrix, u.stored, u.stored);
  const auto form = [&](double l, double alpha) {
    return bilinear(
        u, dense(x, x, [=](double r) { return std::pow(1 + r * r / (2 * alpha * l * l), -alpha); }), u);
  };
  check_close(gradient.read(),
              {slope([&](double l) { return form(l, 0.6); }, 0.8),
               slope([&](double alpha) { return form(0.8, alpha); }, 0.6)},
              2e-6);

  CHECK_REJECTED("one item for each of the kernel's parameters",
                 parameter_gradient_into(executor, gradient.slice(0, 1), matrix, u.stored, u.stored));
  CHECK_REJECTED("the left-hand side is 3 x 1",
                 parameter_gradient_into(executor, gradient, matrix, u.stored.slice(0, 3), u.stored));
  parameter_gradient_into(executor, gradient, matrix.block(0, 0, 0, 40), u.stored.slice(0, 0), u.stored);
  CHECK(gradient.read() == numbers{0, 0});

  double want = 0;
  for (index_t k = 0; k < 40 * 40; ++k)
    want += 2 * skewed_root(x, k / 40, x, k % 40, 0.5) * u(k / 40, 0) * u(k % 40, 0);
  parameter_gradient_into(executor, gradient.slice(0, 1), kernel_matrix(skewed_kernel{0.5}, x.all(), x.all()),
                          u.stored, u.stored);
  check_close(gradient.read()[0], want, 2e-6);
}

TEST_CASE("lengthscales that are not positive throw, or on a GPU give NaN where nothing waits",
          "[pairwise]") {
  const auto executor = make_executor();
  const table<> x(2, 2, {0, 0, 1, 1}), v(2, 1, {1, 1});
  const auto out = table<>::poisoned(2, 1);
  const auto scaled_by = [&](const array<>& lengthscales) {
    return kernel_matrix(with_lengthscales(matern52_kernel{}, lengthscales), x.all(), x.all());
  };
  CHECK_REJECTED("one for each of the points' coordinates",
                 multiply_into(executor, out.all(), scaled_by({1, 1, 1}), v.all()));
  for (const double bad : {0.0, -1.0, nan}) {
    const array<> lengthscales{1, bad};
    CHECK_REJECTED("lengthscale 1 must be positive",
                   conjugate_gradient(executor, out.all(), scaled_by(lengthscales), 1, v.all()));
    const auto call = [&] { multiply_into(executor, out.all(), scaled_by(lengthscales), v.all()); };
    if (default_executor::on_device) {
      call();
    } else {
      CHECK_REJECTED("lengthscale 1 must be positive", call());
    }
    check_close(out.stored.read(), numbers(2, default_executor::on_device ? nan : array<>::poison));
  }
}

TEST_CASE("the points' derivatives through logsumexp", "[pairwise]") {
  const auto executor = make_executor();
  example::random_source random;
  for (const index_t dimension : {2, 11}) {
    const auto x = table<>::cloud(random, 30, dimension), y = table<>::cloud(random, 400, dimension);
    // Their exponentials overflow, and the first column has no mass.
    numbers logarithms = random.uniform<double>(400, 100, 103);
    logarithms[0] = -inf;
    const table<> potentials(400, 1, logarithms);
    const auto& potential = potentials.stored;
    const auto costs = kernel_matrix(squared_distance_kernel{}, x.all(), y.all());
    const auto by_points = table<>::poisoned(30, dimension);
    lf::row_gradient_into(executor, by_points.all(), lf::reducer::logsumexp{}, costs, log_weight{},
                          potential);

    const numbers squares = dense(x, y, [](double r) { return r * r; });
    numbers want;
    for (index_t k = 0; k < 30 * dimension; ++k) {
      const index_t i = k / dimension;
      double mass = 0;
      double moment = 0;
      for (index_t j = 0; j < 400; ++j) {
        const double share = std::exp(potentials(j, 0) - squares[i * 400 + j]);
        mass += share;
        moment += share * -2 * (x.items[k] - y(j, k % dimension));
      }
      want.push_back(moment / mass);
    }
    CHECK(relative_error(by_points.stored.read(), want) < 2e-6);
  }
}

TEST_CASE("the shares of a logsumexp sum to 1 at any size of its terms", "[pairwise]") {
  const auto executor = make_executor();
  const table<> x(1, 2, {0, 0});
  const auto by_x = table<>::poisoned(1, 2);
  const auto slopes = [&](double reach, const array<>& potential) {
    const table<> y(3, 2, {reach, 0, 0, reach, 0, 2 * reach});
    const auto costs = kernel_matrix(squared_distance_kernel{}, x.all(), y.all());
    row_gradient_into(executor, by_x.all(), reducer::logsumexp{}, costs, log_weight{}, potential);
    return by_x.stored.read();
  };
  for (const double reach : {4096.0, 1e6, 1e15}) check_close(slopes(reach, {0, 0, 0}), {reach, reach});
  CHECK(slopes(1, {-inf, -inf, -inf}) == numbers{0, 0});
}

}  // namespace
}  // namespace lossfold::test
