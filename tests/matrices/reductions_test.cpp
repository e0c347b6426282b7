// Reducers along the rows of a kernel matrix.
#include <algorithm>

#include "matrices/support.hpp"

namespace lossfold::test {
namespace {

struct count_within {
  float limit;
  LOSSFOLD_HD int identity() const { return 0; }
  LOSSFOLD_HD int lift(float value) const { return value < limit ? 1 : 0; }
  LOSSFOLD_HD int combine(int a, int b) const { return a + b; }
};

TEST_CASE("argmin, logsumexp and a user's reducer over rows", "[pairwise]") {
  const auto executor = make_executor();
  example::random_source random;
  for (const index_t dimension : {2, 18}) {
    for (const index_t columns : {1, 77, 9000}) {
      CAPTURE(dimension, columns);
      // On a grid, distances are exact and often tie.
      const auto on_grid = [&](index_t count) {
        return table<>(count, dimension, array<int>(random.uniform<double>(count * dimension, 0, 9)).read());
      };
      const index_t rows = 21;
      const auto x = on_grid(rows), y = on_grid(columns);
      // Their exponentials overflow.
      const auto potentials = table<>::uniform(random, columns, 1, 1000, 1005);
      const numbers squares = dense(x, y, [](double r) { return std::round(r * r); });
      numbers want_nearest, want_softmin, want_count;
      for (auto row = squares.begin(); row != squares.end(); row += columns) {
        const auto least = std::min_element(row, row + columns);
        double sum = 0;
        for (index_t j = 0; j < columns; ++j) sum += std::exp(potentials(j, 0) - 1000 - row[j] + *least);
        want_nearest.push_back(static_cast<double>(least - row));
        want_softmin.push_back(1000 - *least + std::log(sum));
        want_count.push_back(
            static_cast<double>(std::count_if(row, row + columns, [](double item) { return item < 30; })));
      }

      const auto nearest = array<index_t>::poisoned(rows);
      const auto softmin = array<>::poisoned(rows);
      const auto count = array<int>::poisoned(rows);
      const auto& potential = potentials.stored;
      const auto costs = lf::kernel_matrix(lf::squared_distance_kernel{}, x.all(), y.all());
      lf::reduce_rows_into(executor, nearest, lf::reducer::argmin{}, costs);
      lf::reduce_rows_into(executor, softmin, lf::reducer::logsumexp{}, costs, log_weight{}, potential);
      reduce_rows_into(executor, count, count_within{30}, costs);
      CHECK(nearest.read() == want_nearest);
      check_close(softmin.read(), want_softmin, 2e-7);
      CHECK(count.read() == want_count);
    }
  }
}

TEST_CASE("row reductions of nothing, of infinity and of NaN", "[pairwise]") {
  const auto executor = make_executor();
  const array<> x{0};
  const auto index = array<index_t>::poisoned(1);
  const auto check_indices = [&](const numbers& points, double least, double greatest) {
    const array<> y(points);
    const auto costs = kernel_matrix(squared_distance_kernel{}, x, y);
    reduce_rows_into(executor, index, reducer::argmin{}, costs);
    CHECK(index.read() == numbers{least});
    reduce_rows_into(executor, index, reducer::argmax{}, costs);
    CHECK(index.read() == numbers{greatest});
  };
  check_indices({}, -1, -1);
  check_indices({inf, inf}, 0, 0);
  check_indices({2, 1, -3, -1, 3}, 1, 2);
  check_indices({1, nan, 0, nan, 5}, 1, 1);

  const auto out = array<>::poisoned(1);
  const auto none = x.slice(0, 0);
  const auto empty = kernel_matrix(squared_distance_kernel{}, x, none);
  CHECK_REJECTED("the operand is 1 x 1, but must be 0 x 1",
                 reduce_rows_into(executor, out, reducer::logsumexp{}, empty, log_weight{}, x));
  reduce_rows_into(executor, out, reducer::logsumexp{}, empty, log_weight{}, none);
  CHECK(out.read() == numbers{-inf});
}

}  // namespace
}  // namespace lossfold::test
