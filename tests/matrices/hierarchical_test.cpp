// Hierarchical matrices. A sample of each product's rows is checked in double, with none of the library's
// code.
#include <array>
#include <functional>
#include <numeric>

#if defined(__CUDACC__)
#include <lossfold/hierarchical.cuh>
#endif

#include "matrices/support.hpp"

namespace lossfold::test {
namespace {

constexpr index_t just_hierarchical = 8200;
constexpr index_t many_points = default_executor::on_device ? 60000 : 12000;

void skip_if_unoptimised() {
#if defined(__SANITIZE_ADDRESS__)
  SKIP("it would take minutes under AddressSanitizer");
#endif
}

using place = std::array<double, 3>;
//! From a point's index, and numbers that are uniform from 0 to 1, and normal.
using cloud_shape = std::function<place(index_t i, const double* u, const double* n)>;

place in_cube(index_t /*i*/, const double* u, const double* /*n*/) { return {u[0], u[1], u[2]}; }

place in_clusters(index_t i, const double* /*u*/, const double* n) {
  const auto k = static_cast<double>(i % 7);
  const double width = 0.1 * std::pow(0.3, k);
  return {std::sin(k) / 2 + width * n[0], std::cos(2 * k) / 2 + width * n[1], k / 7 + width * n[2]};
}

template <class T = float>
table<T> scattered(example::random_source& random, index_t count, index_t dimension,
                   const cloud_shape& shape = in_cube) {
  const numbers uniform = random.uniform<double>(3 * count, 0, 1), normal = random.normal<double>(3 * count);
  numbers items;
  for (index_t i = 0; i < count; ++i) {
    const place point = shape(i, &uniform[3 * i], &normal[3 * i]);
    items.insert(items.end(), point.begin(), point.begin() + dimension);
  }
  return {count, dimension, items};
}

//! Even sides are signed, and odd ones positive.
template <class T = float>
table<T> mixed_sides(example::random_source& random, index_t rows, index_t sides = 2) {
  numbers items = random.normal<double>(rows * sides);
  for (index_t i = 0; i < rows * sides; ++i) items[i] = i % sides % 2 == 0 ? items[i] : std::abs(items[i]);
  return {rows, sides, items};
}

//! The greatest relative error of a side, over rows from the first to the last.
template <class T, class Formula>
double error_of_rows(const numbers& product, const table<T>& x, const table<T>& y, const table<T>& v,
                     const Formula& of_distance, const numbers& lengthscales = {}) {
  constexpr index_t samples = 100;
  numbers points, got;
  for (index_t i = 0; i < samples; ++i) {
    const index_t row = i * (x.rows - 1) / (samples - 1);
    for (index_t d = 0; d < x.columns; ++d) points.push_back(x(row, d));
    for (index_t side = 0; side < v.columns; ++side) got.push_back(product[row * v.columns + side]);
  }
  const numbers want =
      dense_product(dense(table<T>(samples, x.columns, points), y, of_distance, lengthscales), samples, v);
  double worst = 0;
  for (index_t side = 0; side < v.columns; ++side) {
    numbers own, exact;
    for (index_t i = side; i < samples * v.columns; i += v.columns) {
      own.push_back(got[i]);
      exact.push_back(want[i]);
    }
    const double error = relative_error(own, exact);
    worst = error <= worst || std::isnan(worst) ? worst : error;
  }
  return worst;
}

template <class Operator, class T>
numbers product_of(const Operator& matrix, const table<T>& v) {
  const auto out = table<T>::poisoned(matrix.rows(), v.columns);
  multiply_into(make_executor(), out.all(), matrix, v.all());
  return out.stored.read();
}

template <class Operator, class T, class Formula>
void check_operator(const Operator& matrix, const table<T>& x, const table<T>& y, const Formula& of_distance,
                    index_t sides = 2, const numbers& lengthscales = {}) {
  example::random_source random;
  const auto v = mixed_sides<T>(random, y.rows, sides);
  CAPTURE(matrix.order(), matrix.error_estimate());
  CHECK(matrix.order() > 0);
  CHECK(matrix.error_estimate() <= matrix.tolerance());
  CHECK(error_of_rows(product_of(matrix, v), x, y, v, of_distance, lengthscales) <= matrix.tolerance());
}

double inverse_distance(double r) { return r == 0 ? 0 : 1 / r; }

TEST_CASE("a hierarchical product meets its tolerance on any cloud", "[pairwise][hierarchical][large]") {
  skip_if_unoptimised();
  const std::pair<const char*, cloud_shape> shapes[] = {
      {"uniform", in_cube},
      {"normal", [](index_t, const double*, const double* n) { return place{n[0] / 4, n[1] / 4, n[2] / 4}; }},
      {"clusters", in_clusters},
      {"a sphere",
       [](index_t, const double*, const double* n) {
         const double r = 2 * std::hypot(n[0], n[1], n[2]);
         return place{n[0] / r, n[1] / r, n[2] / r};
       }},
      {"a plane", [](index_t, const double* u, const double*) { return place{u[0], 0, u[1]}; }},
      {"a line", [](index_t, const double* u, const double*) { return place{u[0], u[0] / 2, 1 - u[0]}; }},
      {"repeated points",
       [](index_t i, const double* u, const double*) {
         return i % 3 == 0 ? place{0, 0, 0} : place{std::round(9 * u[0]) / 9, std::round(9 * u[1]) / 9, 0.5};
       }},
      {"a far outlier",
       [](index_t i, const double* u, const double*) { return place{i == 5 ? 1e12 : u[0], u[1], u[2]}; }},
      {"a large offset",
       [](index_t, const double* u, const double*) { return place{1e6 + u[0], u[1] - 3e4, 1023.5 + u[2]}; }}};
  const auto executor = make_executor();
  for (const auto& shape : shapes) {
    CAPTURE(shape.first);
    example::random_source random;
    const auto x = scattered(random, many_points, 3, shape.second);
    const auto potential =
        hierarchical(executor, kernel_matrix(inverse_distance_kernel{}, x.all(), x.all()), 1e-4);
    check_operator(potential, x, x, inverse_distance);
    check_operator(potential.with_kernel(gaussian_kernel{0.1}), x, x, gaussian(0.1));
    CHECK(potential.bytes() < 100 * many_points);
  }
}

TEST_CASE("a hierarchical product meets each tolerance at any lengthscale",
          "[pairwise][hierarchical][large]") {
  skip_if_unoptimised();
  example::random_source random;
  for (const index_t dimension : {1, 2, 3}) {
    const auto x = scattered(random, many_points, dimension);
    const auto matrix = kernel_matrix(gaussian_kernel{}, x.all(), x.all());
    for (const double tolerance : {1e-2, 1e-5}) {
      const auto first = hierarchical(make_executor(), matrix, tolerance);
      for (const double lengthscale : {1e-3, 3e-2, 0.3, 10.0}) {
        CAPTURE(dimension, tolerance, lengthscale);
        check_operator(first.with_kernel(gaussian_kernel{lengthscale}), x, x, gaussian(lengthscale));
      }
    }
  }
}

TEST_CASE("a hierarchical product in double reaches 1e-10", "[pairwise][hierarchical][large]") {
  skip_if_unoptimised();
  example::random_source random;
  for (const index_t dimension : {1, 2, 3}) {
    CAPTURE(dimension);
    const auto x = scattered<double>(random, many_points, dimension, in_clusters);
    const auto matrix =
        hierarchical(make_executor(), kernel_matrix(gaussian_kernel{0.3}, x.all(), x.all()), 1e-10);
    check_operator(matrix, x, x, gaussian(0.3), dimension == 2 ? 9 : 2);
    if (dimension < 3) {
      check_operator(parameter_derivative(matrix), x, x,
                     [](double r) { return gaussian(0.3)(r) * r * r / std::pow(0.3, 3); });
    }
  }
}

TEST_CASE("a rectangular hierarchical matrix has its transpose, and takes many sides",
          "[pairwise][hierarchical]") {
  example::random_source random;
  const auto x = scattered(random, 5000, 2), y = scattered(random, 14000, 2, in_clusters);
  const auto matrix =
      hierarchical(make_executor(), kernel_matrix(gaussian_kernel{0.2}, x.all(), y.all()), 1e-3);
  check_operator(matrix, x, y, gaussian(0.2), 19);
  check_operator(matrix.transposed(), y, x, gaussian(0.2), 1);

  // Few rows have a weight, so the reference is short.
  const table<> v = table<>::uniform(random, y.rows, 17, 0, 1);
  constexpr index_t weighted = 20;
  numbers weights = random.uniform<double>(weighted * v.columns, 0, 1);
  const numbers slopes = dense(table<>(weighted, 2, numbers(x.items.begin(), x.items.begin() + 2 * weighted)),
                               y, [](double r) { return gaussian(0.2)(r) * r * r / std::pow(0.2, 3); });
  const numbers by_side = dense_product(slopes, weighted, v);
  weights.resize(x.rows * v.columns);
  const table<> u(x.rows, v.columns, weights);
  const auto gradient = array<>::poisoned(1);
  parameter_gradient_into(make_executor(), gradient, matrix, u.all(), v.all());
  check_close(gradient.read()[0], std::inner_product(by_side.begin(), by_side.end(), weights.begin(), 0.0),
              1e-3);
}

TEST_CASE("a hierarchical matrix is checked on the few rows that hold its products",
          "[pairwise][hierarchical]") {
  example::random_source random;
  const auto y = scattered(random, 2000, 1);
  const auto v = mixed_sides(random, y.rows);
  const auto error_with = [&](const auto& kernel, const auto& formula, const numbers& near) {
    numbers places = random.uniform<double>(50000, 100, 101);
    std::copy(near.begin(), near.end(), places.begin() + 777);
    const table<> x(50000, 1, places);
    const numbers product =
        product_of(hierarchical(make_executor(), kernel_matrix(kernel, x.all(), y.all()), 1e-4), v);
    return error_of_rows(numbers(&product[2 * 777], &product[2 * 781]), table<>(4, 1, near), y, v, formula);
  };
  for (const double gap : {0.0, 0.1, 0.3, 0.5, 1.0}) {
    for (const double lengthscale : {0.1, 0.3}) {
      CAPTURE(gap, lengthscale);
      const numbers near{1 + gap, 1.01 + gap, 1.02 + gap, 1.03 + gap};
      CHECK(error_with(gaussian_kernel{lengthscale}, gaussian(lengthscale), near) <= 1e-4);
    }
  }
  // Only the sources at the very edge are within reach, and no proxy is.
  const auto cut = [](double r) { return r < 1 ? 1 / (1 + 50 * r * r) : 0; };
  CHECK(error_with(cut_kernel{1}, cut, {1.995, 1.996, 1.997, 1.998}) <= 1e-4);
}

TEST_CASE("a hierarchical matrix of one set is symmetric, and repeats its bits", "[pairwise][hierarchical]") {
  skip_if_unoptimised();
  example::random_source random;
  const auto x = scattered(random, just_hierarchical, 3, in_clusters);
  const auto exact = kernel_matrix(inverse_distance_kernel{}, x.all(), x.all());
  const auto matrix = hierarchical(make_executor(), exact, 1e-2);
  check_operator(matrix, x, x, inverse_distance, 1);

  // Entries between a few points, which a loose tolerance leaves far from exact.
  constexpr index_t picks = 6, pitch = 1301;
  numbers units(x.rows * picks);
  for (index_t i = 0; i < picks; ++i) units[i * pitch * picks + i] = 1;
  const table<> v(x.rows, picks, units);
  const numbers columns = product_of(matrix, v);
  CHECK(relative_error(columns, product_of(exact, v)) > 1e-7);
  for (index_t i = 0; i < picks; ++i) {
    for (index_t j = 0; j < i; ++j)
      check_close(columns[i * pitch * picks + j], columns[j * pitch * picks + i], 3e-6);
  }
#if defined(__CUDACC__)
  const auto other = make_executor();
#else
  const host_executor other(1);
#endif
  CHECK(product_of(hierarchical(other, exact, 1e-2), v) == columns);
}

TEST_CASE("a hierarchical matrix stands for the exact one in solves and Gaussian processes",
          "[pairwise][hierarchical][large]") {
  skip_if_unoptimised();
  const auto executor = make_executor();
  example::random_source random;
  const auto x = scattered<double>(random, just_hierarchical, 2),
             fresh = scattered<double>(random, just_hierarchical, 2);
  numbers noisy = random.normal<double>(x.rows, 0.5);
  for (index_t i = 0; i < x.rows; ++i) noisy[i] += std::sin(4 * x(i, 0)) * x(i, 1);
  const table<double> y(x.rows, 1, noisy);
  const numbers scales{0.4, 0.9};
  const array<double> lengthscales(scales);
  const auto exact = kernel_matrix(with_lengthscales(matern52_kernel{}, lengthscales), x.all(), x.all());
  const auto matrix = lf::hierarchical(executor, exact, 1e-7);
  const auto formula = [](double r) { return matern52(r, 1); };

  const auto factor = table<double>::poisoned(x.rows, 60), solution = table<double>::poisoned(x.rows, 1);
  pivoted_cholesky_into(executor, factor.all(), matrix);
  CHECK(conjugate_gradient(executor, solution.all(), matrix, 2.0, y.all(), {1e-6}, factor.all()).converged);
  const table<double> weights(x.rows, 1, solution.stored.read());
  for (index_t i = 0; i < x.rows; ++i) noisy[i] -= 2 * weights(i, 0);
  CHECK(error_of_rows(noisy, x, x, weights, formula, scales) < 1e-4);

  estimate_options options{1e-3, 100, 100, 2};
  options.exact_points = 0;
  const gaussian_process process(matrix, y.stored, 0.125, 0.25);
  const likelihood fit = log_marginal_likelihood(executor, process, options);
  const likelihood want =
      log_marginal_likelihood(executor, gaussian_process(exact, y.stored, 0.125, 0.25), options);
  CHECK(fit.value != want.value);
  check_close({fit.value, fit.by_variance, fit.by_noise}, {want.value, want.by_variance, want.by_noise},
              1e-4);
  check_close(fit.by_parameters, want.by_parameters, 1e-4);
  check_close(log_determinant(executor, matrix, 2.0, options).value,
              log_determinant(executor, exact, 2.0, options).value, 1e-6);

  const auto means = array<double>::poisoned(fresh.rows);
  options.tolerance = 1e-5;
  for (const bool trusts_hierarchy : {false, true}) {
    options.trusts_hierarchy = trusts_hierarchy;
    CHECK(predict(executor, means, process, fresh.all(), options).converged);
    CHECK(error_of_rows(means.read(), fresh, x, weights, formula, scales) < 1e-4);
  }

  // It keeps the lengthscales that it was checked with, until it is given the kernel again.
  lengthscales.assign({0.5, 0.05});
  check_operator(matrix, x, x, formula, 1, scales);
  check_operator(matrix.with_kernel(exact.kernel), x, x, formula, 1, {0.5, 0.05});
}

TEST_CASE("a hierarchical solve's residual is that of the exact matrix", "[pairwise][hierarchical]") {
  skip_if_unoptimised();
  const auto executor = make_executor();
  example::random_source random;
  const auto x = scattered<double>(random, just_hierarchical, 1), b = mixed_sides<double>(random, x.rows, 1);
  const auto a = table<double>::poisoned(x.rows, 1);
  const auto exact = kernel_matrix(gaussian_kernel{0.05}, x.all(), x.all());
  const auto matrix = hierarchical(executor, exact, 1e-4);
  const auto true_residual = [&](double lambda) {
    const numbers solution = a.stored.read();
    numbers image = product_of(exact, table<double>(x.rows, 1, solution));
    for (index_t i = 0; i < x.rows; ++i) image[i] += lambda * solution[i];
    return relative_error(image, b.items);
  };
  for (const double tolerance : {1e-4, 1e-8}) {
    const solve_report report = conjugate_gradient(executor, a.all(), matrix, 0.1, b.all(), {tolerance});
    CHECK(report.residual <= tolerance);
    CHECK(true_residual(0.1) <= 1.05 * report.residual);
  }

  solve_options options{1e-4, 20};
  options.may_stop_short = true;
  const solve_report report = conjugate_gradient(executor, a.all(), matrix, 1e-9, b.all(), options);
  CHECK(!report.converged);
  CHECK(true_residual(1e-9) <= 1.05 * report.residual);
}

TEST_CASE("a small hierarchical matrix takes the exact product", "[pairwise][hierarchical]") {
  example::random_source random;
  for (const index_t rows : {0, 1, 300}) {
    const auto x = scattered(random, rows, 3), y = scattered(random, 500, 3), v = mixed_sides(random, 500);
    const auto exact = kernel_matrix(inverse_distance_kernel{}, x.all(), y.all());
    const auto matrix = hierarchical(make_executor(), exact, 1e-2);
    CHECK(matrix.order() == 0);
    CHECK(product_of(matrix, v) == product_of(exact, v));
  }
}

TEST_CASE("the inverse distance is 0 for coincident points, and has its derivative",
          "[pairwise][hierarchical]") {
  const table<> x(1, 2, {0, 0}), y(5, 2, {0, 0, 3, 4, 1e-30, 0, 1e30, 0, nan, 0});
  const auto entries = array<>::poisoned(5);
  entries_into(make_executor(), entries.as({1, 5}),
               kernel_matrix(inverse_distance_kernel{}, x.all(), y.all()));
  check_close(entries.read(), {0, 0.2, 0, 0, nan});
  const auto at_five = inverse_distance_kernel{}(detail::variable<detail::dual<double, 1, 2>>(25.0, 0));
  check_close({at_five.tangents[0].first, at_five.tangents[0].second}, {-0.5 / 125, 0.75 / 3125});
}

TEST_CASE("a hierarchical matrix names what it cannot do", "[pairwise][hierarchical]") {
  const auto executor = make_executor();
  example::random_source random;
  const auto x = scattered(random, just_hierarchical, 1);
  const auto build = [&](const cut_kernel& kernel, const auto& rows, const auto& columns, double tolerance) {
    return hierarchical(executor, kernel_matrix(kernel, rows.all(), columns.all()), tolerance);
  };
  const auto smooth = build({2}, x, x, 1e-4);
  check_operator(smooth, x, x, [](double r) { return 1 / (1 + 50 * r * r); });
  CHECK_REJECTED("not smooth away from 0", smooth.with_kernel(cut_kernel{0.3F}));
  CHECK_REJECTED("products are not finite", smooth.with_kernel(cut_kernel{2, static_cast<float>(inf)}));

  const table<> few(3, 1, {0, 1, 2}), bad(3, 1, {0, inf, nan}), wide(1, 4, {1, 2, 3, 4});
  CHECK_REJECTED("row point 1 is not finite", build({2}, bad, few, 1e-3));
  CHECK_REJECTED("column point 1 is not finite", build({2}, few, bad, 1e-3));
  CHECK_REJECTED("1 to 3 dimensions, not 4", build({2}, wide, wide, 1e-3));
  CHECK_REJECTED("use points in double", build({2}, few, few, 1e-6));
  for (const double tolerance : {0.0, 1.0, nan})
    CHECK_REJECTED("between 0 and 1", build({2}, few, few, tolerance));
  const auto endless = view(few.stored.data(), {(index_t{1} << 30) + 1, 1}, {0, 1});
  CHECK_REJECTED("at most 2^30",
                 hierarchical(executor, kernel_matrix(cut_kernel{2}, endless, endless), 1e-3));
  CHECK_REJECTED("a row for each column", multiply_into(executor, few.stored, smooth, few.stored));
}

#if defined(__CUDACC__)
TEST_CASE("a hierarchical product can be captured, and building cannot", "[pairwise][hierarchical]") {
  const owned_stream stream;
  const device_executor gpu{stream.handle};
  example::random_source random;
  const auto x = scattered(random, just_hierarchical, 2), v = mixed_sides(random, just_hierarchical, 1);
  const auto given = array<>::poisoned(x.rows), out = array<>::poisoned(x.rows);
  const auto exact = kernel_matrix(gaussian_kernel{0.1}, x.all(), x.all());
  const auto matrix = hierarchical(make_executor(), exact, 1e-4);

  const auto replay = capture(stream.handle, [&] {
    multiply_into(gpu, out, matrix, given);
    CHECK_REJECTED("being captured", hierarchical(gpu, exact, 1e-4));
  });
  given.assign(v.stored.to_host());
  replay();
  CHECK(out.read() == product_of(matrix, v));
}
#endif

}  // namespace
}  // namespace lossfold::test
