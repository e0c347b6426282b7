// Log-determinants and Gaussian processes, against dense algebra in double and against scikit-learn.
#include <functional>
#include <numeric>
#include <utility>

#include "matrices/support.hpp"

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

numbers listed(const likelihood_gradient& gradient) {
  numbers all = gradient.by_parameters;
  all.insert(all.end(), {gradient.by_variance, gradient.by_noise, gradient.by_mean});
  return all;
}

//! With iterations, however few the points are.
estimate_options probing(index_t rank, int probes, double tolerance, std::uint64_t seed = 0) {
  estimate_options options{tolerance, 1000, rank, probes, seed};
  options.exact_points = 0;
  return options;
}

TEMPLATE_TEST_CASE("a log-determinant is exact by default and with a full factor, and follows its seed",
                   "[pairwise]", float, double) {
  const auto executor = make_executor();
  const auto x = lattice<TestType>(1, observations);
  const auto matrix = kernel_matrix(gaussian_kernel{0.2}, x.all(), x.all());
  example::random_source random;
  const auto lambda = table<TestType>::uniform(random, observations, 1, 0.05, 2);
  const numbers entries = dense(x, x, gaussian(0.2));

  const double exact = dense_solve(with_diagonal(entries, 1, lambda.items), lambda.items).log_determinant;
  const lf::estimate found = lf::log_determinant(executor, matrix, lambda.stored);
  check_close({found.value, found.standard_error}, {exact, 0}, 1e-11);

  const estimate probed = log_determinant(executor, matrix, lambda.stored, probing(observations, 15, 1e-2));
  CHECK(std::abs(probed.value - exact) <= 4 * probed.standard_error);
  CHECK(probed.standard_error < (std::is_same_v<TestType, float> ? 2e-3 : 1e-9));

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

  // Solves that may be cut short say so, and widen it.
  estimate_options hasty = probing(0, 64, 1e-2);
  hasty.max_iterations = 1;
  failure_of("out of iterations", [&] { log_determinant(executor, matrix, 0.1, hasty); });
  hasty.may_stop_short = true;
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

  // The points were rounded to float, and scikit-learn's were not.
  const likelihood fit = log_marginal_likelihood(executor, process);
  REQUIRE(fit.by_parameters.size() == 3);
  check_close({fit.value, fit.by_variance, fit.by_parameters[1], fit.by_parameters[2], fit.by_noise},
              {-5.880668043, -6.682950983, 64.234882189, 17.980322583, -305.680572686}, 2e-6);
  check_close(fit.by_parameters[0], 0.3 * fit.by_parameters[1] + 0.8 * fit.by_parameters[2], 1e-7);

  const auto points = lattice<float>(observations + 1, 3);
  const auto means = array<>::poisoned(3), variances = array<>::poisoned(3);
  for (const estimate_options& options : {estimate_options{}, probing(30, 2, 1e-6)}) {
    CHECK(predict(executor, means, variances, process, points.all(), options).converged);
    check_close(means.read(), {1.129529782, 0.645069356, 1.039493464}, 1e-5);
    check_close(variances.read(), {0.007425415, 0.007021621, 0.006588835}, 1e-5);
  }
}

TEST_CASE("a Gaussian process with each point's noise agrees with dense algebra", "[pairwise]") {
  const auto executor = make_executor();
  constexpr index_t count = 50;
  const auto x = lattice<double>(1, count);
  const auto y = targets_at(x);
  example::random_source random;
  const auto own_noise = table<double>::uniform(random, count, 1, 0, 0.1);
  gaussian_process process(kernel_matrix(gaussian_kernel{0.15}, x.all(), x.all()), y.stored, 4, 0.2,
                           own_noise.stored);
  process.mean = 0.7;
  const auto less = [&](double mean) {
    numbers centred = y.items;
    for (double& item : centred) item -= mean;
    return centred;
  };
  const auto covariance = [&](double lengthscale, double variance, double noise) {
    numbers diagonal = own_noise.items;
    for (double& item : diagonal) item += noise;
    return with_diagonal(dense(x, x, gaussian(lengthscale)), variance, diagonal);
  };
  const auto exact = [&](double lengthscale, double variance, double noise, double mean = 0.7) {
    const auto [weights, determinant] = dense_solve(covariance(lengthscale, variance, noise), less(mean));
    return -(dot(weights, less(mean)) + determinant + count * log_two_pi) / 2;
  };

  const numbers gradient{slope([&](double l) { return exact(l, 4, 0.2); }, 0.15),
                         slope([&](double v) { return exact(0.15, v, 0.2); }, 4),
                         slope([&](double n) { return exact(0.15, 4, n); }, 0.2),
                         slope([&](double m) { return exact(0.15, 4, 0.2, m); }, 0.7)};
  const likelihood found = log_marginal_likelihood(executor, process);
  check_close(found.value, exact(0.15, 4, 0.2), 1e-12);
  check_close(listed(found), gradient, 1e-7);
  CHECK(listed(found.gradient_errors) == numbers(4, 0));

  int iterations = 0;
  estimate_options options = probing(25, 500, 1e-6);
  options.progress = [&](int iteration, double /*residual*/) {
    iterations += iteration == iterations + 1 ? 1 : 1000000;
  };
  const likelihood fit = log_marginal_likelihood(executor, process, options);
  CHECK((iterations > fit.solves.iterations && iterations <= 34 * fit.solves.iterations));
  CHECK(std::abs(fit.value - exact(0.15, 4, 0.2)) < 4 * fit.standard_error);
  CHECK(fit.standard_error < 0.2);
  check_close(listed(fit), gradient, 0.05);
  check_close(listed(log_marginal_likelihood(executor, process, probing(count, 2, 1e-2))), gradient, 1e-7);

  // More points than a panel holds, and the last is so far that the prior stands.
  numbers items = lattice<double>(count + 1, 19).items;
  items.back() = 1000;
  const table<double> points(19, 2, items);
  const numbers cross = dense(points, x, gaussian(0.15));
  numbers want_means, want_variances;
  for (auto row = cross.begin(); row != cross.end(); row += count) {
    const numbers own(row, row + count);
    const numbers weights = dense_solve(covariance(0.15, 4, 0.2), own).solution;
    want_means.push_back(0.7 + 4 * dot(weights, less(0.7)));
    want_variances.push_back(4 - 16 * dot(weights, own));
  }
  const auto means = array<double>::poisoned(19), variances = array<double>::poisoned(19),
             alone = array<double>::poisoned(19);
  for (const estimate_options& way : {estimate_options{}, probing(10, 2, 1e-11)}) {
    CHECK(predict(executor, means, variances, process, points.all(), way).converged);
    CHECK(predict(executor, alone, process, points.all(), way).converged);
    check_close(means.read(), want_means, 1e-8);
    check_close(variances.read(), want_variances, 1e-8);
    CHECK(alone.read() == means.read());
  }
}

TEST_CASE("a gradient's errors are those of its results, and fall as the rank grows",
          "[pairwise][repeated]") {
  const auto executor = make_executor();
  const auto x = lattice<double>(1, 90);
  const auto y = targets_at(x);
  const gaussian_process process(kernel_matrix(gaussian_kernel{0.3}, x.all(), x.all()), y.stored, 1, 0.05);
  const numbers exact = listed(log_marginal_likelihood(executor, process));
  double last_miss = inf;
  for (const index_t rank : {10, 35, 60}) {
    constexpr int runs = 20;
    double scores = 0;
    double miss = 0;
    for (int seed = 0; seed < runs; ++seed) {
      const likelihood fit = log_marginal_likelihood(executor, process, probing(rank, 15, 1e-2, seed));
      const numbers found = listed(fit), errors = listed(fit.gradient_errors);
      for (int i = 0; i < 3; ++i) scores += std::pow((found[i] - exact[i]) / errors[i], 2) / (3 * runs);
      CHECK(std::abs(found[3] - exact[3]) <= errors[3] + 1e-10);
      miss += relative_error(found, exact);
    }
    CAPTURE(rank);
    CHECK((scores > 0.3 && scores < 3));
    CHECK(miss < last_miss / 5);
    last_miss = miss;
  }
}

TEST_CASE("predictions need no tuning for raw targets in float with little noise", "[pairwise]") {
  const auto executor = make_executor();
  constexpr index_t count = 150;
  const auto x = lattice<float>(1, count), points = lattice<float>(count + 1, 3);
  numbers temperatures;
  for (index_t i = 0; i < count; ++i) temperatures.push_back(288 + 5 * std::sin(6 * x(i, 0)) * x(i, 1));
  const table<float> y(count, 1, temperatures);
  const array<> lengthscales{2, 4};
  const auto entries = [&](const table<float>& rows) {
    return dense(rows, x, [](double r) { return matern52(r, 1); }, {2, 4});
  };
  // Float would do for the first, and only double for the second.
  for (const double variance : {10.0, 1e5}) {
    const numbers covariance = with_diagonal(entries(x), variance, numbers(count, 0.01));
    const numbers cross = entries(points);
    const gaussian_process process(
        kernel_matrix(with_lengthscales(matern52_kernel{}, lengthscales), x.all(), x.all()), y.stored,
        variance, 0.01);
    for (const estimate_options& options : {estimate_options{}, probing(5, 2, 1e-2)}) {
      const auto means = array<>::poisoned(3), variances = array<>::poisoned(3);
      predict(executor, means, variances, process, points.all(), options);
      for (index_t i = 0; i < points.rows; ++i) {
        CAPTURE(variance, options.exact_points, i);
        const numbers own(cross.begin() + i * count, cross.begin() + (i + 1) * count);
        const numbers weights = dense_solve(covariance, own).solution;
        const double left = variance * (1 - variance * dot(weights, own));
        const double share = options.exact_points > 0 ? 0.01 : 1;
        CHECK(std::abs(means.read()[i] - variance * dot(weights, y.items)) < share * 0.1 * std::sqrt(left));
        check_close(variances.read()[i], left, share * 0.05);
      }
    }
  }
}

TEST_CASE("a Gaussian process with noise of 1e-6 predicts as dense algebra does", "[pairwise][large]") {
  const auto executor = make_executor();
  constexpr index_t count = 1500;
  numbers items, targets(count);
  for (index_t i = 0; i < count; ++i) {
    for (const double prime : {2, 3, 5, 7, 11}) {
      items.push_back(std::fmod(static_cast<double>(i + 1) * std::sqrt(prime), 1));
      targets[i] += std::sin(4 * items.back());
    }
  }
  const table<double> x(count, 5, items), point(1, 5, numbers(5, 0.4));
  const array<double> y(targets), mean{0}, variance{0};
  const gaussian_process process(kernel_matrix(gaussian_kernel{0.5}, x.all(), x.all()), y, 1, 1e-6);
  predict(executor, mean, variance, process, point.all());
  check_close(mean.read(), {4.998855}, 2e-7);
  check_close(std::sqrt(variance.read()[0]), 0.000886, 1e-3);
}

TEST_CASE("a second prediction reuses the solve, until anything changes", "[pairwise]") {
  const auto executor = make_executor();
  const array<double> x{0, 1, 2}, y{1, 2, 4}, own_noise{0, 0, 0}, at{0.5}, mean{0}, fresh_mean{0};
  gaussian_process process(kernel_matrix(gaussian_kernel{1}, x, x), y, 1, 0.1, own_noise);
  int iterations = 0;
  estimate_options options = probing(0, 2, 1e-8);
  options.progress = [&](int /*iteration*/, double /*residual*/) { ++iterations; };
  const std::function<void()> changes[] = {
      [] {},
      [&] { y.assign(numbers{1, 4, 2}); },
      [&] { x.assign(numbers{0, 1, 3}); },
      [&] { own_noise.assign(numbers{0, 1, 0}); },
      [&] { process.matrix.kernel = gaussian_kernel{2}; },
      [&] { process.variance = 2; },
      [&] { process.noise = 0.2; },
      [&] { process.mean = 1; },
  };
  for (const auto& change : changes) {
    change();
    predict(executor, mean, process, at, options);
    CHECK(std::exchange(iterations, 0) > 0);
    predict(executor, mean, process, at, options);
    CHECK(iterations == 0);
    gaussian_process fresh(process.matrix, y, process.variance, process.noise, own_noise);
    fresh.mean = process.mean;
    predict(executor, fresh_mean, fresh, at);
    check_close(mean.read(), fresh_mean.read(), 1e-7);
  }
}

TEST_CASE("a kernel that is not positive definite throws, whatever the noise", "[pairwise]") {
  const auto executor = make_executor();
  example::random_source random;
  const auto x = table<double>::uniform(random, 30, 2, 0, 3);
  const auto y = targets_at(x), means = table<double>::poisoned(30, 1);
  const auto matrix = kernel_matrix(ring_kernel{}, x.all(), x.all());
  for (const double noise : {0.01, 3.0, 1000.0}) {
    for (estimate_options options : {estimate_options{}, probing(10, 2, 1e-2)}) {
      options.may_stop_short = true;
      const gaussian_process process(matrix, y.stored, 1, noise);
      failure_of("not positive definite", [&] { log_marginal_likelihood(executor, process, options); });
      failure_of("not positive definite",
                 [&] { predict(executor, means.stored, process, x.all(), options); });
      failure_of("not positive definite", [&] { log_determinant(executor, matrix, noise, options); });
    }
  }
  CHECK(means.stored.read() == means.items);
}

TEST_CASE("a noise that double cannot hold, and too few iterations, throw", "[pairwise]") {
  const auto executor = make_executor();
  const auto x = lattice<double>(1, 100);
  const auto y = targets_at(x), means = table<double>::poisoned(100, 1);
  gaussian_process process(kernel_matrix(gaussian_kernel{1}, x.all(), x.all()), y.stored, 1, 1e-18);
  failure_of("out of precision", [&] { log_marginal_likelihood(executor, process); });
  failure_of("out of precision", [&] { predict(executor, means.stored, process, x.all()); });

  process.noise = 1e-4;
  estimate_options options = probing(0, 2, 1e-2);
  options.max_iterations = 3;
  const auto run = [&] { return predict(executor, means.stored, process, x.all(), options); };
  CHECK(failure_of("out of iterations", run).iterations == 3);
  CHECK(means.stored.read() == means.items);
  options.may_stop_short = true;
  CHECK(run().cause == solve_failure::out_of_iterations);
  options.may_stop_short = false;
  failure_of("out of iterations", run);
}

TEST_CASE("slow iterations give way to the exact solve", "[pairwise][large]") {
  const auto executor = make_executor();
  const auto x = lattice<double>(1, 700);
  const auto y = targets_at(x);
  const gaussian_process process(kernel_matrix(gaussian_kernel{0.07}, x.all(), x.all()), y.stored, 1, 1e-9);
  estimate_options options;
  options.probes = 2;
  options.exact_points = 200;
  int iterations = 0;
  options.progress = [&](int /*iteration*/, double /*residual*/) { ++iterations; };
  CHECK(log_marginal_likelihood(executor, process, options).value ==
        log_marginal_likelihood(executor, process).value);
  CHECK(iterations == 100);
}

TEST_CASE("estimates refuse bad arguments, and targets and points that are not finite", "[pairwise]") {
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

  CHECK_REJECTED("row points must equal",
                 log_determinant(executor, kernel_matrix(matrix.kernel, x, negative), 1));

  failure_of("not finite", [&] { log_marginal_likelihood(executor, process); });
  failure_of("not finite", [&] { predict(executor, out, process, x); });
  failure_of("not finite", [&] { predict(executor, out, gaussian_process(matrix, x, 1, 1), y); });
  failure_of("not finite", [&] { log_determinant(executor, kernel_matrix(matrix.kernel, y, y), 1); });
  CHECK(out.read() == numbers(3, array<>::poison));
}

}  // namespace
}  // namespace lossfold::test
