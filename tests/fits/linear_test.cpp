#include "fits/support.hpp"

namespace lossfold::test {
namespace {

enum class storage : unsigned char { by_rows, by_columns, padded, reversed };

//! A Poisson regression, and its sums by plain loops.
template <class Element, class T>
struct regression {
  index_t rows;
  index_t columns;
  tensor<Element> x;
  array<T> beta;
  array<T> y;
  array<T> gradient = array<T>::poisoned(columns);
  array<T> hessian = array<T>::poisoned(columns <= 128 ? columns * columns : 0);

  regression(index_t n, index_t p, storage how)
      : rows(n),
        columns(p),
        x(placed(n, p, how), uniform_numbers(placed(n, p, how).buffer_size, -2, 2, 1)),
        beta(uniform_numbers(p, -1 / std::sqrt(p + 1), 1 / std::sqrt(p + 1), 2)),
        y(uniform_numbers(n, 0, 5, 3)) {}

  static placement placed(index_t n, index_t p, storage how) {
    if (how == storage::by_rows) return {{n, p}, {p, 1}, 0, n * p};
    if (how == storage::by_columns) return {{n, p}, {1, n}, 0, n * p};
    if (how == storage::padded) return {{n, p}, {p + 4, 1}, 1, n * (p + 4) + 1};
    return {{n, p}, {-2 * p, -2}, 2 * n * p, 2 * n * p + 1};
  }

  [[nodiscard]] auto predictor() const { return linear(x.operand(), beta); }
  [[nodiscard]] auto with_both() const {
    return with_full_hessian(predictor(), gradient, hessian.as({columns, columns}));
  }

  [[nodiscard]] std::vector<long double> row(index_t i) const {
    std::vector<long double> items(columns);
    for (index_t j = 0; j < columns; ++j) items[j] = x.before[x.first + i * x.strides[0] + j * x.strides[1]];
    return items;
  }

  [[nodiscard]] numbers products() const {
    const numbers b = beta.read();
    numbers found(rows);
    for (index_t i = 0; i < rows; ++i)
      found[i] = static_cast<double>(std::inner_product(b.begin(), b.end(), row(i).begin(), 0.0L));
    return found;
  }

  struct reference {
    int order;
    reference_sums loss;
    reference_sums slopes;
    reference_sums curvatures;
  };

  //! The loss and its derivatives up to that order, summed with each row's weight.
  [[nodiscard]] reference expected(int order, const numbers& weights = {}) const {
    reference_sums loss(1);
    reference_sums slopes(columns);
    reference_sums curvatures(order == 2 ? columns * columns : 0);
    const numbers counts = y.read();
    const numbers eta = products();
    for (index_t i = 0; i < rows; ++i) {
      const double weight = weights.empty() ? 1 : weights[i];
      if (weight == 0) continue;
      const std::vector<long double> items = row(i);
      const long double rate = std::exp(static_cast<long double>(eta[i]));
      loss.add(0, weight * (rate - counts[i] * eta[i]), weight * (rate + counts[i]));
      for (index_t j = 0; j < columns; ++j) {
        slopes.add(j, weight * (rate - counts[i]) * items[j],
                   weight * (rate + counts[i]) * std::abs(items[j]));
        const long double scaled = weight * rate * items[j];
        for (index_t k = 0; order == 2 && k < columns; ++k)
          curvatures.add(j * columns + k, scaled * items[k]);
      }
    }
    return {order, loss, slopes, curvatures};
  }

  void check(double value, const reference& want, double factor = 1) const {
    want.loss.check({value}, 32 * rounding<T>, factor);
    if (want.order > 0) want.slopes.check(gradient.read(), 32 * rounding<T>, factor);
    if (want.order < 2) return;
    want.curvatures.check(hessian.read(), 32 * rounding<T>, factor);
    check_symmetric(hessian.read(), columns);
  }
};

template <class Visit>
void for_each_regression(std::initializer_list<std::pair<index_t, index_t>> sizes, const Visit& visit) {
  for (const auto& size : sizes) {
    for (const storage how : {storage::by_rows, storage::by_columns, storage::padded, storage::reversed}) {
      CAPTURE(size.first, size.second, how);
      visit(size.first, size.second, how);
    }
  }
}

TEST_CASE("linear has its gradient at any size and layout", "[fits]") {
  const auto executor = make_executor();
  for_each_regression({{0, 3},
                       {5, 0},
                       {1, 1},
                       {1, 7},
                       {700, 1},
                       {20011, 4},
                       {1025, 16},
                       {300, 37},
                       {257, 64},
                       {70, 1024},
                       {41, 1031},
                       {9, 6000},
                       {19, 7001}},
                      [&](index_t n, index_t p, storage how) {
                        const regression<float, float> fit(n, p, how);
                        fit.check(
                            sum(executor, poisson_nll{}, with_grad(fit.predictor(), fit.gradient), fit.y),
                            fit.expected(1));
                      });
}

TEMPLATE_TEST_CASE("linear has its whole Hessian, with the same bits each time", "[fits]", float, double) {
  const auto executor = make_executor();
  using element = std::conditional_t<std::is_same_v<TestType, float>, bf16, double>;
  for_each_regression({{0, 2},
                       {3, 1},
                       {2500, 3},
                       {1025, 4},
                       {5003, 5},
                       {1025, 16},
                       {140, 27},
                       {300, 64},
                       {150, 91},
                       {200, 128}},
                      [&](index_t n, index_t p, storage how) {
                        const regression<element, TestType> fit(n, p, how);
                        const auto want = fit.expected(2);
                        fit.check(sum(executor, poisson_nll{}, fit.with_both(), fit.y), want);
                        const numbers before = fit.hessian.read();
                        sum(executor, poisson_nll{}, fit.with_both(), fit.y);
                        CHECK(fit.hessian.read() == before);
                        if (n > 0)
                          fit.check(mean(executor, poisson_nll{}, fit.with_both(), fit.y), want,
                                    1 / static_cast<double>(n));
                      });
}

TEST_CASE("linear takes many tiles in each block", "[fits][large]") {
  const auto executor = make_executor();
  const regression<bf16, float> narrow(900003, 4, storage::by_rows);
  narrow.check(sum(executor, poisson_nll{}, narrow.with_both(), narrow.y), narrow.expected(2));
  const regression<bf16, float> staged(200003, 5, storage::by_rows);
  staged.check(sum(executor, poisson_nll{}, staged.with_both(), staged.y), staged.expected(2));
  const regression<float, float> wide(5003, 1100, storage::by_rows);
  wide.check(sum(executor, poisson_nll{}, with_grad(wide.predictor(), wide.gradient), wide.y),
             wide.expected(1));
}

TEST_CASE("a row of linear that is dropped adds nothing, whatever it holds", "[fits]") {
  const auto executor = make_executor();
  for (const std::size_t columns : {3, 6, 70}) {
    CAPTURE(columns);
    regression<float, float> fit(1000, static_cast<index_t>(columns), storage::by_rows);
    const array<> weights(uniform_numbers(1000, 0.5, 2, 4));
    numbers kept = weights.read();
    numbers mask(1000, 1);
    for (std::size_t i = 0; i < 1000; i += 3) {
      fit.x.before[columns * i + i % columns] = i % 2 == 0 ? nan : inf;
      kept[i] = mask[i] = 0;
    }
    fit.x.memory = array<>(fit.x.before);
    const double value = mean(executor, masked(weighted(poisson_nll{})), fit.with_both(), fit.y, weights,
                              array<std::uint8_t>(mask));
    fit.check(value, fit.expected(2, kept), 1 / std::accumulate(kept.begin(), kept.end(), 0.0));
    CHECK(std::isnan(sum(executor, poisson_nll{}, with_grad(fit.predictor(), fit.gradient), fit.y)));
    CHECK(std::isnan(fit.gradient.read()[0]));
  }
}

struct scaled_error {
  template <class T>
  LOSSFOLD_HD T operator()(T scale, T prediction, T y) const {
    return scale * (prediction - y);
  }
};

TEST_CASE("linear is an operand beside others, under any reducer", "[fits]") {
  const auto executor = make_executor();
  const array<std::int8_t> x{1, 2, 3, 4, 5, 6};
  const array<> beta{0.5, -1};  // The products are -1.5, -2.5 and -3.5.
  const array<> y{1, -4, 0};
  const array<> scale{2};
  const auto product = linear(x.as({3, 2}), beta);
  const auto errors = array<>::poisoned(3);
  const auto d_scale = array<>::poisoned(1);
  const auto d_beta = array<>::poisoned(2);
  const auto dy = array<>::poisoned(3);

  transform_into(executor, errors, compute<double>(scaled_error{}), with_grad(scale, d_scale),
                 with_grad(product, d_beta), with_grad(y, dy), grad_scale(array<>{1, 10, 100}));
  CHECK(errors.read() == numbers{-5, 3, -7});
  CHECK(d_scale.read() == numbers{-2.5 + 15 - 350});
  CHECK(d_beta.read() == numbers{2 * 531, 2 * 642});
  CHECK(dy.read() == numbers{-2, -20, -200});

  CHECK(reduce(executor, reducer::max{}, scaled_error{}, 2, with_grad(product, beta), y) == 3);
  CHECK(beta.read() == numbers{6, 8});
}

TEST_CASE("bad arrays beside linear are refused before anything is written", "[fits]") {
  const auto executor = make_executor();
  const regression<float, float> fit(6, 3, storage::by_rows);
  const auto call = [&](const dims& shape, index_t coefficients, flat_view<float> gradient, index_t counts) {
    return sum(executor, poisson_nll{},
               with_grad(linear(fit.x.memory.as(shape), fit.beta.slice(0, coefficients)), gradient),
               fit.y.slice(0, counts));
  };
  const auto gradient = fit.gradient.slice(0, 3);
  CHECK_REJECTED("linear needs a matrix", call({18}, 3, gradient, 6));
  CHECK_REJECTED("the number of columns is 3", call({6, 3}, 2, gradient, 6));
  CHECK_REJECTED("the number of coefficients is 3", call({6, 3}, 3, fit.gradient.slice(0, 2), 6));
  CHECK_REJECTED("the number of elements is 6", call({6, 3}, 3, gradient, 5));
  CHECK_REJECTED("overlaps operand 1", call({6, 3}, 3, fit.x.memory.slice(4, 3), 6));
  CHECK_REJECTED("linear needs one axis",
                 sum(executor, poisson_nll{}, with_grad(fit.predictor(), gradient), fit.y.as({6, 1})));
  CHECK(fit.gradient.read() == numbers(3, array<>::poison));

  const regression<bf16, float> wide(2, 129, storage::by_rows);
  const auto hessian = array<>::poisoned(129 * 129);
  CHECK_REJECTED(
      "at most 128 coefficients, not 129; use with_grad",
      sum(executor, poisson_nll{}, with_full_hessian(wide.predictor(), wide.gradient, hessian), wide.y));
}

}  // namespace
}  // namespace lossfold::test
