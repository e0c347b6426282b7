// with_grad, with_hessian and grad_scale on flat arrays.
#include "support/executors.hpp"

namespace lossfold::test {
namespace {

template <class X, class Executor>
void check_poisson_derivatives(const Executor& executor) {
  constexpr index_t most = 20011;
  example::random_source random;
  const array<X> x(random.normal<double>(most));
  const array<> y(random.uniform<double>(most, 0, 10));
  const numbers xs = x.read();
  const numbers ys = y.read();
  for (const index_t size : {0, 1, 7, 2048, 4097, 20000}) {
    for (const auto& [first, gradient_first] : {std::pair<index_t, index_t>{0, 0}, {3, 3}, {0, 1}}) {
      INFO("size " << size << ", offsets " << first << ' ' << gradient_first);
      const auto dx = array<X>::poisoned(most);
      const auto d2x = array<>::poisoned(most);
      const auto dy = array<>::poisoned(most);
      const auto count = static_cast<double>(size);
      const double loss =
          mean(executor, poisson_nll{},
               with_hessian(x.slice(first, size), dx.slice(gradient_first, size), d2x.slice(first, size)),
               with_grad(y.slice(first, size), dy.slice(first, size)), grad_scale(3 * count));
      const numbers got = dx.read();
      numbers want_second(most, dx.poison);
      numbers want_dy(most, dx.poison);
      double want = 0;
      index_t wrong = 0;
      for (index_t i = first; i < first + size; ++i) {
        const double rate = std::exp(xs[i]);
        const double slope = 3 * (rate - ys[i]);
        const double allowed = rounding<X> * std::abs(slope) + 8 * rounding<float> * 3 * (rate + ys[i]);
        wrong += is_within(got[i - first + gradient_first], slope, allowed) ? 0 : 1;
        want += rate - ys[i] * xs[i];
        want_second[i] = 3 * rate;
        want_dy[i] = -3 * xs[i];
      }
      CHECK(wrong == 0);
      CHECK(got[gradient_first + size] == dx.poison);
      check_close(loss, want / count, 2e-6);
      check_close(d2x.read(), want_second);
      check_close(dy.read(), want_dy);
    }
  }
}

TEMPLATE_LIST_TEST_CASE("gradients and Hessians match their formulas", "", executors) {
  const auto executor = make_executor<TestType>();
  check_poisson_derivatives<float>(executor);
  if constexpr (std::is_same_v<TestType, default_executor>) check_poisson_derivatives<bf16>(executor);
}

TEST_CASE("a gradient is scaled before it is narrowed") {
  const auto executor = make_executor();
  const auto dx = array<fp16>::poisoned(4);
  const array<fp16> y{1, 0, 0, 0};
  const auto gradient = [&](const array<fp16>& x, double scale) {
    mean(executor, poisson_nll{}, with_grad(x, dx), y, grad_scale(array<>{scale}));
    return dx.read();
  };
  CHECK(gradient({12, 0, 0, 0}, 1)[0] == 40704);  // The half nearest to 40688.448.
  CHECK(gradient({0, -20, 0, 0}, 1)[1] == 0);
  check_close(gradient({0, -20, 0, 0}, 0x1p20)[1], 0x1p18 * std::exp(-20.0), rounding<fp16>);
}

TEST_CASE("each element can have its own upstream gradient") {
  const auto executor = make_executor();
  const array<> x{0, 1, 2};
  const auto out = array<>::poisoned(3);
  const auto dx = array<>::poisoned(3);
  transform_into(executor, out, poisson_nll{}, with_grad(x, dx), 2, grad_scale(array<>{2, 0, -1}));
  check_close(out.read(), {1, std::exp(1.0) - 2, std::exp(2.0) - 4}, 1e-6);
  check_close(dx.read(), {-2, 0, -5.389056099});
  CHECK_REJECTED("the gradient scale has shape (3)",
                 sum(executor, poisson_nll{}, with_grad(x, dx), 2, grad_scale(out)));
}

TEST_CASE("a second call overwrites the gradient and leaves the inputs alone") {
  const auto executor = make_executor();
  const array<> x{0, 1};
  const array<> y{3, 1};
  const auto dx = array<>::poisoned(2);
  for (int call = 0; call < 2; ++call) {
    sum(executor, poisson_nll{}, with_grad(x, dx), y, grad_scale(3));
    check_close(dx.read(), {-6, 5.154845485});
  }
  CHECK(x.read() == numbers{0, 1});
  CHECK(y.read() == numbers{3, 1});
}

struct root_times {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return x * stop_gradient(x) + x * lf::sqrt(y);
  }
};

TEST_CASE("constants and unused branches inject no NaN") {
  const auto executor = make_executor();
  const array<> zero{0};
  const auto dx = array<>::poisoned(1);
  const auto dy = array<>::poisoned(1);
  sum(executor, poisson_nll<link::log, constant::stirling>{}, with_grad(zero, dx), with_grad(zero, dy));
  CHECK(numbers{dx.read()[0], dy.read()[0]} == numbers{1, 0});

  CHECK(sum(executor, root_times{}, with_grad(array<>{3}, dx), zero) == 9);
  CHECK(dx.read()[0] == 3);
}

// Its derivative is not that of its value, which shows that it is the one used.
struct straight_through_floor {
  LOSSFOLD_HD float operator()(float x) const { return floorf(x); }
  LOSSFOLD_HD lf::values<float, 1> gradient(float /*x*/) const { return {1}; }
};

TEST_CASE("a functor's own gradient is used, inside adaptors too") {
  const auto executor = make_executor();
  const auto dx = array<>::poisoned(2);
  CHECK(sum(executor, weighted(straight_through_floor{}), with_grad(array<>{1.5, 2.5}, dx), array<>{2, 3}) ==
        8);
  CHECK(dx.read() == numbers{2, 3});
}

TEMPLATE_LIST_TEST_CASE("the gradient of a single value is summed over the elements", "", executors) {
  const auto executor = make_executor<TestType>();
  for (const int size : {0, 5, 30001}) {
    const array<> x{2};
    sum(executor, mse{}, with_grad(x, x), array<>(numbers(size, 0.5)));
    CHECK(x.read()[0] == 3 * size);
  }
  const auto slope = array<double>::poisoned(1);
  sum(executor, mse{}, with_grad(2, slope), array<double>{1, 0});
  CHECK(slope.read()[0] == 6);
}

TEST_CASE("a gradient may overwrite its own input, and nothing else") {
  const auto executor = make_executor();
  constexpr index_t size = 20000;
  const array<> x(numbers(size + 1, 3));
  const array<> y(numbers(size, 1));
  const auto own = x.slice(0, size);
  const auto other = array<>::poisoned(size);

  CHECK_REJECTED("the gradient of operand 1, of shape (20000), overlaps operand 1",
                 sum(executor, mse{}, with_grad(own, x.slice(1, size)), y));
  CHECK_REJECTED("overlaps operand 2", sum(executor, mse{}, with_grad(own, y), y));
  CHECK_REJECTED("overlaps operand 2", sum(executor, mse{}, with_grad(own, own), own));
  CHECK_REJECTED("overlaps the output",
                 sum_into(executor, other.slice(5, 1), mse{}, with_grad(own, other), y));
  CHECK_REJECTED("the gradient of operand 1 has shape (7)",
                 sum(executor, mse{}, with_grad(own, other.slice(0, 7)), y));
  CHECK(other.read() == numbers(size, other.poison));

  CHECK(sum(executor, mse{}, with_grad(own, own), y) == 4 * size);
  numbers want(size, 4);
  want.push_back(3);
  CHECK(x.read() == want);
}

}  // namespace
}  // namespace lossfold::test
