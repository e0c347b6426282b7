// Row losses with several results.
#include "rows/support.hpp"

namespace lossfold::test {
namespace {

struct scored_logits {
  static constexpr int reductions = 5;

  template <class Row>
  LOSSFOLD_HD auto operator()(Row z, int label) const {
    const auto log_p = lf::log_softmax(z);
    return lf::values{-log_p[label], lf::max(z) == z[label], -lf::sum(lf::exp(log_p) * log_p), z.size()};
  }
};

TEST_CASE("a row loss has several results, in total, over an axis and for each row") {
  const auto executor = make_executor<short_rows_executor>();
  const numbers logits{1, 2, 4, 0, 0, 3, nan, 1, 1, 2, -1, 0.5};
  const array<> z(logits);
  const std::vector<int> chosen{2, 0, -100, 0};
  const numbers weights{1, 3, 5, 2};
  const labels y(numbers(chosen.begin(), chosen.end()));
  const array<> w(weights);

  for (const index_t outputs : {1, 2, 4}) {
    const index_t group = 4 / outputs;
    numbers kept(outputs);
    for (int row = 0; row < 4; ++row) kept[row / group] += chosen[row] < 0 ? 0 : weights[row];
    numbers want(4 * outputs, 0);
    numbers slopes(12, 0);
    for (int row = 0; row < 4; ++row) {
      const double share = (chosen[row] < 0 ? 0 : weights[row]) / kept[row / group];
      numbers results(4, 0);
      if (chosen[row] >= 0) {
        const exact_row log_p =
            exact_log_softmax({logits[3 * row], logits[3 * row + 1], logits[3 * row + 2]});
        results = {-static_cast<double>(log_p[chosen[row]]), row == 1 ? 0.0 : 1.0, 0, 3};
        for (int i = 0; i < 3; ++i) {
          const auto p = static_cast<double>(std::exp(log_p[i]));
          results[2] -= p * std::log(p);
          slopes[3 * row + i] = 2 * share * (p - (i == chosen[row] ? 1 : 0));
        }
      }
      for (int i = 0; i < 4; ++i) want[4 * (row / group) + i] += share * results[i];
    }

    const auto means = array<>::poisoned(4 * outputs);
    const auto dz = array<>::poisoned(12);
    const dims shape{outputs > 1 ? 2 : 1, outputs > 2 ? 2 : 1, 1};
    mean_into(executor, view(reinterpret_cast<values<float, 4>*>(means.data()), shape),
              weighted(ignore_target(rows(scored_logits{}), -100)),
              with_grad(z.as({2, 2, 3}), dz.as({2, 2, 3})), per_row(y.as({2, 2})), per_row(w.as({2, 2})),
              grad_scale(2));
    check_close(means.read(), want, 2e-6);
    check_gradient(dz.read(), slopes);
  }
}

//! The second result has an infinite derivative.
struct total_and_roots {
  static constexpr int reductions = 2;

  template <class Row>
  LOSSFOLD_HD auto operator()(Row x) const {
    return lf::sums(x * lf::floor(x), lf::sqrt(x));
  }
};

struct share_of_roots {
  template <class T>
  LOSSFOLD_HD T operator()(const values<T, 2>& sums) const {
    return sums[1] / sums[0];
  }
};

TEST_CASE("a row's later results reach its gradient only through a final step") {
  const auto executor = make_executor<short_rows_executor>();
  const auto dx = array<>::poisoned(4);
  const auto [total, roots] =
      sum(executor, rows(total_and_roots{}), with_grad(array<>{0, 2.25, 4, 1}.as({2, 2}), dx.as({2, 2})))
          .items;
  CHECK(numbers{total, roots} == numbers{21.5, 4.5});
  CHECK(dx.read() == numbers{0, 2, 4, 1});

  const array<> x{1, 1, 1, 1};
  CHECK(reduce(executor, reducer::sum_then{share_of_roots{}}, rows(total_and_roots{}),
               with_grad(x.as({2, 2}), dx.as({2, 2}))) == 1);
  CHECK(dx.read() == numbers(4, -0.125));
}

}  // namespace
}  // namespace lossfold::test
