// Conjugate gradients and randomly pivoted Cholesky.
#include <numeric>

#include "matrices/support.hpp"

namespace lossfold::test {
namespace {

constexpr index_t size = 300;
constexpr double lambda = 0.05;

template <class T>
struct ridge_problem {
  default_executor executor = make_executor();
  example::random_source random;
  table<T> x = table<T>::cloud(random, size, 2);
  table<T> b = table<T>::uniform(random, size, 1, -1, 2);
  array<T> a = array<T>::poisoned(size);
  kernel_matrix<gaussian_kernel, T> matrix{gaussian_kernel{0.4}, x.all(), x.all()};

  [[nodiscard]] numbers shifted() const {
    numbers entries = dense(x, x, gaussian(0.4));
    for (index_t i = 0; i < size; ++i) entries[i * size + i] += lambda;
    return entries;
  }

  [[nodiscard]] double residual() const {
    return relative_error(dense_product(shifted(), size, table<T>(size, 1, a.read())), b.items);
  }

  [[nodiscard]] solve_report solve(const solve_options& options) const {
    return conjugate_gradient(executor, a, matrix, lambda, b.stored, options);
  }

  // The relative error of the factor's square, which is column-major.
  [[nodiscard]] double approximation_error(const numbers& factor) const {
    numbers square(size * size);
    for (auto column = factor.begin(); column != factor.end(); column += size) {
      for (index_t k = 0; k < size * size; ++k) square[k] += column[k / size] * column[k % size];
    }
    return relative_error(square, dense(x, x, gaussian(0.4)));
  }

  [[nodiscard]] numbers factorize(index_t rank, unsigned seed) const {
    const auto factor = array<T>::poisoned(size * rank);
    pivoted_cholesky_into(executor, view(factor.data(), {size, rank}, {1, size}), matrix, seed);
    return factor.read();
  }
};

TEMPLATE_TEST_CASE("the solve agrees with a dense one, and a preconditioner shortens it", "[pairwise]", float,
                   double) {
  const ridge_problem<TestType> problem;
  const numbers exact = dense_solve(problem.shifted(), problem.b.items).solution;
  std::vector<int> seen;
  solve_options options;
  options.tolerance = std::is_same_v<TestType, float> ? 1e-4 : 1e-10;
  options.progress = [&](int iteration, double /*residual*/) { seen.push_back(iteration); };
  const auto check_solved = [&](const solve_report& report) {
    CAPTURE(report.iterations, report.residual);
    CHECK(report.converged);
    CHECK(report.residual <= options.tolerance);
    CHECK(problem.residual() < 1.2 * options.tolerance);
    CHECK(relative_error(problem.a.read(), exact) < 2 * options.tolerance);
  };

  const solve_report plain = problem.solve(options);
  check_solved(plain);
  std::vector<int> counted(plain.iterations);
  std::iota(counted.begin(), counted.end(), 1);
  CHECK(seen == counted);

  options.warm_start = true;
  CHECK(problem.solve(options).iterations == 0);
  options.warm_start = false;

  for (const index_t rank : {0, 50}) {
    const auto factor = table<TestType>::poisoned(size, rank);
    pivoted_cholesky_into(problem.executor, factor.all(), problem.matrix);
    problem.a.assign(std::vector<TestType>(size, 7));
    const solve_report report = conjugate_gradient(problem.executor, problem.a, problem.matrix, lambda,
                                                   problem.b.stored, options, factor.all());
    check_solved(report);
    CHECK(report.iterations <= (rank == 0 ? plain.iterations : plain.iterations / 5));
  }
}

TEMPLATE_TEST_CASE("many right-hand sides each converge by their own residual, with a lambda for each point",
                   "[pairwise]", float, double) {
  const auto executor = make_executor();
  example::random_source random;
  constexpr index_t rows = 90, sides = 19;
  const auto x = table<TestType>::cloud(random, rows, 2);
  const auto lambdas = table<TestType>::uniform(random, rows, 1, 0.05, 3);
  numbers entries = dense(x, x, gaussian(0.4));
  for (index_t i = 0; i < rows; ++i) entries[i * rows + i] += lambdas(i, 0);
  // Of very different sizes; side 1 is zero, and side 17 has a NaN.
  numbers items = random.uniform<double>(rows * sides, -1, 2);
  for (index_t k = 0; k < rows * sides; ++k) items[k] *= k % sides == 1 ? 0 : std::pow(100.0, k % sides - 9);
  items[17] = nan;
  const table<TestType> b(rows, sides, items);
  const auto matrix = kernel_matrix(gaussian_kernel{0.4}, x.all(), x.all());
  const auto factor = table<TestType>::poisoned(rows, 21);
  pivoted_cholesky_into(executor, factor.all(), matrix);

  std::vector<solve_report> reports;
  solve_options options;
  options.tolerance = std::is_same_v<TestType, float> ? 1e-5 : 1e-11;
  options.side_reports = &reports;
  options.may_stop_short = true;
  std::vector<int> iterations;
  for (const bool is_preconditioned : {false, true}) {
    const auto a = table<TestType>::poisoned(rows, sides);
    const solve_report all =
        is_preconditioned
            ? conjugate_gradient(executor, a.all(), matrix, lambdas.stored, b.all(), options, factor.all())
            : conjugate_gradient(executor, a.all(), matrix, lambdas.stored, b.all(), options);
    CHECK((!all.converged && std::isnan(all.residual)));
    iterations.push_back(all.iterations);
    REQUIRE(reports.size() == sides);
    const numbers found = a.stored.read();
    for (index_t side = 0; side < sides; ++side) {
      CAPTURE(is_preconditioned, side);
      numbers right, solution;
      for (index_t i = 0; i < rows; ++i) {
        right.push_back(b(i, side));
        solution.push_back(found[i * sides + side]);
      }
      CHECK(reports[side].converged == (side != 17));
      CHECK(reports[side].iterations <= (side == 1 || side == 17 ? 0 : all.iterations));
      if (side == 1 || side == 17) {
        check_close(solution, numbers(rows, side == 1 ? 0 : nan));
      } else {
        CHECK(relative_error(dense_product(entries, rows, table<double>(rows, 1, solution)), right) <
              1.2 * options.tolerance);
      }
    }
  }
  CHECK(iterations[1] <= iterations[0] / 2);

  const auto a = table<TestType>::poisoned(rows, sides);
  CHECK_REJECTED("lambda is 3 x 1",
                 conjugate_gradient(executor, a.all(), matrix, lambdas.stored.slice(0, 3), b.all()));
  for (const double bad : {-1.0, inf, nan}) {
    numbers spoiled = lambdas.items;
    spoiled.back() = bad;
    CHECK_REJECTED("lambda must be finite",
                   conjugate_gradient(executor, a.all(), matrix, array<TestType>(spoiled), b.all()));
  }
  CHECK(a.stored.read() == a.items);
}

TEST_CASE("a solve that falls short throws, with its cause and its true residual", "[pairwise]") {
  const ridge_problem<float> problem;
  solve_options options;
  options.max_iterations = 5;
  const auto solve = [&] { static_cast<void>(problem.solve(options)); };
  solve_report report = failure_of("after 5 iterations: it ran out of iterations", solve);
  CHECK(report.cause == solve_failure::out_of_iterations);
  check_close(report.residual, problem.residual(), 1e-4);
  options.may_stop_short = true;
  CHECK(problem.solve(options).residual == report.residual);
  CHECK(problem.solve(options).cause == report.cause);

  // The recurrence reaches this tolerance, but no vector of floats does.
  double estimate = 1;
  options = {1e-9, 2000, false, [&](int /*iteration*/, double residual) { estimate = residual; }};
  report = failure_of("out of precision", solve);
  CHECK(estimate <= 1e-9);
  CHECK(report.cause == solve_failure::out_of_precision);
  CHECK(report.iterations < 2000);
  check_close(report.residual, problem.residual(), 0.9);
}

TEMPLATE_TEST_CASE("a solve with a singular or indefinite matrix throws, even if it may stop short",
                   "[pairwise]", float, double) {
  const auto executor = make_executor();
  solve_options options;
  options.may_stop_short = true;
  const array<TestType> twice{0, 0, 1, 1}, b{1, -1, 2, 0}, a{0, 0, 0, 0};
  for (const double lengthscale : {0.01, 0.3, 1.0, 5.0}) {
    CAPTURE(lengthscale);
    const auto singular = kernel_matrix(gaussian_kernel{lengthscale}, twice, twice);
    failure_of("not positive definite", [&] { conjugate_gradient(executor, a, singular, 0, b, options); });
  }

  example::random_source random;
  const auto x = table<TestType>::uniform(random, 30, 2, 0, 3);
  const auto y = table<TestType>::uniform(random, 30, 1, -1, 1), weights = table<TestType>::poisoned(30, 1);
  const auto matrix = kernel_matrix(ring_kernel{}, x.all(), x.all());
  const auto solve = [&] { conjugate_gradient(executor, weights.stored, matrix, 0.01, y.stored, options); };
  CHECK(failure_of("not positive definite", solve).cause == solve_failure::not_positive_definite);
}

TEMPLATE_TEST_CASE("a solve does not depend on the scale of its right-hand side", "[pairwise]", float,
                   double) {
  const auto executor = make_executor();
  const array<TestType> x{0, 0.5, 2};
  const auto matrix = kernel_matrix(gaussian_kernel{1}, x, x);
  for (const double scale :
       std::is_same_v<TestType, float> ? numbers{1e-39, 5e37} : numbers{1e-310, 1e-170, 1e300}) {
    for (const bool warm_start : {false, true}) {
      CAPTURE(scale, warm_start);
      const array<TestType> b{scale, -2 * scale, 3 * scale}, a{1, 1, 1};
      CHECK(conjugate_gradient(executor, a, matrix, 0.25, b, {1e-5, 100, warm_start, {}}).converged);
      check_close(a.read(), {4.3516351 * scale, -5.5474135 * scale, 3.3696414 * scale}, 1e-4);
    }
  }
}

TEST_CASE("a failed solve leaves its best estimate", "[pairwise]") {
  const ridge_problem<float> problem;
  const auto& [executor, random, x, b, a, matrix] = problem;
  const auto factor = table<>::poisoned(size, 50);
  pivoted_cholesky_into(executor, factor.all(), matrix);
  solve_options options;
  options.may_stop_short = true;
  for (const solve_report& report :
       {conjugate_gradient(executor, a, matrix, 1e-6, b.stored, options, factor.all()),
        conjugate_gradient(executor, a, matrix, 1e-6, b.stored, options)}) {
    CHECK_FALSE(report.converged);
    CHECK(report.residual <= 1);
  }

  // The residuals of conjugate gradients rise and fall.
  const ridge_problem<double> exact;
  numbers residuals;
  options.tolerance = 0;
  options.progress = [&](int /*iteration*/, double residual) { residuals.push_back(residual); };
  bool rose = false;
  for (options.max_iterations = 1; options.max_iterations < 20; ++options.max_iterations) {
    residuals = {1};
    const solve_report report = exact.solve(options);
    const double least = *std::min_element(residuals.begin(), residuals.end());
    rose = rose || residuals.back() > 1.01 * least;
    check_close(report.residual, least, 1e-9);
    check_close(exact.residual(), least, 1e-9);
  }
  CHECK(rose);
}

TEST_CASE("solves of zero, of NaN and of nothing, and bad arguments", "[pairwise]") {
  const ridge_problem<float> problem;
  const auto& [executor, random, x, b, a, matrix] = problem;
  CHECK_REJECTED("lambda must be finite and not negative",
                 conjugate_gradient(executor, a, matrix, -1, b.stored));
  CHECK_REJECTED("the tolerance", problem.solve({nan, 1, false, {}}));
  CHECK_REJECTED("max_iterations", problem.solve({1, -1, false, {}}));
  CHECK_REJECTED("square", conjugate_gradient(executor, a, matrix.block(0, 0, 2, 3), 1, b.stored));
  CHECK_REJECTED("square", pivoted_cholesky_into(executor, a, matrix.block(0, 0, 2, 3)));
  CHECK_REJECTED("the factor is 2 x 1", pivoted_cholesky_into(executor, a.slice(0, 2), matrix));
  CHECK_REJECTED("the solution is 2 x 1", conjugate_gradient(executor, a.slice(0, 2), matrix, 1, b.stored));
  CHECK_REJECTED("overlaps the right-hand side", conjugate_gradient(executor, a, matrix, 1, a));
  CHECK_REJECTED("with a preconditioner", conjugate_gradient(executor, a, matrix, 0, b.stored, {}, x.all()));
  CHECK(a.read() == numbers(size, array<>::poison));

  CHECK(conjugate_gradient(executor, a.slice(0, 0), matrix.block(0, 0, 0, 0), 1, a.slice(0, 0)).converged);
  b.stored.assign(std::vector<float>(size, 0));
  CHECK(problem.solve({}).converged);
  CHECK(a.read() == numbers(size, 0));
  b.stored.assign(std::vector<float>(size, NAN));
  const solve_report report = failure_of("not finite", [&] { static_cast<void>(problem.solve({})); });
  CHECK(std::isnan(report.residual));
  check_close(a.read(), numbers(size, nan));
}

TEMPLATE_TEST_CASE("pivoted Cholesky converges to the matrix and follows its seed", "[pairwise]", float,
                   double) {
  const ridge_problem<TestType> problem;
  const numbers factor = problem.factorize(20, 1);
  CHECK(problem.factorize(20, 1) == factor);
  CHECK(problem.factorize(20, 2) != factor);
  CHECK(problem.approximation_error(factor) < 0.05);

  // More columns than the matrix's numerical rank.
  const numbers full = problem.factorize(size, 1);
  CHECK(problem.approximation_error(full) < 1000 * rounding<TestType>);
  CHECK(numbers(full.end() - size, full.end()) == numbers(size, 0));
}

struct diagonal_kernel {
  LOSSFOLD_HD float operator()(point<float> x, point<float> y) const { return x[0] == y[0] ? x[0] : 0; }
};

TEST_CASE("pivots are drawn in proportion to the diagonal", "[pairwise]") {
  const auto executor = make_executor();
  const array<> diagonal{1, 0, 2, 5};
  const index_t draws = 400;
  const auto factors = array<>::poisoned(4 * draws);
  for (index_t seed = 0; seed < draws; ++seed) {
    pivoted_cholesky_into(executor, factors.slice(4 * seed, 4),
                          kernel_matrix(diagonal_kernel{}, diagonal, diagonal), seed);
  }
  numbers chosen(4);
  const numbers items = factors.read();
  for (std::size_t i = 0; i < items.size(); ++i) chosen[i % 4] += items[i] != 0 ? 1 : 0;
  check_close(chosen, {50, 0, 100, 250}, 0.35);
}

TEST_CASE("a round's later pivots are drawn by what the earlier ones leave", "[pairwise][repeated]") {
  // Two points that are nearly one, and a far one. After either of the pair, the other has a fifth left.
  const auto executor = make_executor();
  const array<> x{0, std::sqrt(std::log(1.25)), 50};
  const auto factor = array<>::poisoned(6);
  double without_far = 0;
  for (index_t seed = 0; seed < 900; ++seed) {
    pivoted_cholesky_into(executor, factor.as({3, 2}), kernel_matrix(gaussian_kernel{1}, x, x), seed);
    const numbers items = factor.read();
    without_far += items[4] == 0 && items[5] == 0 ? 1 : 0;
  }
  check_close(without_far, 900 * 2.0 / 3 * 0.2 / 1.2, 0.3);
}

TEST_CASE("a factor of many rows and rounds explains its pivots exactly", "[pairwise][large]") {
  const auto executor = make_executor();
  example::random_source random;
  constexpr index_t rows = 1100, rank = 100;
  const auto x = table<>::cloud(random, rows, 5);
  const auto factor = table<>::poisoned(rows, rank);
  pivoted_cholesky_into(executor, factor.all(), kernel_matrix(gaussian_kernel{0.3}, x.all(), x.all()));
  const numbers items = factor.stored.read();
  index_t explained = 0;
  for (auto row = items.begin(); row != items.end(); row += rank) {
    const double left = 1 - std::inner_product(row, row + rank, row, 0.0);
    REQUIRE(left > -1e-6);
    explained += left < 1e-6 ? 1 : 0;
  }
  CHECK(explained == rank);
}

}  // namespace
}  // namespace lossfold::test
