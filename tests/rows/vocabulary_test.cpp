// What a row's functor is written with, and the shapes that a call takes.
#include "rows/support.hpp"

namespace lossfold::test {
namespace {

template <int Depth>
struct chained {
  template <class Row>
  LOSSFOLD_HD auto operator()(Row x) const {
    if constexpr (Depth == 1) {
      return lf::logsumexp(x);
    } else {
      return chained<Depth - 1>{}(x / lf::sqrt(lf::mean(x * x)) + 0.25);
    }
  }
};

TEST_CASE("gradients pass through nine chained reductions") {
  const auto definition = [](exact_row x) {
    for (int i = 0; i < 8; ++i) {
      const long double norm = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0L) / x.size());
      for (long double& item : x) item = item / norm + 0.25L;
    }
    return exact_logsumexp(x);
  };
  const numbers x{0.5, -2, 1.25, 3, -0.75};
  const row_result got = of_one_row<short_rows_executor>(chained<9>{}, x);
  check_close(got.value, static_cast<double>(definition(exact(x))), 2e-6);
  check_gradient(got.gradient, numeric_gradient(definition, x));
}

//! Reductions of one type meet in one expression, in a loop, and in a branch.
struct tangled {
  int rounds;

  template <class Row>
  LOSSFOLD_HD auto operator()(Row x) const {
    auto total = 3 * lf::sum(x * 2.0F) - 5 * lf::sum(x * 7.0F);
    for (int i = 0; i < rounds; ++i) total = lf::mean(x * total);
    if (total > 0) return total * lf::min(x);
    return total + x[0];
  }
};

TEST_CASE("reductions may stand in any order, loop or branch") {
  const row_result negative = of_one_row<short_rows_executor>(tangled{0}, {1, 2});
  CHECK(negative.value == -86);
  CHECK(negative.gradient == numbers{-28, -29});
  // With s the sum, the total is -29 s (s / 2)^2.
  const row_result positive = of_one_row<short_rows_executor>(tangled{2}, {1, -5});
  CHECK(positive.value == 464 * -5);
  CHECK(positive.gradient == numbers{1740, 1740 + 464});
  if constexpr (!default_executor::on_device) {
    CHECK_REJECTED("more reductions than can be differentiated",
                   of_one_row<short_rows_executor>(tangled{20}, {1, 1}));
  }
}

struct moments {
  template <class Row, class Number>
  LOSSFOLD_HD auto operator()(Row x, Number temperature) const {
    const auto p = lf::softmax(x / temperature);
    return lf::sum(lf::map(mse{}, lf::index(x), 1) * p);
  }
};

TEST_CASE("a plain number can be differentiated") {
  const auto executor = make_executor<short_rows_executor>();
  const auto slope = array<double>::poisoned(1);
  const array<> x{0, 2, 1};
  const auto definition = [](const exact_row& t) {
    const exact_row log_p = exact_log_softmax({0, 2, 1}, t[0]);
    return std::exp(log_p[0]) + std::exp(log_p[2]);
  };
  const auto value = sum(executor, rows(compute<double>(moments{})), x, with_grad(0.7, slope));
  static_assert(std::is_same_v<decltype(value), const double>);
  check_close(value, static_cast<double>(definition({0.7})), 1e-14);
  check_gradient(slope.read(), numeric_gradient(definition, {0.7}), 1e-9);
}

//! What one rank knows of a row whose classes are split: `what` is 0 for its logsumexp, 1 for the label's
//! logit if it has that, and 2 for its sum.
struct shard_statistic {
  template <class Row>
  LOSSFOLD_HD auto operator()(Row x, int what, int label) const {
    if (what == 0) return lf::logsumexp(x);
    return lf::sum(lf::select(what == 2 || lf::index(x) == label, x, 0));
  }
};

struct joined_shards {
  template <class A, class B, class C>
  LOSSFOLD_HD auto operator()(A totals, B picked, C sums) const {
    return lf::logsumexp(totals) - 0.875F * lf::sum(picked) - 0.125F * lf::sum(sums) / 5;
  }
};

TEST_CASE("classes that are split over ranks give the whole row's loss") {
  const auto executor = make_executor<short_rows_executor>();
  const auto gathered = array<>::poisoned(6);
  const array<> shards[] = {{2, 0, -1}, {1, -200}};
  for (const int rank : {0, 1}) {
    const auto size = static_cast<index_t>(shards[rank].size());
    transform_into(executor, per_row(view(gathered.data() + rank, {3}, {2})), rows(shard_statistic{}),
                   shards[rank].as({1, size}), per_row(array<int>{0, 1, 2}), 3 - 3 * rank);
  }
  check_close(
      sum(executor, rows(joined_shards{}), gathered.slice(0, 2), gathered.slice(2, 2), gathered.slice(4, 2)),
      6.515189699);
}

struct linear_head {
  template <class First, class Second>
  LOSSFOLD_HD auto operator()(First first, Second second, float h0, float h1) const {
    return cross_entropy{}(h0 * first + h1 * second, 1);
  }
};

TEST_CASE("a gradient that is summed over rows is rounded to bf16 once") {
  const auto executor = make_executor();
  const array<bf16> first{0.5, 0, -1};
  const array<bf16> second{0, 1, 0.25};
  const array<> h0(numbers(1024, 1));
  check_close(sum(executor, rows(linear_head{}), with_grad(first.as({1, 3}), first.as({1, 3})),
                  with_grad(second, second), per_row(h0), -0.5),
              1482.498399);
  CHECK(first.read()[0] == 656);    // 654.4004
  CHECK(second.read()[0] == -328);  // -327.2002
}

struct scaled_total {
  template <class Row>
  LOSSFOLD_HD auto operator()(Row x, std::int64_t factor) const {
    return lf::sum(x) * factor;
  }
};

TEST_CASE("a row loss has a derivative by its weights, and rows may be empty or none") {
  const auto executor = make_executor();
  const array<> x{1, 2, 3, 4, nan, 0, 5, 6};
  const array<> w{1, 0, 0, 3};
  const auto total = [&](index_t count, index_t length) {
    return mean(executor, weighted(rows(scaled_total{})), x.as({count, length}), 2,
                with_grad(per_row(w.slice(0, count)), w.slice(0, count)));
  };
  CHECK(std::isnan(total(0, 2)));
  CHECK(total(4, 2) == 18);
  CHECK(w.read() == numbers{-3, -1, 0, 1});
  CHECK(total(4, 0) == 0);
}

TEST_CASE("a row loss refuses shapes that do not fit, before it writes") {
  const auto executor = make_executor();
  const array<> x(numbers(9, 1));
  const labels factors{1, 2, 3};
  const auto out = array<>::poisoned(3);
  const auto call = [&](const dims& output, int axis, const dims& per_row_shape) {
    sum_into(executor, out.as(output), rows(scaled_total{}, axis), x.as({3, 3}),
             per_row(factors.as(per_row_shape)));
  };
  CHECK_REJECTED("the output has shape (3), but the rows have shape (3, 1)", call({3}, -1, {3}));
  CHECK_REJECTED("axis is -3, but the operands have shape (3, 3)", call({1}, -3, {3}));
  CHECK_REJECTED(
      "operand 2 is per_row and has shape (3, 1), but needs the operands' shape, (3, 3), without axis 1",
      call({1}, 1, {3, 1}));
  CHECK_REJECTED("operand 2 has shape (2, 1), which does not broadcast", call({1}, 1, {2}));
  CHECK_REJECTED("operand 1 is per_row, but the functor is not",
                 sum(host_executor{}, identity{}, per_row(numbers{1})));
  CHECK(out.read() == numbers(3, out.poison));
  call({3}, 0, {3});
  CHECK(out.read() == numbers{3, 6, 9});
}

}  // namespace
}  // namespace lossfold::test
