// Log-determinants and Gaussian processes, against dense algebra in double and against scikit-learn.
#include <numeric>

#include "pairwise/support.hpp"

namespace lossfold::test {
namespace {

constexpr index_t observations = 200;
constexpr double log_two_pi = 1.8378770664093453;

//! The points and targets of scikit_learn_reference.py.
template <class T>
table<T> lattice(index_t first, index_t count) {
  numbers items;
  for (index_t i = first; i < first + count; ++i) {
    for (const double square : {2, 3})
      items.push_back(std::fmod(static_cast<double>(i) * std::sqrt(square), 1));
  }
  return {count, 2, items};
}

template <class T>
table<T> targets_at(const table<T>& x) {
  numbers items;
  for (index_t i = 0; i < x.rows; ++i)
    items.push_back(std::sin(5 * x(i, 0)) + x(i, 1) + 0.3 * std::sin(1000.0 * static_cast<double>(i * i)));
  return {x.rows, 1, items};
}

numbers with_diagonal(numbers entries, double factor, const numbers& diagonal) {
  for (double& entry : entries) entry *= factor;
  for (std::size_t i = 0; i < diagonal.size(); ++i) entries[i * (diagonal.size() + 1)] += diagonal[i];
  return entries;
}

double dot(const numbers& a, const numbers& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

estimate_options probing(index_t rank, int probes, double tolerance, std::uint64_t seed = 0) {
  return {tolerance, 1000, rank, probes, seed};
}

TEMPLATE_TEST_CASE("a log-determinant is exact with a full factor, and follows its seed", "[pairwise]", float,
                   double) {
  const auto executor = make_executor();
  const auto x = lattice<TestType>(1, observations);
  const auto matrix = kernel_matrix(gaussian_kernel{0.2}, x.all(), x.all());
  example::random_source random;
  const auto lambda = table<TestType>::uniform(random, observations, 1, 0.05, 2);
  const numbers entries = dense(x, x, gaussian(0.2));

  const lf::estimate found = lf::log_determinant(executor, matrix, lambda.stored);
  CHECK(found.solves.converged);
  const double error = std::abs(
      found.value - dense_solve(with_diagonal(entries, 1, lambda.items), lambda.items).log_determinant);
  CHECK(error <= 4 * found.standard_error);
  CHECK(found.standard_error < (std::is_same_v<TestType, float> ? 2e-3 : 1e-9));

  const auto rough = [&](std::uint64_t seed) {
    return log_determinant(executor, matrix, 0.1, probing(20, 3, 0.1, seed)).value;
  };
  CHECK(rough(1) == rough(1));
  CHECK(rough(1) != rough(2));
}

TEST_CASE("a log-determinant's standard error is that of its results", "[pairwise][repeated]") {
  const auto executor = make_executor();
  const auto x = lattice<float>(1, 60);
  const auto matrix = kernel_matrix(gaussian_kernel{0.2}, x.all(), x.all());
  const numbers lambda(60, 0.1);
  const double exact =
      dense_solve(with_diagonal(dense(x, x, gaussian(0.2)), 1, lambda), lambda).log_determinant;
  for (const index_t rank : {0, 12}) {
    constexpr int runs = 40;
    double sum = 0;
    double squares = 0;
    for (int seed = 0; seed < runs; ++seed) {
      const estimate found = log_determinant(executor, matrix, 0.1, probing(rank, 20, 1e-2, seed));
      const double score = (found.value - exact) / found.standard_error;
      sum += score;
      squares += score * score;
    }
    CAPTURE(rank, sum, squares);
    CHECK(std::abs(sum) < 3.5 * std::sqrt(runs));
    CHECK((squares > runs / 2.2 && squares < runs * 2.2));
  }

  // Solves that are cut short say so, and widen it.
  estimate_options hasty = probing(0, 64, 1e-2);
  hasty.max_iterations = 1;
  const estimate found = log_determinant(executor, matrix, 0.1, hasty);
  CHECK_FALSE(found.solves.converged);
  CHECK(std::abs(found.value - exact) < 2 * found.standard_error);
}

TEST_CASE("a Gaussian process agrees with scikit-learn", "[pairwise]") {
  const auto executor = make_executor();
  const auto x = lattice<float>(1, observations);
  const auto y = targets_at(x);
  const array<> lengthscales{0.3, 0.8};
  const auto kernel = lf::with_lengthscales(lf::matern52_kernel{}, lengthscales);
  const lf::gaussian_process process(lf::kernel_matrix(kernel, x.all(), x.all()), y.stored, 1.5, 0.05);

  // The gradient keeps the scatter of its probes however good the factor is.
  const likelihood fit = log_marginal_likelihood(executor, process, probing(observations, 400, 1e-3));
  CHECK(fit.solves.converged);
  CHECK(std::abs(fit.value + 5.880668043) < 2e-3);
  REQUIRE(fit.by_parameters.size() == 3);
  check_close({fit.by_variance, fit.by_parameters[1], fit.by_parameters[2], fit.by_noise},
              {-6.682950983, 64.234882189, 17.980322583, -305.680572686}, 0.05);
  check_close(fit.by_parameters[0], 0.3 * fit.by_parameters[1] + 0.8 * fit.by_parameters[2], 1e-4);

  const auto points = lattice<float>(observations + 1, 3);
  const auto means = array<>::poisoned(3), variances = array<>::poisoned(3);
  CHECK(predict(executor, means, variances, process, points.all(), probing(30, 2, 1e-4)).converged);
  check_close(means.read(), {1.129529782, 0.645069356, 1.039493464}, 2e-4);
  check_close(variances.read(), {0.007425415, 0.007021621, 0.006588835}, 2e-4);
}

TEST_CASE("a Gaussian process with each point's noise agrees with dense algebra", "[pairwise]") {
  const auto executor = make_executor();
  constexpr index_t count = 50;
  const auto x = lattice<double>(1, count);
  const auto y = targets_at(x);
  example::random_source random;
  const auto own_noise = table<double>::uniform(random, count, 1, 0, 0.1);
  const gaussian_process process(kernel_matrix(gaussian_kernel{0.15}, x.all(), x.all()), y.stored, 4, 0.2,
                                 own_noise.stored);
  const auto covariance = [&](double lengthscale, double variance, double noise) {
    numbers diagonal = own_noise.items;
    for (double& item : diagonal) item += noise;
    return with_diagonal(dense(x, x, gaussian(lengthscale)), variance, diagonal);
  };
  const auto exact = [&](double lengthscale, double variance, double noise) {
    const auto [weights, determinant] = dense_solve(covariance(lengthscale, variance, noise), y.items);
    return -(dot(weights, y.items) + determinant + count * log_two_pi) / 2;
  };

  int iterations = 0;
  estimate_options options = probing(25, 500, 1e-6);
  options.progress = [&](int iteration, double /*residual*/) {
    iterations += iteration == iterations + 1 ? 1 : 1000000;
  };
  const likelihood fit = log_marginal_likelihood(executor, process, options);
  CHECK((iterations > fit.solves.iterations && iterations <= 32 * fit.solves.iterations));
  CHECK(std::abs(fit.value - exact(0.15, 4, 0.2)) < 4 * fit.standard_error);
  CHECK(fit.standard_error < 0.2);
  check_close({fit.by_parameters.at(0), fit.by_variance, fit.by_noise},
              {slope([&](double l) { return exact(l, 4, 0.2); }, 0.15),
               slope([&](double v) { return exact(0.15, v, 0.2); }, 4),
               slope([&](double n) { return exact(0.15, 4, n); }, 0.2)},
              0.05);

  // More points than a panel holds, and the last is so far that the prior stands.
  numbers items = lattice<double>(count + 1, 19).items;
  items.back() = 1000;
  const table<double> points(19, 2, items);
  const numbers cross = dense(points, x, gaussian(0.15));
  numbers want_means, want_variances;
  for (auto row = cross.begin(); row != cross.end(); row += count) {
    const numbers own(row, row + count);
    const numbers weights = dense_solve(covariance(0.15, 4, 0.2), own).solution;
    want_means.push_back(4 * dot(weights, y.items));
    want_variances.push_back(4 - 16 * dot(weights, own));
  }
  const auto means = array<double>::poisoned(19), variances = array<double>::poisoned(19),
             alone = array<double>::poisoned(19);
  CHECK(predict(executor, means, variances, process, points.all(), probing(10, 2, 1e-11)).converged);
  CHECK(predict(executor, alone, process, points.all(), probing(10, 2, 1e-11)).converged);
  check_close(means.read(), want_means, 1e-8);
  check_close(variances.read(), want_variances, 1e-8);
  CHECK(alone.read() == means.read());
}

TEST_CASE("estimates refuse bad arguments, and report targets that are not finite", "[pairwise]") {
  const auto executor = make_executor();
  const array<double> x{0, 1, 2}, y{1, nan, 3}, negative{0, -1, 0};
  const auto matrix = kernel_matrix(gaussian_kernel{1}, x, x);
  CHECK_REJECTED("lambda must be finite and positive", log_determinant(executor, matrix, 0));
  CHECK_REJECTED("lambda must be finite and positive", log_determinant(executor, matrix, x));
  CHECK_REJECTED("square", log_determinant(executor, matrix.block(0, 0, 2, 3), 1));
  CHECK_REJECTED("at least 2 probes", log_determinant(executor, matrix, 1, probing(1, 1, 0.1)));
  CHECK_REJECTED("the rank is negative", log_determinant(executor, matrix, 1, probing(-1, 2, 0.1)));
  CHECK_REJECTED("the tolerance", log_determinant(executor, matrix, 1, probing(1, 2, 1)));
  CHECK(log_determinant(executor, matrix.block(0, 0, 0, 0), 1).value == 0);

  CHECK_REJECTED("the variance must", log_marginal_likelihood(executor, gaussian_process(matrix, x, 0, 1)));
  CHECK_REJECTED("the noise must",
                 log_marginal_likelihood(executor, gaussian_process(matrix, x, 1, 0.5, negative)));
  CHECK_REJECTED("targets is 2 x 1",
                 log_marginal_likelihood(executor, gaussian_process(matrix, x.slice(0, 2), 1, 1)));
  const gaussian_process process(matrix, y, 1, 1);
  const auto out = array<double>::poisoned(3);
  CHECK_REJECTED("overlaps", predict(executor, out, out, process, x));
  CHECK_REJECTED("the dimension of the process's points", predict(executor, out, process, x.as({1, 3})));
  CHECK(out.read() == numbers(3, array<>::poison));

  const likelihood fit = log_marginal_likelihood(executor, process);
  CHECK_FALSE(fit.solves.converged);
  check_close({fit.value, fit.by_noise, fit.by_variance, fit.by_parameters.at(0)}, numbers(4, nan));
  CHECK_FALSE(predict(executor, out, process, x).converged);
  check_close(out.read(), numbers(3, nan));
}

}  // namespace
}  // namespace lossfold::test
