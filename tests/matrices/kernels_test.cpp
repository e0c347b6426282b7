// Each kernel against its textbook formula, and derivatives against differences of that formula.
#include "matrices/support.hpp"

namespace lossfold::test {
namespace {

struct cauchy_kernel {
  double width;

  [[nodiscard]] lf::values<double, 1> parameters() const { return {width}; }

  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance, T scale) const {
    return 1 / (1 + squared_distance / (scale * scale));
  }
};

// `formula(distance, parameter)`, where the parameter is number `Index`. The diagonal is at distance zero.
template <class T, int Index = 0, class Kernel, class Formula>
void check_entries(const Kernel& kernel, const Formula& formula) {
  const auto executor = make_executor();
  example::random_source random;
  const auto x = table<T>::cloud(random, 20, 3);
  const auto matrix = kernel_matrix(kernel, x.all(), x.all());
  const double parameter = kernel.parameters()[Index];
  const auto out = table<T>::poisoned(20, 20);
  entries_into(executor, out.all(), matrix);
  check_close(out.stored.read(), dense(x, x, [&](double r) { return formula(r, parameter); }),
              product_tolerance<T>);
  entries_into(executor, out.all(), parameter_derivative<Index>(matrix));
  const numbers slopes =
      dense(x, x, [&](double r) { return slope([&](double p) { return formula(r, p); }, parameter); });
  CHECK(relative_error(out.stored.read(), slopes) < std::max(product_tolerance<T>, 1e-9));
}

TEMPLATE_TEST_CASE("each kernel and its derivatives by its parameters", "[pairwise]", float, double) {
  const auto rational = [](double r, double l, double alpha) {
    return std::pow(1 + r * r / (2 * alpha * l * l), -alpha);
  };
  check_entries<TestType>(gaussian_kernel{0.8}, [](double r, double l) { return gaussian(l)(r); });
  check_entries<TestType>(laplacian_kernel{0.8}, [](double r, double l) { return std::exp(-r / l); });
  check_entries<TestType>(matern32_kernel{0.8}, [](double r, double l) {
    return (1 + std::sqrt(3.0) * r / l) * std::exp(-std::sqrt(3.0) * r / l);
  });
  check_entries<TestType>(matern52_kernel{0.8}, matern52);
  check_entries<TestType>(rational_quadratic_kernel{0.8, 0.6},
                          [&](double r, double l) { return rational(r, l, 0.6); });
  check_entries<TestType, 1>(rational_quadratic_kernel{0.8, 0.6},
                             [&](double r, double alpha) { return rational(r, 0.8, alpha); });
  check_entries<TestType>(cauchy_kernel{0.8}, [](double r, double w) { return w * w / (w * w + r * r); });
}

TEST_CASE("a product's derivative by the lengthscale", "[pairwise]") {
  const auto executor = make_executor();
  example::random_source random;
  const auto x = table<double>::cloud(random, 90, 3);
  const auto v = table<double>::uniform(random, 90, 1, 0.5, 2);
  const auto out = array<double>::poisoned(90);
  const auto matrix = kernel_matrix(gaussian_kernel{0.8}, x.all(), x.all());
  lf::multiply_into(executor, out, lf::parameter_derivative<0>(matrix), v.stored);
  const numbers slopes = dense(x, x, [](double r) { return gaussian(0.8)(r) * r * r / std::pow(0.8, 3); });
  check_close(out.read(), dense_product(slopes, 90, v), 1e-13);
}

// `partial(i, j, d)` is the derivative of entry `[i][j]` by coordinate `d` of row point `i`.
template <class T, class Partial>
numbers dense_gradient(const table<T>& x, const table<T>& v, const Partial& partial) {
  numbers gradient(x.rows * v.columns * x.columns);
  for (index_t k = 0; k < static_cast<index_t>(gradient.size()); ++k) {
    for (index_t j = 0; j < v.rows; ++j) {
      gradient[k] += partial(k / x.columns / v.columns, j, k % x.columns) * v(j, k / x.columns % v.columns);
    }
  }
  return gradient;
}

TEMPLATE_TEST_CASE("a product's derivatives by the row points", "[pairwise]", float, double) {
  const auto executor = make_executor();
  example::random_source random;
  for (const index_t dimension : {1, 3, 8, 19}) {
    CAPTURE(dimension);
    const auto x = table<TestType>::cloud(random, 35, dimension, 100);
    const auto y = table<TestType>::cloud(random, 270, dimension, 100);
    const auto v = table<TestType>::uniform(random, 270, 2, -1, 2);
    const auto out = array<TestType>::poisoned(35 * 2 * dimension);
    row_gradient_into(executor, out.as({35, 2, dimension}),
                      kernel_matrix(matern52_kernel{0.8}, x.all(), y.all()), v.all());
    const numbers factors = dense(x, y, [](double r) {
      const double s = std::sqrt(5.0) * r / 0.8;
      return -5 / (3 * 0.64) * (1 + s) * std::exp(-s);
    });
    const numbers want = dense_gradient(
        x, v, [&](index_t i, index_t j, index_t d) { return factors[i * 270 + j] * (x(i, d) - y(j, d)); });
    CHECK(relative_error(out.read(), want) < product_tolerance<TestType>);
  }
}

TEST_CASE("a cusp at distance zero leaves the gradient finite", "[pairwise]") {
  const auto executor = make_executor();
  const table<> x(1, 2, {0, 0}), y(2, 2, {0, 0, 3, 4});
  const array<> v{1, 1};
  const auto matrix = kernel_matrix(laplacian_kernel{1}, x.all(), y.all());
  const auto value = array<>::poisoned(1), gradient = array<>::poisoned(2);
  multiply_into(executor, value, matrix, v);
  check_close(value.read(), {1.006737947});
  CHECK_REJECTED("the shape of the row points", row_gradient_into(executor, gradient, matrix, v));
  CHECK_REJECTED("must have (1, 1, 2)", row_gradient_into(executor, gradient.as({2, 1, 1}), matrix, v));
  row_gradient_into(executor, gradient.as({1, 2}), matrix, v);
  check_close(gradient.read(), {0.004042768, 0.005390358}, 2e-6);
}

TEST_CASE("derivatives of a kernel of two points", "[pairwise]") {
  const auto executor = make_executor();
  example::random_source random;
  const auto x = table<>::uniform(random, 12, 11, 0, 1);
  const auto y = table<>::uniform(random, 12, 11, 0, 1);
  const auto v = table<>::uniform(random, 12, 1, 0.5, 2);
  const auto matrix = kernel_matrix(skewed_kernel{0.5}, x.all(), y.all());
  const auto root = [&](index_t i, index_t j) { return skewed_root(x, i, y, j, 0.5); };
  const auto by_x = [&](index_t i, index_t j, index_t d) { return 4 * root(i, j) * x(i, d) * y(j, d); };
  const auto by_y = [&](index_t j, index_t i, index_t d) { return 2 * root(i, j) * x(i, d) * x(i, d); };

  const auto out = table<>::poisoned(12, 11);
  row_gradient_into(executor, out.all(), matrix, v.stored);
  check_close(out.stored.read(), dense_gradient(x, v, by_x), 2e-6);
  row_gradient_into(executor, out.all(), matrix.transposed(), v.stored);
  check_close(out.stored.read(), dense_gradient(y, v, by_y), 2e-6);
  check_close(entry(executor, parameter_derivative(matrix), 3, 5), 2 * root(3, 5));
}

}  // namespace
}  // namespace lossfold::test
