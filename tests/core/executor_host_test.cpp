// The host executor's threads, exceptions and forks.
#include <sys/wait.h>
#include <unistd.h>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

TEST_CASE("a host executor needs a thread") {
  CHECK(host_executor{4}.threads() == 4);
  CHECK_REJECTED("at least 1 thread, not 0", host_executor{0});
}

TEST_CASE("results have the same bits for any number of threads") {
  example::random_source random;
  constexpr index_t size = index_t{6} * 7 * 11 * 2003;
  const std::vector<float> x = random.normal(size);
  const std::vector<float> y = random.uniform(size, 0, 10);
  for (const index_t columns : {3, 77, 2003, 22033}) {
    const dims shape{size / columns, columns};
    const auto results = [&](int threads) {
      const host_executor cpu{threads};
      numbers all(1 + columns + shape[0]);
      const auto loss = poisson_nll{};
      sum_into(cpu, view(all.data(), 1), loss, view(x.data(), shape), view(y.data(), shape));
      sum_into(cpu, view(&all[1], columns), loss, view(x.data(), shape), view(y.data(), shape));
      sum_into(cpu, view(&all[1 + columns], {shape[0], 1}), loss, view(x.data(), shape),
               view(y.data(), shape));
      return all;
    };
    const numbers serial = results(1);
    for (const int threads : {2, 3, 8}) CHECK(results(threads) == serial);
  }
}

TEST_CASE("large inputs use threads up to the limit, and small ones none") {
#if !defined(_OPENMP)
  SKIP("built without OpenMP");
#else
  const auto team_size = [](const host_executor& cpu, std::size_t size) {
    return reduce(
        cpu, reducer::max{}, [](float /*x*/) { return omp_get_num_threads(); }, std::vector<float>(size));
  };
  CHECK(team_size(host_executor{3}, 1 << 20) == 3);
  CHECK(team_size(host_executor{1}, 1 << 20) == 1);
  CHECK(team_size(host_executor{3}, 10000) == 1);
#endif
}

TEST_CASE("a child of fork can call after its parent has used threads") {
  const std::vector<float> x(1 << 20, 2);
  REQUIRE(sum(host_executor{2}, square{}, x) == 1 << 22);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    alarm(120);  // Ends a child that hangs.
    _exit(sum(host_executor{2}, square{}, x) == 1 << 22 ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

TEST_CASE("a functor's exception reaches the caller from any thread") {
  const auto refuse = [](float x) { return x == 0 ? x : throw std::domain_error("not zero"); };
  for (const std::size_t position : {0, 500000, (1 << 20) - 1}) {
    std::vector<float> x(1 << 20);
    x[position] = 1;
    CHECK_THROWS_AS(sum(host_executor{4}, refuse, x), std::domain_error);
  }
}

TEST_CASE("the host's mean is within 2e-7 of double on the benchmark's inputs", "[large]") {
  example::random_source random;
  constexpr std::size_t size = 1 << 22;
  const std::vector<float> y = random.uniform(size, 0, 10);
  for (const bool log_input : {true, false}) {
    std::vector<float> x = random.normal(size);
    long double bare = 0;
    long double stirling = 0;
    for (std::size_t i = 0; i < size; ++i) {
      if (!log_input) x[i] = std::exp(x[i]);
      const double input = x[i];
      const double count = y[i];
      bare += log_input ? std::exp(input) - count * input : input - count * std::log(input + 1e-8);
      if (count > 1) stirling += count * std::log(count) - count + std::log(2 * std::acos(-1.0) * count) / 2;
    }
    check_close(mean(host_executor{}, poisson_options{log_input, false}, x, y),
                static_cast<double>(bare / size), 2e-7);
    check_close(mean(host_executor{}, poisson_options{log_input, true}, x, y),
                static_cast<double>((bare + stirling) / size), 2e-7);
  }
}

TEST_CASE("a functor is not called on elements that are dropped") {
  const std::vector<float> table{10, 20};
  const auto look_up = [&](float index) { return table.at(static_cast<std::size_t>(index)); };
  CHECK(mean(host_executor{}, ignore_target(look_up, 100), std::vector<int>{1, 100, 0}) == 15);
  CHECK_THROWS_AS(mean(host_executor{}, look_up, std::vector<int>{1, 100, 0}), std::out_of_range);
}

}  // namespace
}  // namespace lossfold::test
