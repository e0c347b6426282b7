// Outputs and derivatives that are added to. The numbers are small and whole, so every sum is exact, and an
// element that is written twice, or not at all, shows.
#include "support/tensor.hpp"

namespace lossfold::test {
namespace {

//! `offset + i % period` for each `i` below `size`.
numbers cycling(index_t size, index_t period, double offset) {
  numbers items;
  for (index_t i = 0; i < size; ++i) items.push_back(offset + static_cast<double>(i % period));
  return items;
}

TEST_CASE("accumulate adds a total and a gradient, and rounds once") {
  const auto executor = make_executor();
  const array<> x{1, 2, 3};
  const array<> total{10};
  const array<bf16> dx{100, 200, 0.5};
  lf::sum_into(executor, lf::accumulate(total), square{}, lf::with_grad(x, lf::accumulate(dx)));
  CHECK(total.read() == numbers{24});
  CHECK(dx.read() == numbers{102, 204, 6.5});

  // The slope is 1 + 2^-10. Rounded to 16 bits first, it would make a tie, which goes down to 256.
  const array<bf16> coarse{256};
  sum_into(executor, accumulate(total), square{}, with_grad(array<>{0.5 + 0x1p-11}, accumulate(coarse)));
  CHECK(coarse.read() == numbers{258});

  // Packets, ends, and arrays that cannot be aligned together, in one block and in a grid.
  for (const index_t size : {0, 4096, 3 * 4096 + 5, 100003}) {
    for (const index_t shift : {0, 1}) {
      const numbers items = cycling(size, 7, -3);
      numbers want = cycling(size + shift, 5, 1);
      const array<bf16> slopes(want);
      const array<> sum{1};
      sum_into(executor, accumulate(sum), square{},
               with_grad(array<>(items), accumulate(slopes.slice(shift, size))));
      for (index_t i = 0; i < size; ++i) want[i + shift] += 2 * items[i];
      CHECK(slopes.read() == want);
      CHECK(sum.read()[0] == std::inner_product(items.begin(), items.end(), items.begin(), 1.0));
    }
  }
}

TEST_CASE("accumulate adds to outputs of any shape and strides") {
  const auto executor = make_executor();
  for (const extents& space : {extents{300, 260}, extents{700, 21}, extents{20000, 3}}) {
    const index_t size = count_of(space);
    const placement rows{space, {space[1], 1}, 0, size};
    const placement transposed{space, {1, space[0]}, 0, size};
    const placement row_sums{{space[0], 1}, {1, 1}, 0, space[0]};
    const placement column_sums{{1, space[1]}, {1, 1}, 0, space[1]};
    const tensor<float> x(rows, cycling(size, 7, -3));
    for (const auto& [of_value, of_slope] : {std::pair{transposed, rows},
                                             {row_sums, rows},
                                             {row_sums, column_sums},
                                             {column_sums, transposed}}) {
      const tensor<float> value(of_value, cycling(of_value.buffer_size, 5, 1));
      const tensor<float> slope(of_slope, cycling(of_slope.buffer_size, 3, 1));
      sum_into(executor, accumulate(value.operand()), square{},
               with_grad(x.operand(), accumulate(slope.operand())));
      numbers values = value.before;
      numbers slopes = slope.before;
      visit_indices(space, [&](const extents& index) {
        values[value.offset(index)] += x[index] * x[index];
        slopes[slope.offset(index)] += 2 * x[index];
      });
      CHECK(value.memory.read() == values);
      CHECK(slope.memory.read() == slopes);
    }
  }
}

struct squared_pair_sum {
  template <class T>
  LOSSFOLD_HD T operator()(const values<T, 2>& p, T x) const {
    return (p[0] + p[1] * x) * (p[0] + p[1] * x);
  }
};

TEST_CASE("accumulate adds the results of fits") {
  const auto executor = make_executor();
  const array<> beta{1, 2};
  const array<> gradient{10, 20};
  const array<> hessian{1, 2, 3, 4};

  // The predictors are 3 and 5, in both spellings of one model.
  const example::buffer<partial> parts(executor, {partial{1, 1}});
  reduce_into(executor, accumulate(parts), reducer::partial{}, squared_pair_sum{},
              with_full_hessian(parameters<2>(beta), accumulate(gradient), accumulate(hessian)),
              array<>{1, 2});
  CHECK(parts.to_host()[0].sum == 35);
  CHECK(parts.to_host()[0].weight == 3);
  CHECK(gradient.read() == numbers{26, 46});
  CHECK(hessian.read() == numbers{5, 8, 9, 14});

  const array<> matrix{1, 1, 1, 2};
  const array<> total{1};
  sum_into(executor, accumulate(total), square{},
           with_full_hessian(linear(matrix.as({2, 2}), beta), accumulate(gradient), accumulate(hessian)));
  CHECK(total.read() == numbers{35});
  CHECK(gradient.read() == numbers{42, 72});
  CHECK(hessian.read() == numbers{9, 14, 15, 24});

  // One segment is empty, and one crosses thread blocks.
  const array<int> offsets{0, 2, 2, 50000};
  const array<> sums{1, 2, 3};
  const array<> ones(numbers(50000, 1));
  sum_into(executor, accumulate(segments(sums, offsets)), identity{}, ones);
  sum_into(executor, segments(accumulate(sums), offsets), identity{}, ones);
  CHECK(sums.read() == numbers{5, 2, 99999});
}

}  // namespace
}  // namespace lossfold::test
