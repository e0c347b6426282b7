// Sweeps that are large enough for tensor cores. A sample of their rows is checked in double.
#include <functional>

#include "matrices/support.hpp"

namespace lossfold::test {
namespace {

constexpr index_t checked_rows = 48;

//! From the first row to the last.
numbers sampled_rows(const numbers& items, index_t rows) {
  const auto width = static_cast<index_t>(items.size()) / rows;
  numbers sample;
  for (index_t i = 0; i < checked_rows; ++i) {
    const auto first = items.begin() + i * (rows - 1) / (checked_rows - 1) * width;
    sample.insert(sample.end(), first, first + width);
  }
  return sample;
}

table<> sampled_rows(const table<>& all) {
  return {checked_rows, all.columns, sampled_rows(all.items, all.rows)};
}

//! Enough points for a square matrix, and not a whole number of tiles.
index_t enough_points(index_t dimension) { return 541 + static_cast<index_t>(0x1p14 / std::sqrt(dimension)); }

table<> normal_cloud(example::random_source& random, index_t count, index_t dimension,
                     const std::function<double(index_t point, double item)>& moved = {}) {
  numbers items = random.normal<double>(count * dimension, 1 / std::sqrt(dimension));
  for (index_t i = 0; moved && i < count * dimension; ++i) items[i] = moved(i / dimension, items[i]);
  return {count, dimension, items};
}

//! Many near copies of few points, as in a measured table. The last ones, of which one is checked, are
//! outliers.
table<> repeating_cloud(example::random_source& random, index_t count, index_t dimension) {
  constexpr index_t originals = 100;
  numbers items = random.normal<double>(count * dimension, 0.05 / std::sqrt(dimension));
  const numbers centres = random.normal<double>(originals * dimension, 1 / std::sqrt(dimension));
  for (index_t i = 0; i < count * dimension; ++i) {
    const bool is_outlier = i / dimension >= count - 12;
    items[i] += is_outlier ? 0.3 + (i % dimension == 0 ? 8 : 0) : centres[i % (originals * dimension)];
  }
  return {count, dimension, items};
}

//! Positive weights, so that every item has a relative error. Returns the product.
numbers check_gaussian(const table<>& x, const table<>& y, index_t sides, double lengthscale = 0.7) {
  CAPTURE(x.rows, y.rows, x.columns, sides, lengthscale);
  example::random_source random;
  const auto v = table<>::uniform(random, y.rows, sides, 0.5, 2);
  const auto out = table<>::poisoned(x.rows, sides);
  multiply_into(make_executor(), out.all(), kernel_matrix(gaussian_kernel{lengthscale}, x.all(), y.all()),
                v.all());
  numbers product = out.stored.read();
  check_close(sampled_rows(product, x.rows),
              dense_product(dense(sampled_rows(x), y, gaussian(lengthscale)), checked_rows, v), 2e-6);
  return product;
}

//! Whether tensor cores, and not the exact sweep, write such a product.
template <int Width = 1, class Kernel = gaussian_kernel>
bool keeps_tensor_cores(const table<>& x, const table<>& y, const Kernel& kernel = Kernel{1}) {
  const auto gpu = make_executor();
  const array<> v(numbers(y.rows, 1)), out(numbers(x.rows, 0));
  const auto results = detail::output_matrix<float>(out, "");
  auto bound =
      detail::bind_checked(gpu, kernel_matrix(kernel, x.all(), y.all()), detail::layout_of(results, {""}));
  const detail::product_task<decltype(bound), Width> task{
      {bound, {}, 1}, detail::input_matrix<float>(v, ""), results};
  auto context = open_context(gpu);
  const detail::sweep_gate gate = detail::try_tensor_cores(gpu, context, task);
  if (gate.status == nullptr) return false;
  detail::tensor_status status = context.fetch(gate.status);
  return !detail::sweep_gate{&status, true}.is_open();
}

__global__ void dated_kernel() {}

//! Code for sm_75 has none, whichever GPU runs it.
void require_tensor_cores() {
  const auto gpu = make_executor();
  if (open_context(gpu).properties_of(detail::device_kernel(dated_kernel)).architecture < 80)
    SKIP("no tensor cores for floats");
}

TEST_CASE("tensor cores keep a product's accuracy in every dimension", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  for (const index_t dimension : {16, 17, 64, 200}) {
    const auto x = normal_cloud(random, enough_points(dimension), dimension);
    const auto y = normal_cloud(random, x.rows + 77, dimension);
    CHECK(keeps_tensor_cores(x, y));
    CHECK(keeps_tensor_cores<16>(x, x));
    for (const index_t sides : {1, 2, 19}) check_gaussian(x, y, sides);
    if (dimension < 64) check_gaussian(x, y, 1, 0.3);  // The closest pairs, which cancel most, dominate.
    CHECK(check_gaussian(x, x, 1) == check_gaussian(x, x, 1));
    CHECK(relative_error(check_gaussian(x, x, 3), check_gaussian(x, x, 3)) == 0);
  }
  for (const index_t dimension : {1, 3, 4, 8}) {
    const auto x = normal_cloud(random, enough_points(16), dimension);
    CHECK(keeps_tensor_cores<16>(x, x));
    for (const index_t sides : {3, 19}) check_gaussian(x, x, sides, 1.5);
  }
}

TEST_CASE("expanded distances give way to exact ones wherever they would cancel", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  for (const index_t dimension : {16, 40}) {
    CAPTURE(dimension);
    const auto check = [&](bool is_expanded, double lengthscale,
                           const std::function<double(index_t, double)>& moved) {
      const auto x = normal_cloud(random, enough_points(dimension), dimension, moved);
      CHECK(keeps_tensor_cores(x, x) == is_expanded);
      for (const index_t sides : {1, 3}) check_gaussian(x, x, sides, lengthscale);
    };
    check(true, 0.7, [](index_t /*point*/, double item) { return item + 1e4; });
    check(true, 0.7e-9, [](index_t /*point*/, double item) { return item * 1e-9; });
    check(true, 0.7e12, [](index_t /*point*/, double item) { return item * 1e12; });
    check(true, 0.25, {});
    // Far clusters: two halves, and a few points, of which the last is checked.
    check(false, 0.7, [](index_t point, double item) { return item + (point % 2 == 0 ? 30 : -30); });
    const index_t last = enough_points(dimension) - 1;
    check(true, 0.7, [=](index_t point, double item) { return item + (point > last - 9 ? 30 : 0); });
  }
}

TEST_CASE("a flat kernel keeps repeating and uniform points on tensor cores", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  for (const index_t dimension : {9, 13, 30, 48, 100}) {
    CAPTURE(dimension);
    const auto x = repeating_cloud(random, enough_points(dimension), dimension);
    CHECK(keeps_tensor_cores(x, x));
    CHECK(keeps_tensor_cores<16>(x, x));
    CHECK_FALSE(keeps_tensor_cores(x, x, gaussian_kernel{0.1}));
    for (const double lengthscale : {1.0, 0.7, 0.5, 0.1}) check_gaussian(x, x, 1, lengthscale);
    check_gaussian(x, x, 3, 1);
  }
  for (const index_t dimension : {9, 15}) {
    const auto x = table<>::cloud(random, enough_points(dimension), dimension);
    const double half_median = std::sqrt(2.0 / 3) / 2;
    CHECK(keeps_tensor_cores(x, x, gaussian_kernel{half_median}));
    check_gaussian(x, x, 1, half_median);
  }
}

// Here tensor cores lose most: one large coordinate comes first, and the others' products are small and
// positive.
TEST_CASE("clusters are accurate at every lengthscale, on either side of the verdict", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  for (const index_t dimension : {16, 32, 64}) {
    const auto clusters = [&](double spread) {
      numbers items =
          random.normal<double>(enough_points(dimension) * dimension, spread / std::sqrt(dimension));
      for (index_t i = 0; i < enough_points(dimension) * dimension; ++i) {
        const double side = detail::scramble(i / dimension) % 2 == 0 ? 1 : -1;
        items[i] += side * (i % dimension == 0 ? 1 : 0.4 / std::sqrt(dimension));
      }
      return table<>(enough_points(dimension), dimension, items);
    };
    for (const double spread : {0.5, 0.1}) {
      CAPTURE(dimension, spread);
      const auto x = clusters(spread), y = clusters(spread);
      if (spread == 0.5) CHECK(keeps_tensor_cores(x, y));
      CHECK_FALSE(keeps_tensor_cores(x, y, gaussian_kernel{0.2}));
      for (int step = 0; step < 10; ++step) check_gaussian(x, y, 1, std::exp2(-step / 4.0));
    }
  }
}

TEST_CASE("loose clusters under a steep kernel are accurate in rows of tiny entries", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  for (const index_t dimension : {32, 64}) {
    const auto clusters = [&] {
      index_t axis = 0;
      return normal_cloud(random, enough_points(dimension), dimension, [&](index_t point, double item) {
        const double offset = std::sqrt(axis++ % dimension == 0 ? 0.5 : 0.5 / static_cast<double>(dimension));
        return item + (detail::scramble(point) % 2 == 0 ? offset : -offset);
      });
    };
    const auto x = clusters(), y = clusters();
    CHECK(keeps_tensor_cores(x, y));
    for (const double rate : {2.0, 3.0, 4.0, 6.0}) {
      for (const index_t sides : {1, 3}) check_gaussian(x, y, sides, std::sqrt(0.5 / rate));
    }
    CHECK_FALSE(keeps_tensor_cores(x, y, gaussian_kernel{std::sqrt(0.5 / 16)}));
  }
}

TEST_CASE("a row's one near column is accurate, though few samples meet it", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  constexpr index_t dimension = 64;
  for (const index_t size : {enough_points(dimension), index_t{40000}}) {
    const auto y = normal_cloud(random, size, dimension);
    index_t axis = 0;
    const auto x = normal_cloud(random, size, dimension, [&](index_t point, double noise) {
      return 0.8 * y(size - 1 - point, axis++ % dimension) + 0.6 * noise;
    });
    check_gaussian(x, y, 1, std::sqrt(0.5 / 10));
  }
}

//! A user's kernels, which take no duals. One type, as each costs a sweep to compile.
struct shaped_kernel {
  enum shape { nugget, two_scales, rippled, cusp, compact, stepped } own;

  template <class T>
  [[nodiscard]] LOSSFOLD_HD T of(T squared_distance) const {
    const T smooth = std::exp(-squared_distance / 2);
    const T distance = std::sqrt(squared_distance);
    const T rest = distance < 2 ? 1 - distance / 2 : 0;
    switch (own) {
      case nugget:
        return smooth + (squared_distance == 0 ? 100 : 0);
      case two_scales:
        return smooth + 100 * std::exp(-200 * squared_distance);
      case rippled:
        return smooth * (2 + std::cos(10 * distance));
      case cusp:
        return std::exp(-10 * distance);
      case compact:
        return rest * rest * rest * rest * (1 + 2 * distance);
      default:
        return smooth + (squared_distance < T(0x1p-8) ? 1 : 0);
    }
  }

  LOSSFOLD_HD float operator()(float squared_distance) const { return of(squared_distance); }
};

TEST_CASE("a user's kernel is trusted on tensor cores only as far as it is flat", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  for (const index_t dimension : {13, 30}) {
    const auto x = repeating_cloud(random, enough_points(dimension), dimension);
    const auto v = table<>::uniform(random, x.rows, 1, 0.5, 2);
    for (const auto shape : {shaped_kernel::nugget, shaped_kernel::two_scales, shaped_kernel::rippled,
                             shaped_kernel::cusp, shaped_kernel::compact, shaped_kernel::stepped}) {
      CAPTURE(dimension, shape);
      const shaped_kernel kernel{shape};
      if (shape != shaped_kernel::compact)
        CHECK(keeps_tensor_cores(x, x, kernel) == (shape == shaped_kernel::nugget));
      const auto out = array<>::poisoned(x.rows);
      multiply_into(make_executor(), out, kernel_matrix(kernel, x.all(), x.all()), v.stored);
      const numbers entries = dense(sampled_rows(x), x, [&](double r) { return kernel.of(r * r); });
      check_close(sampled_rows(out.read(), x.rows), dense_product(entries, checked_rows, v), 2e-6);
    }
  }
}

TEST_CASE("close pairs are mended from points that are stored by columns", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  const index_t dimension = 21;
  const auto x = repeating_cloud(random, enough_points(dimension), dimension);
  numbers items;
  for (index_t i = 0; i < x.rows * dimension; ++i) items.push_back(x(i % x.rows, i / x.rows));
  const array<> transposed(items);
  const auto v = table<>::uniform(random, x.rows, 1, 0.5, 2);
  const auto out = array<>::poisoned(x.rows);
  multiply_into(
      make_executor(), out,
      kernel_matrix(gaussian_kernel{1}, x.all(), view(transposed.data(), {x.rows, dimension}, {1, x.rows})),
      v.stored);
  check_close(sampled_rows(out.read(), x.rows),
              dense_product(dense(sampled_rows(x), x, gaussian(1)), checked_rows, v), 2e-6);
}

TEST_CASE("a row may be close to more columns than a warp can queue", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  constexpr index_t rows = 1201, stride = 625;
  const auto x = normal_cloud(random, rows, 20,
                              [](index_t point, double item) { return item + (point == rows - 1 ? 30 : 0); });
  // Most columns are beside the last row, but none of those that give the centre.
  const auto y =
      normal_cloud(random, stride * detail::tuning::matrices::centre_samples + 7, 20,
                   [](index_t point, double item) { return item + (point % stride > 3 ? 30 : 0); });
  CHECK(keeps_tensor_cores(x, y));
  for (const index_t sides : {1, 2}) CHECK(check_gaussian(x, y, sides) == check_gaussian(x, y, sides));
}

TEST_CASE("points beyond half's range, infinities and NaN touch their own pairs only", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  const index_t rows = 40000;
  const auto spoiled = [&](index_t count, double item) {
    return normal_cloud(random, count, 20,
                        [=](index_t point, double own) { return point == count - 1 ? item : own; });
  };
  const auto y = normal_cloud(random, 600, 20);
  for (const double item : {1e6, 3e38, inf, nan}) {
    CAPTURE(item);
    const auto x = spoiled(rows, item);
    CHECK(keeps_tensor_cores(x, y));
    for (const index_t sides : {1, 3}) {
      check_gaussian(x, y, sides);
      check_gaussian(y, x, sides);
    }
  }
}

TEST_CASE("tensor cores take weights of any size, and leave infinite ones to the exact sweep",
          "[pairwise][tensor]") {
  require_tensor_cores();
  const index_t size = enough_points(16);
  const table<> x(size, 3, numbers(3 * size, 0));
  const auto out = table<>::poisoned(size, 4);
  const auto check = [&](const numbers& first, const numbers& others, const numbers& want) {
    numbers weights = first;
    for (index_t j = 1; j < size; ++j) weights.insert(weights.end(), others.begin(), others.end());
    multiply_into(make_executor(), out.all(), kernel_matrix(gaussian_kernel{1}, x.all(), x.all()),
                  table<>(size, 4, weights).all());
    const numbers found = out.stored.read();
    check_close(numbers(found.end() - 4, found.end()), want, 2e-6);
  };
  const auto count = static_cast<double>(size);
  check({0, 0, 0, 1}, {1e30, 1e-30, 0.1, 0}, {1e30 * (count - 1), 1e-30 * (count - 1), 0.1 * (count - 1), 1});
  check({inf, -inf, nan, 1}, {1, 1, 1, 1}, {inf, -inf, nan, count});
}

TEST_CASE("coincident points keep a cusp exact on tensor cores", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  const index_t size = enough_points(32);
  numbers items = normal_cloud(random, size, 32).items;
  std::copy_n(items.begin(), 32, items.end() - 32);
  std::copy_n(items.begin(), 32, items.begin() + 32);
  items[32] += 1e-4;
  const table<> x(size, 32, items);
  const auto v = table<>::uniform(random, size, 1, 0.5, 2);
  const auto out = array<>::poisoned(size);
  REQUIRE(keeps_tensor_cores(x, x));
  multiply_into(make_executor(), out, kernel_matrix(laplacian_kernel{0.05}, x.all(), x.all()), v.stored);
  const numbers entries = dense(sampled_rows(x), x, [](double r) { return std::exp(-r / 0.05); });
  check_close(sampled_rows(out.read(), size), dense_product(entries, checked_rows, v), 2e-6);
}

TEST_CASE("row reductions on tensor cores keep ties on a grid", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  const index_t size = enough_points(24);
  const auto on_grid = [&] {
    return table<>(size, 24, array<int>(random.uniform<double>(size * 24, 100, 103)).read());
  };
  const auto x = on_grid(), y = on_grid();
  // Its cusp leaves the same pairs close as a row reduction does.
  REQUIRE(keeps_tensor_cores(x, y, laplacian_kernel{2}));
  const auto potentials = table<>::uniform(random, size, 1, 1000, 1005);
  const numbers squares = dense(sampled_rows(x), y, [](double r) { return std::round(r * r); });
  numbers want_nearest, want_softmin;
  for (auto row = squares.begin(); row != squares.end(); row += size) {
    double sum = 0;
    for (index_t j = 0; j < size; ++j) sum += std::exp(potentials(j, 0) - 1000 - row[j]);
    want_nearest.push_back(static_cast<double>(std::min_element(row, row + size) - row));
    want_softmin.push_back(1000 + std::log(sum));
  }
  const auto costs = kernel_matrix(squared_distance_kernel{}, x.all(), y.all());
  const auto nearest = array<index_t>::poisoned(size);
  const auto softmin = array<>::poisoned(size);
  reduce_rows_into(make_executor(), nearest, reducer::argmin{}, costs);
  reduce_rows_into(make_executor(), softmin, reducer::logsumexp{}, costs, log_weight{}, potentials.stored);
  CHECK(sampled_rows(nearest.read(), size) == want_nearest);
  check_close(sampled_rows(softmin.read(), size), want_softmin, 2e-7);
}

TEST_CASE("tensor cores take a lengthscale for each dimension", "[pairwise][tensor]") {
  require_tensor_cores();
  example::random_source random;
  for (const index_t dimension : {3, 8, 16, 40}) {
    CAPTURE(dimension);
    const auto lengthscales = table<>::uniform(random, dimension, 1, 0.8, 1.3);
    const auto x = normal_cloud(random, enough_points(16), dimension,
                                [](index_t /*point*/, double item) { return item + 500; });
    const auto v = table<>::uniform(random, x.rows, 5, 0.5, 2);
    const auto out = table<>::poisoned(x.rows, 5);
    multiply_into(make_executor(), out.all(),
                  kernel_matrix(with_lengthscales(matern52_kernel{}, lengthscales.stored), x.all(), x.all()),
                  v.all());
    const numbers entries =
        dense(sampled_rows(x), x, [](double r) { return matern52(r, 1); }, lengthscales.items);
    check_close(sampled_rows(out.stored.read(), x.rows), dense_product(entries, checked_rows, v), 2e-6);
  }
}

TEST_CASE("a captured product chooses its sweep anew on each replay, and a factor needs no wait",
          "[pairwise][tensor]") {
  require_tensor_cores();
  const owned_stream stream;
  const device_executor gpu{stream.handle};
  example::random_source random;
  const index_t size = enough_points(32);
  const auto x = table<>::poisoned(size, 32);
  const table<> v(size, 1, numbers(size, 1));
  const auto out = array<>::poisoned(size);
  const auto factor = table<>::poisoned(size, 40), direct = table<>::poisoned(size, 40);
  const auto matrix = kernel_matrix(gaussian_kernel{1}, x.all(), x.all());

  const auto replay = capture(stream.handle, [&] {
    multiply_into(gpu, out, matrix, v.stored);
    pivoted_cholesky_into(gpu, factor.all(), matrix);
  });
  for (const double apart : {0, 30, 0}) {
    const auto points = normal_cloud(
        random, size, 32, [=](index_t point, double item) { return item + (point % 2 == 0 ? apart : 0); });
    x.stored.assign(points.stored.to_host());
    replay();
    check_close(sampled_rows(out.read(), size),
                dense_product(dense(sampled_rows(points), points, gaussian(1)), checked_rows, v), 2e-6);
  }
  pivoted_cholesky_into(gpu, direct.all(), matrix);
  CHECK(factor.stored.read() == direct.stored.read());
}

}  // namespace
}  // namespace lossfold::test
