// Views, broadcasting and axes: the cases with known answers, and the errors.
#if __has_include(<cuda/std/mdspan>)
#include <cuda/std/mdspan>
#endif

#include "support/tensor.hpp"

namespace lossfold::test {
namespace {

TEST_CASE("every operand's strides count") {
  const auto executor = make_executor();
  const array<> x{0, 1, 2, -1, 0.5, 1.5};
  const array<> y{1, 0, 2, 3, 0, 4};
  check_close(sum(executor, poisson_nll{}, view(x.data(), {3, 2}, {1, 3}), y.as({3, 2})), 8.105627710, 1e-6);
}

TEST_CASE("an mdspan's strides count") {
#if __has_include(<cuda/std/mdspan>)
  const auto executor = make_executor();
  const array<> x{0, 1, 2, -1, 0.5, 1.5};
  const array<> y{1, 0, 2, 3, 0, 4};
  using matrix = cuda::std::dextents<int, 2>;
  const cuda::std::mdspan<const float, matrix, cuda::std::layout_left> transposed(x.data(), 3, 2);
  const cuda::std::mdspan<const float, matrix> counts(y.data(), 3, 2);
  check_close(sum(executor, poisson_nll{}, transposed, counts), 8.105627710, 1e-6);
#else
  SKIP("no mdspan without the CUDA Toolkit");
#endif
}

TEST_CASE("an upstream gradient may have stride 0") {
  const auto executor = make_executor();
  const array<> upstream{2};
  const auto out = array<>::poisoned(3);
  const auto dx = array<>::poisoned(3);
  transform_into(executor, out, poisson_nll{}, with_grad(array<>{0, 1, 2}, dx), 2,
                 grad_scale(view(upstream.data(), {3}, {0})));
  check_close(dx.read(), {-2, 1.436563657, 10.7781122}, 1e-6);
}

TEST_CASE("broadcast operands can be overwritten by their gradients") {
  const auto executor = make_executor();
  constexpr index_t rows = 3000;
  const auto row_sums = array<>::poisoned(rows);
  const array<> matrix(numbers(rows * 2, 5));
  const array<> by_column{1, 3};
  const auto columns = by_column.as({2});
  sum_into(executor, row_sums.as({rows, 1}), mse{}, with_grad(matrix.as({rows, 2}), matrix.as({rows, 2})),
           with_grad(columns, columns));
  CHECK(row_sums.read() == numbers(rows, 16 + 4));
  CHECK(by_column.read() == numbers{-8 * rows, -4 * rows});
  CHECK(matrix.read()[rows * 2 - 2] == 8);

  const auto by_row = row_sums.as({rows, 1});
  CHECK_REJECTED("cannot both overwrite",
                 sum(executor, mse{}, with_grad(by_row, by_row), with_grad(columns, columns)));
}

TEST_CASE("interleaved arrays do not count as overlapping") {
  const auto executor = make_executor();
  const array<> table{3, 0, 1, 0, 5, 0, 2, 0};
  const auto column = [&](int i) { return view(table.data() + i, {2}, {4}); };
  CHECK(sum(executor, mse{}, with_grad(column(0), column(1)), with_grad(column(2), column(3))) == 13);
  CHECK(table.read() == numbers{3, 4, 1, -4, 5, 6, 2, -6});
}

TEST_CASE("a gradient of its operand's size must line up with it") {
  const auto executor = make_executor();
  const array<> x{1, 2, 3};
  const array<> y(numbers(9, 1));
  const auto dx = array<>::poisoned(3);
  const auto total = array<>::poisoned(1);
  const auto differentiate = [&](const dims& shape) {
    sum_into(executor, total.as({1}), mse{}, with_grad(x.as({3, 1}), dx.as(shape)), y.as({3, 3}));
  };
  CHECK_REJECTED(
      "the gradient of operand 1 has shape (3), which has its operand's size but lines up with other axes; "
      "give it the shape (3, 1)",
      differentiate({3}));
  CHECK(dx.read() == numbers(3, dx.poison));
  differentiate({3, 1});
  CHECK(dx.read() == numbers{0, 6, 12});
}

TEST_CASE("a short axis is reduced while its gradient overwrites the operand") {
  const auto executor = make_executor();
  for (const extents& space :
       {extents{1000, 7, 3}, extents{700, 21, 1}, extents{40, 100, 7}, extents{3000, 2, 2}}) {
    layout_source random(1);
    const auto dense = [](const extents& shape) {
      return placement{shape, {shape[1] * shape[2], shape[2], 1}, 0, count_of(shape)};
    };
    const auto x = random.input_at<float>(dense(space), -1, 1);
    const auto y = random.input_at<float>(dense(space), 2, 3);
    const tensor<float> means(dense({space[0], 1, space[2]}));
    mean_into(executor, means.operand(), mse{}, with_grad(x.operand(), x.operand()), y.operand());
    expectation want_means(means);
    expectation want_slopes(x);
    visit_indices(space, [&](const extents& i) {
      const auto count = static_cast<double>(space[1]);
      want_means.add(i, (x[i] - y[i]) * (x[i] - y[i]) / count);
      want_slopes.add(i, 2 * (x[i] - y[i]) / count);
    });
    want_means.check<float>("the means", means);
    want_slopes.check<float>("the gradient", x);
  }
}

TEST_CASE("bad shapes throw with the shapes in the message") {
  const auto executor = make_executor();
  const array<> x(numbers(12, 0));
  const auto out = array<>::poisoned(12);
  const auto matrix = x.as({3, 4});
  const auto one = out.as({1});
  const poisson_nll loss;
  constexpr index_t huge = index_t{1} << 40;

  CHECK_REJECTED("operand 2 has shape (4, 3), which does not broadcast with (3, 4)",
                 sum_into(executor, one, loss, matrix, x.as({4, 3})));
  CHECK_REJECTED("the output has shape (3), but the operands have shape (3, 4)",
                 sum_into(executor, out.as({3}), loss, matrix, matrix));
  CHECK_REJECTED("the output overlaps itself: shape (3, 1), strides (0, 1)",
                 sum_into(executor, view(out.data(), {3, 1}, {0, 1}), loss, matrix, matrix));
  CHECK_REJECTED("the output overlaps itself: shape (3, 4), strides (3, 1)",
                 transform_into(executor, view(out.data(), {3, 4}, {3, 1}), loss, matrix, matrix));
  CHECK_REJECTED("has shape (3, 4) but strides (1)",
                 sum_into(executor, one, loss, view(x.data(), {3, 4}, {1}), matrix));
  CHECK_REJECTED("negative size: shape (3, -4)", sum_into(executor, one, loss, x.as({3, -4}), matrix));
  CHECK_REJECTED("(1, 1, 1, 1, 1, 1, 1, 1, 2) has rank 9", x.as({1, 1, 1, 1, 1, 1, 1, 1, 2}));
  CHECK_REJECTED("shape (1099511627776, 1099511627776) overflows", x.as({huge, huge}));
  CHECK_REJECTED(
      "shape (1099511627776, 1099511627776) overflows",
      sum_into(executor, one, loss, view(x.data(), {huge, 1}, {0, 0}), view(x.data(), {huge}, {0})));
  CHECK_REJECTED("overflows the address space: shape (1099511627776)",
                 sum_into(executor, one, loss, view(x.data(), {huge}, {huge}), one));

  CHECK(out.read() == numbers(12, out.poison));
  CHECK(sum(executor, loss, matrix, matrix) == 12);
}

}  // namespace
}  // namespace lossfold::test
