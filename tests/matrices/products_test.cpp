// Products with a kernel matrix, and its entries.
#include <array>

#include "matrices/support.hpp"

namespace lossfold::test {
namespace {

// Positive right-hand sides, so that every item of the product has a relative error.
template <class T>
void check_product(index_t rows, index_t columns, index_t dimension, index_t sides, double centre = 0) {
  CAPTURE(rows, columns, dimension, sides, centre);
  const auto executor = make_executor();
  example::random_source random;
  const auto x = table<T>::cloud(random, rows, dimension, centre);
  const auto y = table<T>::cloud(random, columns, dimension, centre);
  const auto v = table<T>::uniform(random, columns, sides, 0.5, 2);
  const auto out = table<T>::poisoned(rows, sides);
  multiply_into(executor, out.all(), kernel_matrix(gaussian_kernel{0.7}, x.all(), y.all()), v.all());
  check_close(out.stored.read(), dense_product(dense(x, y, gaussian(0.7)), rows, v), product_tolerance<T>);
}

TEMPLATE_TEST_CASE("a product is right in every dimension", "[pairwise]", float, double) {
  for (const index_t dimension : {0, 1, 2, 3, 4, 5, 6, 8, 9, 16, 17, 31, 32, 33, 65}) {
    for (const index_t sides : {1, 3}) check_product<TestType>(131, 300, dimension, sides);
  }
}

TEMPLATE_TEST_CASE("a product is right around every tile's edge", "[pairwise]", float, double) {
  const std::array<index_t, 3> shapes[] = {{0, 5, 1},      {5, 0, 1},      {5, 0, 4},    {5, 5, 0},
                                           {1, 1, 1},      {7, 63, 2},     {9, 65, 8},   {64, 256, 9},
                                           {65, 257, 16},  {127, 255, 17}, {2048, 3, 1}, {2049, 70, 1},
                                           {1025, 33, 33}, {1, 20001, 1},  {3, 9001, 5}};
  for (const auto& [rows, columns, sides] : shapes) {
    for (const index_t dimension : {3, 7, 19}) check_product<TestType>(rows, columns, dimension, sides);
  }
}

TEST_CASE("a product is right at random shapes", "[pairwise][large]") {
  example::random_source random;
  const auto up_to = [&](double most) {
    return static_cast<index_t>(std::pow(most, random.uniform<double>(1, 0, 1)[0]));
  };
  for (int trial = 0; trial < 40; ++trial) {
    const std::array shape{up_to(3000), up_to(3000), up_to(40), up_to(20)};
    check_product<float>(shape[0], shape[1], shape[2], shape[3]);
  }
}

TEST_CASE("a product keeps its accuracy far from the origin", "[pairwise]") {
  for (const index_t dimension : {3, 16, 40}) check_product<float>(50, 500, dimension, 1, 1e4);

  const array<> x{4096}, y{4096.25}, one{1};
  const auto out = array<>::poisoned(1);
  multiply_into(make_executor(), out, kernel_matrix(gaussian_kernel{1}, x, y), one);
  check_close(out.read(), {0.969233234});
}

TEST_CASE("no dimension is too large", "[pairwise]") {
  const auto executor = make_executor();
  for (const index_t dimension : {3, 64, 65, 112, 1000}) {
    const table<> x(1, dimension, numbers(dimension, 1)), y(1, dimension, numbers(dimension, 1.0625));
    const auto out = array<>::poisoned(1);
    multiply_into(executor, out, kernel_matrix(gaussian_kernel{1}, x.all(), y.all()), array<>{1});
    check_close(out.read(), {std::exp(-static_cast<double>(dimension) / 512)});
  }
}

TEST_CASE("a long row does not drift", "[pairwise][large]") {
  const auto executor = make_executor();
  const array<> x{0}, ones(numbers(1 << 24, 1));
  const auto out = array<>::poisoned(1);
  multiply_into(executor, out, kernel_matrix(gaussian_kernel{1}, x, ones), ones);
  check_close(out.read(), {10175895.89}, 2e-6);
}

TEST_CASE("a product takes any strides and writes nothing between them", "[pairwise]") {
  const auto executor = make_executor();
  example::random_source random;
  for (const index_t dimension : {2, 20}) {
    const auto x = table<>::cloud(random, 70, dimension);
    const auto v = table<>::uniform(random, 70, 3, 0.5, 2);
    numbers column_major, backwards(v.items.rbegin(), v.items.rend());
    for (index_t i = 0; i < 70 * dimension; ++i) column_major.push_back(x(i % 70, i / 70));
    const array<> by_axis(column_major), reversed(backwards);
    const auto points = view(by_axis.data(), {70, dimension}, {1, 70});
    const auto out = array<>::poisoned(421);
    multiply_into(executor, view(out.data() + 1, {70, 3}, {6, 2}),
                  kernel_matrix(gaussian_kernel{1}, points, points),
                  view(reversed.data() + 209, {70, 3}, {-3, -1}));

    numbers want{array<>::poison};
    for (const double item : dense_product(dense(x, x, gaussian(1)), 70, v)) {
      want.insert(want.end(), {item, array<>::poison});
    }
    check_close(out.read(), want, 2e-6);
  }
}

TEST_CASE("a NaN point spoils its own row only", "[pairwise]") {
  const auto executor = make_executor();
  const array<> x{0, nan, inf}, y{0, 1}, v{1, 1};
  const auto out = array<>::poisoned(3);
  multiply_into(executor, out, kernel_matrix(gaussian_kernel{1}, x, y), v);
  check_close(out.read(), {1 + std::exp(-0.5), nan, 0});
}

TEST_CASE("an infinite weight makes its own side infinite, and not NaN", "[pairwise]") {
  const auto executor = make_executor();
  constexpr index_t columns = 5000;
  numbers weights(4 * columns, 1);
  weights[0] = weights[2] = inf;
  weights[1] = weights[weights.size() - 2] = -inf;
  const table<> v(columns, 4, weights);
  for (const index_t dimension : {3, 20}) {
    const table<> x(1, dimension, numbers(dimension, 0)),
        y(columns, dimension, numbers(columns * dimension, 0));
    const auto out = table<>::poisoned(1, 4);
    multiply_into(executor, out.all(), kernel_matrix(gaussian_kernel{1}, x.all(), y.all()), v.all());
    check_close(out.stored.read(), {inf, -inf, nan, columns});
  }
}

TEST_CASE("parameters change in place, and a product repeats bit for bit", "[pairwise]") {
  const auto executor = make_executor();
  example::random_source random;
  const auto x = table<>::cloud(random, 40, 3);
  const auto y = table<>::cloud(random, 9000, 3);
  const auto v = table<>::uniform(random, 9000, 1, -1, 2);
  const auto out = array<>::poisoned(40);
  auto matrix = kernel_matrix(gaussian_kernel{5}, x.all(), y.all());
  matrix.kernel = gaussian_kernel{0.5};
  multiply_into(executor, out, matrix, v.stored);
  const numbers first = out.read();
  check_close(first, dense_product(dense(x, y, gaussian(0.5)), 40, v), 2e-6);
  for (int run = 0; run < 10; ++run) {
    multiply_into(executor, out, matrix, v.stored);
    CHECK(out.read() == first);
  }
#if !defined(__CUDACC__)
  for (const int threads : {1, 3}) {
    multiply_into(host_executor{threads}, out, matrix, v.stored);
    CHECK(out.read() == first);
  }
#endif
}

TEST_CASE("a kernel of two points, its transpose, blocks and entries", "[pairwise]") {
  const auto executor = make_executor();
  example::random_source random;
  const auto x = table<>::uniform(random, 37, 4, 0, 1);
  const auto y = table<>::uniform(random, 301, 4, 0, 1);
  const auto matrix = kernel_matrix(skewed_kernel{0.5}, x.all(), y.all());
  const auto want = [&](index_t i, index_t j) { return std::pow(skewed_root(x, i, y, j, 0.5), 2); };
  numbers entries, transposed, block, diagonal;
  for (index_t k = 0; k < 37 * 301; ++k) {
    entries.push_back(want(k / 301, k % 301));
    transposed.push_back(want(k % 37, k / 37));
    if (k < 5 * 7) block.push_back(want(30 + k % 7, 200 + k / 7));
    if (k < 37) diagonal.push_back(want(k, k));
  }

  const auto v = table<>::uniform(random, 301, 1, 0.5, 2);
  const auto u = table<>::uniform(random, 37, 1, 0.5, 2);
  const auto short_out = array<>::poisoned(37), long_out = array<>::poisoned(301);
  multiply_into(executor, short_out, matrix, v.stored);
  check_close(short_out.read(), dense_product(entries, 37, v), 2e-6);
  multiply_into(executor, long_out, matrix.transposed(), u.stored);
  check_close(long_out.read(), dense_product(transposed, 301, u), 2e-6);

  const auto part = table<>::poisoned(5, 7);
  entries_into(executor, part.all(), matrix.transposed().block(200, 30, 5, 7));
  check_close(part.stored.read(), block, 2e-6);
  diagonal_into(executor, short_out, matrix);
  check_close(short_out.read(), diagonal, 2e-6);
  check_close(entry(executor, matrix.transposed().transposed(), 36, 300), want(36, 300), 2e-6);
}

TEST_CASE("a kernel matrix rejects bad arguments before it writes", "[pairwise]") {
  const auto executor = make_executor();
  const table<> x(3, 2, numbers(6, 0)), y(4, 2, numbers(8, 0));
  const array<> v(numbers(4, 1));
  const auto out = array<>::poisoned(3);
  const gaussian_kernel kernel{1};
  const auto matrix = kernel_matrix(kernel, x.all(), y.all());

  for (const double bad : {0.0, -1.0, nan, inf}) {
    CHECK_REJECTED("the lengthscale must be finite and positive", gaussian_kernel{bad});
    CHECK_REJECTED("alpha must be finite and positive", rational_quadratic_kernel{1, bad});
  }
  CHECK_REJECTED("column points have dimension 4", kernel_matrix(kernel, x.all(), y.stored.as({2, 4})));
  CHECK_REJECTED("must be a vector or a matrix", kernel_matrix(kernel, x.all(), y.stored.as({2, 2, 2})));
  CHECK_REJECTED("null pointer", kernel_matrix(kernel, view<float>(nullptr, {3, 2}), y.all()));
  CHECK_REJECTED("negative size", kernel_matrix(kernel, x.stored.as({-3, 2}), y.all()));
  CHECK_REJECTED("side is 3 x 1, but must be 4 x 1", multiply_into(executor, out, matrix, v.slice(0, 3)));
  CHECK_REJECTED("output is 2 x 1, but must be 3 x 1", multiply_into(executor, out.slice(0, 2), matrix, v));
  CHECK_REJECTED("overlaps the right-hand side", multiply_into(executor, v.slice(1, 3), matrix, v));
  CHECK_REJECTED("overlaps the set of row points", multiply_into(executor, x.stored.slice(0, 3), matrix, v));
  CHECK_REJECTED("overlaps itself", multiply_into(executor, view(out.data(), {3, 1}, {0, 0}), matrix, v));
  CHECK_REJECTED("the matrix has 4 columns", entry(executor, matrix, 0, 4));
  CHECK_REJECTED("the matrix has 3 rows", matrix.block(-1, 0, 1, 1));
  CHECK_REJECTED("the shape of the matrix", entries_into(executor, out, matrix));
  CHECK_REJECTED("the length of the diagonal", diagonal_into(executor, v, matrix));
  CHECK(out.read() == numbers(3, array<>::poison));
  multiply_into(executor, out, matrix, v);
  CHECK(out.read() == numbers(3, 4));
}

#if defined(__CUDACC__)
TEST_CASE("a product that grows the workspace can be captured as the first call", "[pairwise][large]") {
  const owned_stream stream;
  const device_executor gpu{stream.handle};
  const index_t size = 20000;
  const array<> x(numbers(size, 0)), v(numbers(size, 0));
  const auto out = array<>::poisoned(size);
  const auto matrix = kernel_matrix(gaussian_kernel{1}, x, x);
  const index_t initial_bytes = gpu.workspace_bytes();

  const auto replay = capture(stream.handle, [&] {
    multiply_into(gpu, out, matrix, v);
    CHECK_REJECTED("being captured", entry(gpu, matrix, 0, 0));
  });
  CHECK(gpu.workspace_bytes() > initial_bytes);
  CHECK(out.read() == numbers(size, array<>::poison));
  v.assign(std::vector<float>(size, 2));
  replay();
  CHECK(out.read() == numbers(size, 2 * size));
}

TEST_CASE("a kernel matrix's memory must be within its executor's reach", "[pairwise]") {
  const auto gpu = make_executor();
  const array<> x{0};
  std::vector<float> on_host{1}, out{0};
  CHECK_REJECTED("the set of row points is in GPU memory",
                 multiply_into(host_executor{}, out, kernel_matrix(gaussian_kernel{1}, x, x), on_host));
  if (!detail::device_properties::of(gpu.device()).reaches_pageable_memory) {
    CHECK_REJECTED("the right-hand side is in host memory",
                   multiply_into(gpu, array<>{0}, kernel_matrix(gaussian_kernel{1}, x, x), on_host));
  }
}

TEST_CASE("many long rows of many sides do not drift", "[pairwise][large]") {
  // With this many rows the columns are hardly split, so one thread adds thousands of runs.
  constexpr index_t rows = 1 << 17, columns = 1 << 21, sides = 3;
  const auto executor = make_executor();
  const array<> zero{0}, one{1};
  const auto out = table<>::poisoned(rows, sides);
  const auto matrix = kernel_matrix(gaussian_kernel{1}, view(zero.data(), {rows, 1}, {0, 0}),
                                    view(one.data(), {columns, 1}, {0, 0}));
  multiply_into(executor, out.all(), matrix, view(one.data(), {columns, sides}, {0, 0}));
  check_close(out.stored.read(), numbers(rows * sides, columns * std::exp(-0.5)), 2e-6);
}

TEST_CASE("a row may have more than 2^32 columns", "[pairwise][large]") {
  const auto gpu = make_executor();
  const array<> one{1};
  const auto out = array<>::poisoned(1);
  const index_t columns = (index_t{5} << 30) + 4096;
  const auto ones = view(one.data(), {columns, 1}, {0, 0});
  multiply_into(gpu, out, kernel_matrix(gaussian_kernel{1}, one, ones), ones);
  CHECK(out.read() == numbers{static_cast<double>(columns)});
}
#endif

}  // namespace
}  // namespace lossfold::test
