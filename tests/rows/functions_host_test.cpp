// The math functions on rows, and the host's threads.
#include "rows/support.hpp"

namespace lossfold::test {
namespace {

struct every_function {
  template <class T>
  LOSSFOLD_HD auto operator()(const T& x) const {
    const auto smooth = lf::exp(x) + lf::expm1(x) * lf::log(x) - lf::log1p(x) / lf::sqrt(x) + lf::pow(x, 3) +
                        lf::tanh(x) + lf::sigmoid(x) + lf::softplus(-x) + lf::xlogy(x, 2 + x) +
                        lf::lgamma(x) + lf::digamma(x) + lf::trigamma(x) + lf::sin(x) + lf::cos(x) +
                        lf::atan(x) + lf::atan2(1, x) + lf::erf(x) * lf::erfc(x) + lf::log_ndtr(x) +
                        lf::logaddexp(x, 1);
    return smooth + lf::abs(1 - x) + lf::min(x, 1) + lf::max(2 * x, x * x) +
           lf::clamp(x, 1, 2) * lf::stop_gradient(x) +
           lf::select((x > 1 && x <= 2) || !(x >= 0.5) || lf::isnan(x), x, 0);
  }
};

struct every_function_of_row {
  template <class Row>
  LOSSFOLD_HD auto operator()(Row x) const {
    return lf::sum(every_function{}(x));
  }
};

TEST_CASE("a function of a row is that function of each element") {
  const numbers items{0.25, 0.75, 1.5, 2.5};
  const host_executor cpu;
  numbers want(4);
  const double total = sum(cpu, every_function{}, with_grad(items, want));
  numbers got(4);
  check_close(sum(cpu, rows(every_function_of_row{}), with_grad(items, got)), total, 1e-14);
  check_close(got, want, 1e-14);
}

TEST_CASE("a row loss has the same bits for any number of threads") {
  for (const dims& shape : {dims{2, 300001}, dims{3000, 100}}) {
    const std::vector<float> x = example::random_source{}.normal(shape[0] * shape[1]);
    const auto run = [&](int threads) {
      std::vector<float> results(x.size());
      const float value = mean(host_executor{threads}, rows(entropy{}),
                               with_grad(view(x.data(), shape), view(results.data(), shape)));
      results.push_back(value);
      return results;
    };
    const bool same = run(1) == run(3);
    CHECK(same);
  }
}

}  // namespace
}  // namespace lossfold::test
