// Sums and products of kernels, and the periodic kernel, against their formulas and differences of those.
#include "matrices/support.hpp"

namespace lossfold::test {
namespace {

double periodic_formula(double r, double lengthscale, double period) {
  return std::exp(-2 * std::pow(std::sin(std::acos(-1.0) * r / period) / lengthscale, 2));
}

// The derivatives of the sum of all entries of `formula(distance, parameters)`.
template <class T, class Formula>
numbers slopes_of_total(const table<T>& x, const numbers& parameters, const Formula& formula) {
  numbers slopes;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto total = [&](double change) {
      numbers changed = parameters;
      changed[i] *= 1 + change / 100;
      double sum = 0;
      for (const double entry : dense(x, x, [&](double r) { return formula(r, changed); })) sum += entry;
      return sum;
    };
    slopes.push_back(slope(total, 0) * 100 / parameters[i]);
  }
  return slopes;
}

template <class T, int N>
numbers as_numbers(const values<T, N>& items) {
  return {items.items, items.items + N};
}

TEST_CASE("a kernel of 16 parameters, and its derivatives by all of them", "[pairwise]") {
  const auto executor = make_executor();
  const auto kernel = 4400 * lf::gaussian_kernel{67} +
                      5.8 * lf::gaussian_kernel{90} * lf::periodic_kernel{1.3, 1} +
                      0.44 * lf::rational_quadratic_kernel{1.2, 0.78} + 0.032 * lf::gaussian_kernel{0.134};
  const auto longer = (kernel + laplacian_kernel{3} * matern52_kernel{2} * 7) * 0.5 + 9;
  const numbers given{4400, 67, 5.8, 90, 1.3, 1, 0.44, 1.2, 0.78, 0.032, 0.134, 3, 2, 7, 0.5, 9};
  REQUIRE(as_numbers(longer.parameters()) == given);
  const auto formula = [](double r, const numbers& p) {
    const double co2 = p[0] * gaussian(p[1])(r) + p[2] * gaussian(p[3])(r) * periodic_formula(r, p[4], p[5]) +
                       p[6] * std::pow(1 + r * r / (2 * p[8] * p[7] * p[7]), -p[8]) +
                       p[9] * gaussian(p[10])(r);
    return (co2 + std::exp(-r / p[11]) * matern52(r, p[12]) * p[13]) * p[14] + p[15];
  };

  example::random_source random;
  const auto x = table<double>::uniform(random, 30, 1, 1958, 1970);
  const auto matrix = kernel_matrix(longer, x.all(), x.all());
  const auto entries = table<double>::poisoned(30, 30);
  entries_into(executor, entries.all(), matrix);
  check_close(entries.stored.read(), dense(x, x, [&](double r) { return formula(r, given); }), 1e-14);

  const array<double> ones(numbers(30, 1));
  const auto gradient = array<double>::poisoned(16);
  parameter_gradient_into(executor, gradient, matrix, ones, ones);
  check_close(gradient.read(), slopes_of_total(x, given, formula), 1e-4);
}

TEMPLATE_TEST_CASE("the periodic kernel and its slope", "[pairwise]", float, double) {
  using number = detail::dual<TestType, 1, 1>;
  const periodic_kernel kernel{0.75, 2};
  for (const double r : {0.0009765625, 0.25, 1.0, 1.375, 2.0, 1000.5}) {
    CAPTURE(r);
    const number found = kernel(detail::variable<number>(static_cast<TestType>(r * r), 0));
    const double angle = std::acos(-1.0) * std::fmod(r, 2);
    const double value = periodic_formula(std::fmod(r, 2), 0.75, 2);
    check_close(found.value, value, product_tolerance<TestType>);
    const double by_square = value * -std::sin(angle) * std::acos(-1.0) / (0.75 * 0.75) / (2 * r);
    CHECK(std::abs(found.tangents[0].first - by_square) <=
          product_tolerance<TestType> * (std::abs(by_square) + 0.01));
  }
  CHECK(kernel(TestType{0}) == 1);
}

TEST_CASE("a periodic kernel refuses points where it is not positive definite", "[pairwise]") {
  const table<> plane(2, 2, {0, 0, 1, 1});
  const array<> lengthscales{1, 2};
  const auto on_plane = [&](const auto& kernel) { return kernel_matrix(kernel, plane.all(), plane.all()); };
  const char* const message = "not positive definite beyond dimension 1";
  CHECK_REJECTED(message, on_plane(periodic_kernel{}));
  CHECK_REJECTED(message, on_plane(1 + gaussian_kernel{} * periodic_kernel{}));
  CHECK_REJECTED(message, on_plane(2 * with_lengthscales(periodic_kernel{}, lengthscales)));
  CHECK_REJECTED("the period must be finite and positive", periodic_kernel(1, 0));
  CHECK_REJECTED("constant must be finite", nan * gaussian_kernel{});
}

TEST_CASE("a scale goes under the lengthscales of each dimension", "[pairwise]") {
  const auto executor = make_executor();
  const table<> x(2, 2, {0, 0, 3, 8});
  const array<> lengthscales{1, 2};
  const auto kernel = 3 * with_lengthscales(laplacian_kernel{5}, lengthscales) + 1;
  check_close(entry(executor, kernel_matrix(kernel, x.all(), x.all()), 0, 1), 3 * std::exp(-1.0) + 1);
}

struct own_decay {
  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance) const {
    return 1 / (1 + squared_distance);
  }
};

TEST_CASE("kernels of one's own are parts, with or without parameters, and of two points too", "[pairwise]") {
  const auto executor = make_executor();
  CHECK(product_kernel{own_decay{}, sum_kernel{own_decay{}, own_decay{}}}(1.0) == 0.5);

  // The Laplacian's cusp is at the first column.
  const table<> x(1, 2, {1, 2}), y(2, 2, {1, 2, 4, 6});
  const auto matrix = kernel_matrix(skewed_kernel{0.5} + laplacian_kernel{5} * own_decay{}, x.all(), y.all());
  const double root = 0.5 + 4 + 4 * 6;
  const double part = std::exp(-1.0) / 26;
  check_close(entry(executor, matrix, 0, 1), root * root + part);
  check_close(entry(executor, parameter_derivative<1>(matrix), 0, 1), part / 5);

  const auto by_x = table<>::poisoned(1, 2);
  row_gradient_into(executor, by_x.all(), matrix, array<>{1, 0.5});
  const double by_distance = -part * (1.0 / 5 + 10.0 / 26);
  check_close(by_x.stored.read(),
              {4 * 9.5 * 1 + (4 * root * 4 - by_distance * 3 / 5) / 2,
               4 * 9.5 * 4 + (4 * root * 12 - by_distance * 4 / 5) / 2},
              2e-6);
}

}  // namespace
}  // namespace lossfold::test
