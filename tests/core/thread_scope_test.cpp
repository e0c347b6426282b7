// Derivatives in the calling thread. Under nvcc each case runs in a kernel, and otherwise on the host.
#include <lossfold/thread_scope.hpp>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

#if defined(__CUDACC__)
template <class Case>
__global__ void in_a_thread(float x, decltype(Case{}(x))* found) {
  *found = Case{}(x);
}
#endif

//! The items of `Case{}(x)`, which must be of type `T`.
template <class Case, class T = float>
numbers items_of(float x) {
  using result = decltype(Case{}(x));
  STATIC_REQUIRE(std::is_same_v<detail::item_t<result>, T>);
#if defined(__CUDACC__)
  const example::buffer<result> written(make_executor(), 1);
  in_a_thread<Case><<<1, 1>>>(x, written.data());
  const result found = written.to_host()[0];
#else
  const result found = Case{}(x);
#endif
  return {std::begin(found.items), std::end(found.items)};
}

// NOLINTNEXTLINE(*-macro-parentheses)
#define THREAD_CASE(name, ...)                                         \
  struct name {                                                        \
    LOSSFOLD_HD auto operator()(float x) const { return __VA_ARGS__; } \
  }

struct cubic_product {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return x * x * x * y * y;
  }
};

//! Its gradient is not that of its value, so that the test sees which is used.
struct doubled_slope {
  LOSSFOLD_HD float operator()(float x) const { return x; }
  template <class T>
  LOSSFOLD_HD values<T, 1> gradient(T x) const {
    return {2 * x};
  }
};

struct times_last_digit {
  template <class T>
  LOSSFOLD_HD T operator()(T x, int label) const {
    return x * T(label % 10);
  }
};

struct poisson_step {
  LOSSFOLD_HD values<float, 2> operator()(float log_rate) const {
    const int count = 3;
    const auto [loss, slope] = lf::value_and_grad<0>(lf::poisson_nll{}, log_rate, count).items;
    return {loss, slope};
  }
};

THREAD_CASE(in_given_order, value_and_grad<1, 0>(cubic_product{}, x, 3));
THREAD_CASE(with_curvatures, value_and_hessian<1, 0>(cubic_product{}, x, 3));
THREAD_CASE(own_slope, value_and_hessian<0>(doubled_slope{}, x));
THREAD_CASE(with_an_option, value_and_hessian<0>(huber(2), x, 1));
THREAD_CASE(with_a_metric, value_and_grad<0>([](auto a) { return values{a * a, a > 2}; }, x));
THREAD_CASE(of_a_lambda, value_and_grad<0>([](auto a) { return a * a; }, x));

TEST_CASE("a thread gets the derivatives that it names, in their order") {
  require_processor();
  CHECK(items_of<in_given_order>(2) == numbers{72, 48, 108});
  CHECK(items_of<with_curvatures>(2) == numbers{72, 48, 108, 16, 108});
  CHECK(items_of<own_slope>(5) == numbers{5, 10, 2});
  CHECK(items_of<with_an_option>(2) == numbers{0.5, 1, 1});
  CHECK(items_of<with_an_option>(6) == numbers{8, 2, 0});
  CHECK(items_of<with_a_metric>(3) == numbers{9, 1, 6});
  CHECK(items_of<of_a_lambda>(3) == numbers{9, 6});
  check_close(items_of<poisson_step>(2), {std::exp(2.0) - 6, std::exp(2.0) - 3}, 1e-6);
}

THREAD_CASE(of_16_bits, value_and_grad<0, 1>(cubic_product{}, fp16(x), bf16(x)));
THREAD_CASE(of_a_double, value_and_grad<0>(mse{}, x, 1 + 0x1p-40));
THREAD_CASE(kept_in_float, value_and_grad<0>(compute<float>(mse{}), x, 1 + 0x1p-40));
THREAD_CASE(long_label, value_and_grad<0>(times_last_digit{}, x, 20000007LL));
THREAD_CASE(label_too_long, value_and_grad<0>(times_last_digit{}, x, 1LL << 32));
THREAD_CASE(by_its_weight, value_and_grad<0, 1>(weighted(square{}), x, 4));
THREAD_CASE(dropped_nan, value_and_grad<0>(masked(square{}), x, false));

TEST_CASE("a thread's arguments mean what a call's operands do") {
  require_processor();
  CHECK(items_of<of_16_bits>(16) == numbers{0x1p20, 3 * 0x1p16, 0x1p17});  // Past the range of a half.
  CHECK(items_of<of_a_double, double>(1) == numbers{0x1p-80, -0x1p-39});
  CHECK(items_of<kept_in_float>(1) == numbers{0, 0});
  CHECK(items_of<long_label>(2) == numbers{14, 7});
  check_close(items_of<label_too_long>(2), {nan, nan});
  CHECK(items_of<by_its_weight>(3) == numbers{36, 24, 9});
  CHECK(items_of<dropped_nan>(static_cast<float>(nan)) == numbers{0, 0});
}

#undef THREAD_CASE

}  // namespace
}  // namespace lossfold::test
