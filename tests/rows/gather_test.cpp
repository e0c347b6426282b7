// Short rows and `gather` on every path, against loops in long double; and the limits of the top-k KL.
#include "rows/support.hpp"

namespace lossfold::test {
namespace {

//! Gathers by two operands, in sweeps of every kind, and reads both sorts of index.
struct gathers {
  static constexpr int reductions = 6;

  template <class X, class T, class W, class First, class Second, class Number>
  LOSSFOLD_HD auto operator()(X x, T t, W w, First first, Second second, Number scale) const {
    const auto log_p = lf::gather(lf::log_softmax(x * w * scale), first);
    const auto [q, top] = lf::sweep(lf::softmax_of(t, log_p), lf::max_of(lf::gather(x, first) * t));
    const auto others = lf::gather(lf::select(lf::index(x) == 0, x, x * x), second);
    return q.mean[0] + top.value + lf::mean(others * (lf::index(t) < 2)) + others[t.size() - 1];
  }
};

struct gather_case {
  index_t rows, length, k;
  int axis;
};

//! Row 1 is dropped by its weight, and its indices are out of range.
template <class Executor>
void check_gathers(const Executor& executor, unsigned seed, const gather_case& trial) {
  const auto [count, length, k, axis] = trial;
  CAPTURE(seed, count, length, k, axis);
  layout_source random(seed);
  const auto shape = [&](index_t rows, index_t along) {
    return trial.axis == 1 ? extents{rows, along} : extents{along, rows};
  };
  const auto draw_indices = [&] {
    // Either many repeats, or as few as the row's length allows.
    const bool crowds = random.one_in(3);
    const placement where = dense_at(shape(trial.rows, trial.k));
    numbers items = random.input_at<double>(where, 0, static_cast<double>(trial.length)).before;
    visit_indices({trial.rows, trial.k}, [&](const extents& i) {
      double& item = items[where.offset(shape(i[0], i[1]))];
      item = i[0] == 1
                 ? -7
                 : std::floor(crowds && item > 2 ? static_cast<double>(trial.length - 1) - std::fmod(item, 2)
                                                 : item);
      if (i[0] != 1) item = std::max(item, 0.0);
    });
    return std::pair{where, items};
  };
  const bool in_place = random.one_in(2);
  const auto x = random.input_at<float>(dense_at(shape(count, length), random.one_in(3) ? 3 : 0), -2, 2);
  const auto w = random.input_at<float>(dense_at(shape(random.one_in(3) ? 1 : count, length)), 0.5, 1.5);
  const auto t = random.input_at<float>(random.place(shape(random.one_in(4) ? 1 : count, k)), -2, 2);
  const auto first = std::make_from_tuple<tensor<std::int64_t>>(draw_indices());
  const auto second = std::make_from_tuple<tensor<int>>(draw_indices());
  numbers weights(count, 1);
  weights[1] = 0;
  const tensor<float> dx = in_place ? x : tensor<float>(dense_at(x.shape));
  const tensor<float> dt = in_place ? t : tensor<float>(dense_at(t.shape));
  const tensor<float> dw(dense_at(w.shape));
  const tensor<float> d_scale(dense_at({1}));
  const tensor<float> losses(dense_at(shape(count, 1)));
  constexpr double scale = 0.75;
  sum_into(executor, losses.operand(), weighted(rows(gathers{}, axis)), with_grad(x.operand(), dx.operand()),
           with_grad(short_rows(t.operand()), dt.operand()), with_grad(w.operand(), dw.operand()),
           short_rows(first.operand()), short_rows(second.operand()), with_grad(scale, d_scale.operand()),
           per_row(array<>(weights)));

  // `expectation` allows 16 roundings of each size; 8 times that is 1e-5.
  expectation want_losses(losses);
  expectation want_dx(dx);
  expectation want_dt(dt);
  expectation want_dw(dw);
  expectation want_d_scale(d_scale);
  const auto add = [](expectation& to, const extents& i, long double term) {
    to.add(i, static_cast<double>(term), 8 * std::abs(static_cast<double>(term)));
  };
  for (index_t row = 0; row < count; row += row == 0 ? 2 : 1) {
    const extents own = shape(row, 0);
    const auto through_logit = [&](const extents& i, long double slope) {
      add(want_dx, i, slope * w[i] * scale);
      add(want_dw, i, slope * x[i] * scale);
      add(want_d_scale, {0}, slope * x[i] * w[i]);
    };
    exact_row z;
    exact_row ts;
    exact_row products;
    for (index_t i = 0; i < length; ++i) z.push_back(1.0L * x[shape(row, i)] * w[shape(row, i)] * scale);
    const auto named = [&](const auto& indices, index_t j) {
      return static_cast<index_t>(indices[shape(row, j)]);
    };
    for (index_t j = 0; j < k; ++j) {
      ts.push_back(t[shape(row, j)]);
      products.push_back(static_cast<float>(x[shape(row, named(first, j))] * t[shape(row, j)]));
    }
    const exact_row log_p = exact_log_softmax(z);
    const exact_row log_q = exact_log_softmax(ts);
    for (index_t i = 0; i < length; ++i) through_logit(shape(row, i), -std::exp(log_p[i]));
    long double mean = 0;
    for (index_t j = 0; j < k; ++j) mean += std::exp(log_q[j]) * log_p[named(first, j)];
    add(want_losses, own, mean);

    const index_t top = std::max_element(products.begin(), products.end()) - products.begin();
    for (index_t j = 0; j < k; ++j) {
      const extents i = shape(row, named(first, j));
      through_logit(i, std::exp(log_q[j]));
      add(want_dt, shape(row, j), std::exp(log_q[j]) * log_p[named(first, j)]);
      add(want_dt, shape(row, j), -std::exp(log_q[j]) * mean);
      if (j == top) {
        add(want_losses, own, products[j]);
        add(want_dx, i, ts[j]);
        add(want_dt, shape(row, j), x[i]);
      }
      const extents other = shape(row, named(second, j));
      const long double weight = (j < 2 ? 1.0L / k : 0) + (j == k - 1 ? 1 : 0);
      add(want_losses, own, weight * x[other] * (named(second, j) == 0 ? 1 : x[other]));
      add(want_dx, other, weight * (named(second, j) == 0 ? 1 : 2 * x[other]));
    }
  }
  want_losses.check<float>("the losses", losses);
  want_dx.check<float>("the gradient by x", dx);
  want_dt.check<float>("the gradient by t", dt);
  want_dw.check<float>("the gradient by w", dw);
  want_d_scale.check<float>("the gradient by the scale", d_scale);
}

TEST_CASE("gathered rows and their gradients are right on every path, in place too") {
  unsigned seed = 0;
  for (const auto& executor : row_executors()) {
    for (const index_t length : {1, 6, 16, 130, 2049, 9001, 70001}) {
      for (const index_t k : {1, 5, 64, 300}) {
        const index_t many =
            default_executor::on_device ? std::clamp<index_t>(60000 / (length + k), 4, 2000) : 4;
        if (length > 9000 && k != 64 && !default_executor::on_device) continue;
        check_gathers(executor, ++seed, {3, length, k, 1});
        check_gathers(executor, ++seed, {many, length, k, 1});
        check_gathers(executor, ++seed, {many, length, k, 0});
      }
    }
    check_gathers(executor, ++seed, {3, 5000, 1024, 1});
    check_gathers(executor, ++seed, {3, 20, 1024, 0});
  }
}

long double top_k_kl_definition(const exact_row& student, const numbers& teacher, const numbers& indices,
                                long double temperature = 1) {
  const exact_row log_p = exact_log_softmax(student, temperature);
  const exact_row log_q = exact_log_softmax(exact(teacher), temperature);
  long double total = 0;
  for (std::size_t j = 0; j < teacher.size(); ++j) {
    if (teacher[j] != -inf)
      total += std::exp(log_q[j]) * (log_q[j] - log_p[static_cast<std::size_t>(indices[j])]);
  }
  return total;
}

TEST_CASE("a top-k KL's gradient in bf16 is rounded once, also when it is added to") {
  for (const auto& executor : row_executors<other_backend>()) {
    for (const index_t length : {70, 4097, 151936}) {
      constexpr index_t k = 64;
      layout_source random(static_cast<unsigned>(length));
      const auto x = random.input_at<bf16>(dense_at({3, length}, 1), -2, 2);
      const auto dx = random.input_at<bf16>(dense_at({3, length}, 1), 0, 1e-3);
      const auto t = random.input_at<float>(dense_at({k}), -2, 2);
      numbers indices;
      for (index_t j = 0; j < k; ++j)
        indices.push_back(std::floor(static_cast<double>(j * (length - 1)) / (k - 1)));
      const numbers teacher(t.before.begin(), t.before.begin() + k);
      const double value = sum(executor, rows(top_k_kl{2}), with_grad(x.operand(), accumulate(dx.operand())),
                               short_rows(t.operand()), short_rows(labels(indices)));

      long double total = 0;
      expectation want(dx);
      const exact_row log_q = exact_log_softmax(exact(teacher), 2);
      for (index_t row = 0; row < 3; ++row) {
        const auto begin = x.before.begin() + x.offset({row, 0});
        const exact_row student(begin, begin + length);
        total += top_k_kl_definition(student, teacher, indices, 2);
        const exact_row log_p = exact_log_softmax(student, 2);
        for (index_t i = 0; i < length; ++i) {
          const auto half = static_cast<double>(std::exp(log_p[i]) / 2);
          want.add({row, i}, dx[{row, i}] + half, 8 * (dx[{row, i}] + half));
        }
        for (index_t j = 0; j < k; ++j)
          want.add({row, static_cast<index_t>(indices[j])}, static_cast<double>(-std::exp(log_q[j]) / 2));
      }
      check_close(value, static_cast<double>(total), 1e-5);
      want.check<float>("the gradient", dx);
    }
  }
}

row_result top_k_of(const numbers& student, const numbers& teacher, const numbers& indices) {
  return of_one_row<short_rows_executor>(top_k_kl{}, student, short_rows(array<>(teacher)),
                                         short_rows(labels(indices)));
}

TEST_CASE("a top-k KL takes padding, repeats, masks and shared offsets") {
  const numbers student{1, 0, -2, 3, 0.5};
  const auto check = [&](const numbers& teacher, const numbers& indices, double offset) {
    const auto kl = [&](const exact_row& x) { return top_k_kl_definition(x, teacher, indices); };
    numbers shifted = student;
    for (double& logit : shifted) logit += offset;
    const row_result got = top_k_of(shifted, teacher, indices);
    check_close(got.value, static_cast<double>(kl(exact(student))), 2e-6);
    check_gradient(got.gradient, numeric_gradient(kl, student));
  };
  check({2, 1}, {4, 0}, 0);
  check({-1002, -1003}, {4, 0}, 4194304);
  check({2, 1, -inf, -inf}, {4, 0, 0, 3}, 0);
  check({1, 1}, {3, 3}, 0);

  check_close(top_k_of({21, 0, 1}, {0, -inf, -inf}, {0, 0, 0}).value, 2.819409661e-9, 1e-5);
  CHECK(top_k_of({1, 2, 3.5, -1}, {-0.9, 3.6, 1.1, 2.1}, {3, 2, 0, 1}).value >= 0);
  check_close(top_k_of({0, -inf, 0}, {5, -inf}, {0, 1}).value, std::log(2.0), 1e-6);
  for (const numbers& indices : {numbers{0, 1}, numbers{1, 1}}) {
    const row_result masked = top_k_of({0, -inf, 0}, {0, 0}, indices);
    CHECK(masked.value == inf);
    check_close(masked.gradient[2], 0.5);
  }
  CHECK(std::isnan(top_k_of(student, {-inf, -inf}, {0, 1}).value));
  CHECK(std::isnan(top_k_of(student, {nan, 0}, {0, 1}).value));
  CHECK(std::isnan(top_k_of({0, 1, nan}, {1, 0}, {0, 1}).value));
}

TEST_CASE("an index out of range makes its row NaN, even if its value is padding") {
  for (const double index : {3.0, -1.0, 4294967297.0, -4e18}) {
    const row_result got = top_k_of({1, 0, -2}, {0, -inf}, {1, index});
    CHECK(std::isnan(got.value));
    for (const double slope : got.gradient) CHECK(std::isnan(slope));
  }
}

TEST_CASE("short rows must have one length, within the limit, and the other operands' rows") {
  require_processor();
  CHECK_REJECTED("operand 3 has shape", top_k_of({0, 1}, {0, 1}, {0, 1, 1}));
  CHECK_REJECTED("the limit is 1024", top_k_of({0, 1}, numbers(1025), numbers(1025)));
  const array<> x(numbers(12));
  const labels indices(numbers(6));
  const auto call = [&](const dims& shape) {
    sum(make_executor<short_rows_executor>(), rows(top_k_kl{}), with_grad(x.as({3, 4}), x.as({3, 4})),
        short_rows(array<>(numbers(6)).as(shape)), short_rows(indices.as(shape)));
  };
  CHECK_REJECTED("does not broadcast", call({2, 3}));
  CHECK_REJECTED("more axes", call({1, 3, 2}));
}

}  // namespace
}  // namespace lossfold::test
