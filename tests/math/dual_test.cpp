#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>

#include <vector>

#include <lossfold/detail/core/mixed_derivative.hpp>
#include <lossfold/dual.hpp>
#include <lossfold/math.hpp>
#include <lossfold/math/evaluate.hpp>
#include <lossfold/math/with_derivatives.hpp>

#include "support/pointwise.hpp"
#include "support/sweep.hpp"

namespace lf = lossfold;
using namespace lossfold::test;

namespace {

//! `x^2 y - 3 x / y + 1`, through every operator.
struct rational {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    T product = +x;
    product *= x * y;
    T quotient = -3 * x;
    quotient /= y;
    product += quotient;
    product -= 0.5F;
    return 2 + product - 0.5F;
  }
};

//! Sets one bit for each comparison that holds.
struct comparisons {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return T((x < 2 ? 1 : 0) + (x <= 2 ? 2 : 0) + (x == 2 ? 4 : 0) + (x != 2 ? 8 : 0) + (x >= 2 ? 16 : 0) +
             (x > 2 ? 32 : 0));
  }
};

struct stopped {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return x * lf::stop_gradient(x);
  }
};

struct plus_square {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return x + y * y;
  }
};

//! Its gradient is that of `x^2 y^3`, not of its value, which shows which of the two was differentiated.
struct own_gradient {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return x + y;
  }

  template <class T>
  LOSSFOLD_HD lf::values<T, 2> gradient(T x, T y) const {
    return {2 * x * y * y * y, 3 * x * x * y * y};
  }
};

struct calls_own_gradient {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return lf::evaluate(own_gradient{}, x * x, y);
  }
};

//! `u^2 v^3` by hand, of `x^2` and `y`.
struct calls_own_function {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    const T square = x * x;
    const auto u = lf::value_of(square);
    const auto v = lf::value_of(y);
    return lf::with_derivatives({square, y}, u * u * v * v * v, {2 * u * v * v * v, 3 * u * u * v * v},
                                {2 * v * v * v, 6 * u * v * v, 6 * u * u * v});
  }
};

struct root_and_logarithm {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T y) const {
    return lf::sqrt(x * y) + lf::log(x + y) + lf::exp(20 * x);
  }
};

template <class F>
struct mixed_second {
  template <class V>
  LOSSFOLD_HD V operator()(V x, V y) const {
    return lf::detail::mixed_derivative<V>(F{}, 1, 2, x, y).second;
  }
};

template <class F, class V>
V mixed_at(V x, V y) {
  return values_at(mixed_second<F>{}, std::vector<lf::values<V, 2>>{{{x, y}}})[0];
}

}  // namespace

TEMPLATE_TEST_CASE("Arithmetic on duals carries first and second derivatives", "[autodiff]", float, double) {
  require_processor();
  const auto result = at<TestType>(rational{}, 3, 2);
  CHECK(result.value == 14.5);
  CHECK(result.dual_value == 14.5);
  CHECK(result.first[0] == 10.5);
  CHECK(result.first[1] == 11.25);
  CHECK(result.second[0] == 4);
  CHECK(result.second[1] == -2.25);
  CHECK(result.along_diagonal == 4 - 2.25 + 2 * 6.75);
}

TEMPLATE_TEST_CASE("Duals compare by value", "[autodiff]", float, double) {
  require_processor();
  CHECK(at<TestType>(comparisons{}, 1).dual_value == 1 + 2 + 8);
  CHECK(at<TestType>(comparisons{}, 2).dual_value == 2 + 4 + 16);
  CHECK(at<TestType>(comparisons{}, 3).dual_value == 8 + 16 + 32);
  CHECK(at<TestType>(comparisons{}, not_a_number).dual_value == 8);
}

TEMPLATE_TEST_CASE("stop_gradient keeps the value and drops the derivatives", "[autodiff]", float, double) {
  require_processor();
  const auto result = at<TestType>(stopped{}, 3);
  CHECK(result.dual_value == 9);
  CHECK(result.first[0] == 3);
  CHECK(result.second[0] == 0);
}

TEMPLATE_TEST_CASE("A derivative that is zero by structure survives NaN and infinity", "[autodiff]", float,
                   double) {
  require_processor();
  CHECK(at<TestType>(plus_square{}, 1, not_a_number).first[0] == 1);
  CHECK(at<TestType>(plus_square{}, 1, not_a_number).second[0] == 0);
  CHECK(at<TestType>(plus_square{}, 1, infinite).second[1] == 2);
}

TEMPLATE_TEST_CASE("evaluate takes both derivatives from a functor's own gradient", "[autodiff]", float,
                   double) {
  require_processor();
  const auto result = at<TestType>(calls_own_gradient{}, 2, 3);  // Differentiates as x^4 y^3.
  CHECK(result.value == 7);
  CHECK(result.dual_value == 7);
  CHECK(result.first[0] == 864);
  CHECK(result.first[1] == 432);
  CHECK(result.second[0] == 1296);
  CHECK(result.second[1] == 288);
  CHECK(result.along_diagonal == 1296 + 288 + 2 * 864);
}

TEMPLATE_TEST_CASE("with_derivatives applies the chain rule to a function of one's own", "[autodiff]", float,
                   double) {
  require_processor();
  const auto result = at<TestType>(calls_own_function{}, 2, 3);  // x^4 y^3
  CHECK(result.value == 432);
  CHECK(result.dual_value == 432);
  CHECK(result.first[0] == 864);
  CHECK(result.first[1] == 432);
  CHECK(result.second[0] == 1296);
  CHECK(result.second[1] == 288);
  CHECK(result.along_diagonal == 1296 + 288 + 2 * 864);
}

TEST_CASE("A mixed derivative is exact beside a huge unmixed one", "[autodiff]") {
  require_processor();
  CHECK(mixed_at<rational>(3.0, 2.0) == 6.75);
  CHECK(mixed_at<calls_own_gradient>(2.0, 3.0) == 864);
  CHECK(mixed_at<calls_own_function>(2.0, 3.0) == 864);
  CHECK(mixed_at<root_and_logarithm>(2.0, 2.0) == 0.125 - 0.0625);
}
