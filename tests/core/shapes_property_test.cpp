// Random shapes, strides, axes and types against naive loops.
#include <cstdint>

#include "support/tensor.hpp"

namespace lossfold::test {
namespace {

constexpr unsigned trials = 150;

template <class X, class Y, class Number, class Executor>
void check_sum(const Executor& executor, const tensor<Number>& out, const tensor<X>& x, const tensor<Y>& y) {
  sum_into(executor, out.operand(), poisson_nll{}, x.operand(), y.operand());
  expectation want(out);
  visit_indices(x.shape, [&](const extents& i) {
    want.add(i, std::exp(x[i]) - y[i] * x[i], std::exp(x[i]) + std::abs(y[i] * x[i]));
  });
  want.check<Number>("the sum", out);
}

template <class X, class Y, class Number, class Executor>
void check_sums(const Executor& executor) {
  for (unsigned seed = 0; seed < 2 * trials; ++seed) {
    layout_source random(seed);
    const extents space = random.space();
    INFO("seed " << seed << ", shape " << dims(space));
    const auto x = random.input<X>(space, -2, 2);
    const auto y = random.input<Y>(random.one_in(3) ? random.shrunk(space) : space, 0, 10);
    check_sum(executor, tensor<Number>(random.place(random.shrunk(space))), x, y);
  }
}

//! A row-major matrix that starts at element `first` of its buffer, and ends with it.
placement matrix_at(index_t rows, index_t length, index_t first) {
  return {{rows, length}, {length, 1}, first, first + rows * length};
}

template <class X, class Y, class Number>
void check_adjacent_rows(const default_executor& executor) {
  layout_source random(4000);
  for (index_t length = 2; length < 900; length += 1 + length / 12) {
    for (const index_t rows : {4096 / length, 4096 / length + 1, 13000 / length}) {
      INFO(rows << " rows of " << length);
      const placement counts = random.one_in(4) ? matrix_at(1, 1, 0) : matrix_at(rows, length, length % 5);
      check_sum(executor, tensor<Number>(random.place({rows, 1})),
                random.input_at<X>(matrix_at(rows, length, length % 3), -2, 2),
                random.input_at<Y>(counts, 0, 10));
    }
  }
}

TEST_CASE("short rows that lie end to end match a naive loop") {
  const auto executor = make_executor();
  check_adjacent_rows<float, float, float>(executor);
  check_adjacent_rows<bf16, std::uint8_t, float>(executor);
  check_adjacent_rows<double, std::int64_t, double>(executor);
}

TEST_CASE("short rows beside a broadcast or sliced operand match a naive loop, over any axes") {
  const auto executor = make_executor();
  layout_source random(5000);
  for (const index_t length : {2, 3, 8, 37, 128, 129}) {
    const index_t rows = 1 + 9000 / length;
    const extents space{2, rows, length};
    const index_t size = 2 * rows * length;
    const placement others[] = {{{1, 1, length}, {0, 0, 1}, 0, length},
                                {{2, 1, length}, {length, 0, 1}, 0, 2 * length},
                                {{1, rows, 1}, {0, 1, 0}, 0, rows},
                                {space, {rows * 2 * length, 2 * length, 1}, 0, 2 * size}};
    const auto x = random.input_at<float>({space, {rows * length, length, 1}, 0, size}, -2, 2);
    for (const placement& other : others) {
      const auto y = random.input_at<float>(other, 0, 10);
      for (unsigned kept = 0; kept < 8; ++kept) {
        extents shape = space;
        for (unsigned axis = 0; axis < 3; ++axis) shape[axis] = (kept >> axis & 1U) != 0 ? space[axis] : 1;
        INFO(dims(space) << " with " << dims(other.shape) << " into " << dims(shape));
        check_sum(executor, tensor<float>(random.place(shape)), x, y);
      }
    }
  }
}

TEMPLATE_LIST_TEST_CASE("sums over any axes of any layout match a naive loop", "", executors) {
  const auto executor = make_executor<TestType>();
  check_sums<float, float, float>(executor);
  if constexpr (std::is_same_v<TestType, default_executor>) {
    check_sums<bf16, std::uint8_t, float>(executor);
    check_sums<double, std::int64_t, double>(executor);
  }
}

struct cubic {
  template <class T>
  LOSSFOLD_HD T operator()(T a, T b) const {
    return a * a * b;
  }
};

TEMPLATE_LIST_TEST_CASE("derivatives are reduced to their own shapes, under an upstream gradient", "",
                        executors) {
  const auto executor = make_executor<TestType>();
  using b_type = std::conditional_t<std::is_same_v<TestType, default_executor>, bf16, float>;
  for (unsigned seed = 0; seed < trials; ++seed) {
    layout_source random(1000 + seed);
    const extents space = random.space();
    INFO("seed " << seed << ", shape " << dims(space));
    const auto a = random.input<float>(space, -2, 2);
    const auto b = random.input<b_type>(random.shrunk(space), -2, 2);
    const tensor<float> out(random.place(random.shrunk(space)));
    const auto upstream = random.input<float>(random.one_in(4) ? random.shrunk(out.shape) : out.shape, -1, 1);
    const tensor<float> da(random.place(a.shape));
    const tensor<float> d2a(random.place(random.one_in(3) ? random.shrunk(space) : space));
    const tensor<b_type> db(random.place(b.shape));
    sum_into(executor, out.operand(), cubic{}, with_hessian(a.operand(), da.operand(), d2a.operand()),
             with_grad(b.operand(), db.operand()), grad_scale(upstream.operand()));

    expectation want(out);
    expectation want_da(da);
    expectation want_d2a(d2a);
    expectation want_db(db);
    visit_indices(space, [&](const extents& i) {
      want.add(i, a[i] * a[i] * b[i]);
      want_da.add(i, upstream[i] * 2 * a[i] * b[i]);
      want_d2a.add(i, upstream[i] * 2 * b[i]);
      want_db.add(i, upstream[i] * a[i] * a[i]);
    });
    want.check<float>("the sum", out);
    want_da.check<float>("a's gradient", da);
    want_d2a.check<float>("a's Hessian", d2a);
    want_db.check<float>("b's gradient", db);
  }
}

TEST_CASE("a masked mean divides each output by its own count") {
  const auto executor = make_executor();
  for (unsigned seed = 0; seed < trials; ++seed) {
    layout_source random(2000 + seed);
    const extents space = random.space();
    INFO("seed " << seed << ", shape " << dims(space));
    const auto x = random.input<float>(random.one_in(2) ? random.shrunk(space) : space, 1, 2);
    const auto mask = random.input<std::uint8_t>(space, 0, 2);
    const tensor<float> out(random.place(random.shrunk(space)));
    const tensor<float> dx(random.place(x.shape));
    mean_into(executor, out.operand(), masked(square{}), with_grad(x.operand(), dx.operand()),
              mask.operand());

    expectation kept(out);
    expectation want(out);
    expectation want_dx(dx);
    visit_indices(space, [&](const extents& i) { kept.add(i, mask[i]); });
    visit_indices(space, [&](const extents& i) {
      if (mask[i] == 0) return;
      want.add(i, x[i] * x[i] / kept[i]);
      want_dx.add(i, 2 * x[i] / kept[i]);
    });
    visit_indices(out.shape, [&](const extents& i) {
      if (kept[i] == 0) want.set(i, nan, 0);
    });
    want.check<float>("the mean", out);
    want_dx.check<float>("the gradient", dx);
  }
}

TEST_CASE("max and logsumexp, with its gradient, reduce any axes") {
  const auto executor = make_executor();
  for (unsigned seed = 0; seed < trials; ++seed) {
    layout_source random(3000 + seed);
    // The first few are large enough for whole tiles, with rows too odd for packets.
    const extents space = seed < 12 ? extents{301, 33 + 46 * index_t{seed}} : random.space();
    INFO("seed " << seed << ", shape " << dims(space));
    const auto x = random.input<float>(space, -3, -1);
    const placement where = random.place(random.shrunk(space));
    const tensor<float> largest(where);
    const tensor<float> smooth(where);
    const tensor<float> dx(random.place(space));
    reduce_into(executor, largest.operand(), reducer::max{}, identity{}, x.operand());
    reduce_into(executor, smooth.operand(), reducer::logsumexp{}, identity{},
                with_grad(x.operand(), dx.operand()));

    expectation exponentials(where);
    expectation want_largest(where);
    expectation want_smooth(where);
    expectation want_dx(dx);
    visit_indices(where.shape, [&](const extents& i) { want_largest.set(i, -inf, 0); });
    visit_indices(space, [&](const extents& i) {
      exponentials.add(i, std::exp(x[i]));
      want_largest.set(i, std::max(want_largest[i], x[i]), 0);
    });
    visit_indices(where.shape, [&](const extents& i) { want_smooth.set(i, std::log(exponentials[i]), 1); });
    visit_indices(space, [&](const extents& i) { want_dx.add(i, std::exp(x[i]) / exponentials[i]); });
    want_largest.check<float>("the maximum", largest);
    want_smooth.check<float>("logsumexp", smooth);
    want_dx.check<float>("the softmax", dx);
  }
}

}  // namespace
}  // namespace lossfold::test
