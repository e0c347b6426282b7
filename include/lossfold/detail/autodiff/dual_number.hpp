//! Forward-mode automatic differentiation. A dual number carries a value and one tangent for each direction
//! of differentiation, and its operators apply the rules of calculus to both.
#pragma once

#include <lossfold/detail/autodiff/c_functions.hpp>
#include <lossfold/detail/autodiff/choose.hpp>
#include <lossfold/detail/autodiff/standard_traits.hpp>
#include <lossfold/values.hpp>

namespace lossfold::detail {

template <class T>
inline constexpr bool is_long_double = stl::is_same_v<T, long double>;

//! The first and second derivative in one direction.
//!
//! The flags mark structural zeros: a derivative whose flag is false stays zero whatever multiplies it, even
//! NaN. After inlining the flags are constants, so such derivatives cost nothing. Their zero is negative,
//! because IEEE arithmetic lets a compiler drop `x + -0` but not `x + 0`.
template <class V>
struct tangent {
  bool active = false;  //!< The first derivative may be nonzero.
  V first = -V(0);
  V second = -V(0);
  bool curved = false;  //!< The second derivative may be nonzero.

  friend LOSSFOLD_HD tangent operator+(const tangent& a, const tangent& b) {
    return {scalar::either(a.active, b.active), a.first + b.first, a.second + b.second, a.curved || b.curved};
  }

  friend LOSSFOLD_HD tangent operator*(const tangent& t, V factor) {
    return {t.active, scalar::choose(t.active, t.first * factor, -V(0)),
            scalar::choose(t.curved, t.second * factor, -V(0)), t.curved};
  }
};

//! The term `curvature * a' * b'` of a second derivative.
template <class V>
LOSSFOLD_HD tangent<V> cross_term(const tangent<V>& a, const tangent<V>& b, V curvature) {
  const bool active = a.active && b.active;
  return {active, -V(0), scalar::choose(active, curvature * a.first * b.first, -V(0)), active};
}

//! The same term for direction `i` of the duals `a` and `b`, which may be a mixed partial derivative.
template <class A, class B, class V>
LOSSFOLD_HD tangent<V> cross_term(const A& a, const B& b, int i, V curvature) {
  if constexpr (A::variables < A::directions) {
    if (i >= A::variables) {
      const int one = A::first_variable(i);
      const int other = A::second_variable(i);
      return cross_term(a.tangents[one], b.tangents[other], curvature / 2) +
             cross_term(a.tangents[other], b.tangents[one], curvature / 2);
    }
  }
  return cross_term(a.tangents[i], b.tangents[i], curvature);
}

namespace write_T_or_auto_not_float {  // NOLINT(readability-identifier-naming)

//! A value with its derivatives in `N` directions: first derivatives if `Order` is 1, and second ones too if
//! it is 2. The first `Variables` directions are the variables. Any later one holds only a mixed second
//! derivative, by its `first_variable` and its `second_variable`.
//!
//! A dual converts as a `V` does, so that a functor computes the same value with and without derivatives:
//! arithmetic with a double widens a dual of floats, and assignment narrows it again.
template <class V, int N, int Order, int Variables = N>
struct dual : any_dual {
  using value_type = V;
  static constexpr int directions = N;
  static constexpr int order = Order;
  static constexpr int variables = Variables;
  template <class U>
  using with_precision = dual<U, N, Order, Variables>;

  //! The directions pair each variable with itself, then each with the next one, and so on, cyclically.
  static LOSSFOLD_HD constexpr int first_variable(int i) { return i % Variables; }
  static LOSSFOLD_HD constexpr int second_variable(int i) { return (i + i / Variables) % Variables; }

  V value = V(0);
  tangent<V> tangents[N];

  dual() = default;

  //! A constant. Implicit, so that duals mix with literals.
  template <class U, stl::enable_if_t<stl::is_arithmetic_v<U>, int> = 0>
  LOSSFOLD_HD constexpr dual(U constant) : value(static_cast<V>(constant)) {}

  //! Narrowing is implicit, as in `T half = 0.5 * x`.
  template <class U, stl::enable_if_t<(sizeof(U) > sizeof(V)), int> = 0>
  LOSSFOLD_HD dual(const dual<U, N, Order, Variables>& wider) {
    *this = wider;
  }

  //! Widening is explicit, since `condition ? x : 0.5 * x` would otherwise be ambiguous.
  template <class U, stl::enable_if_t<(sizeof(U) < sizeof(V)), int> = 0>
  LOSSFOLD_HD explicit dual(const dual<U, N, Order, Variables>& narrower) {
    *this = narrower;
  }

  template <class U>
  LOSSFOLD_HD dual& operator=(const dual<U, N, Order, Variables>& other) {
    value = static_cast<V>(other.value);
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) {
      const tangent<U>& t = other.tangents[i];
      tangents[i] = {t.active, static_cast<V>(t.first), static_cast<V>(t.second), t.curved};
    }
    return *this;
  }

  template <class U, stl::enable_if_t<stl::is_arithmetic_v<U> && !is_long_double<U>, int> = 0>
  LOSSFOLD_HD explicit operator U() const {
    static_assert(dependent_false<U>,
                  "lossfold: this cast would drop the derivative; keep the value as a T, and use "
                  "lossfold::stop_gradient(x) where it should count as a constant");
    return U();
  }

  //! Every function of <cmath> has an overload for long double, so a call to one ends at this message.
  template <class U, stl::enable_if_t<is_long_double<U>, int> = 0>
  LOSSFOLD_HD operator U() const {
    return refuse_c_function<U>();
  }

  friend LOSSFOLD_HD dual operator+(const dual& a, const dual& b) {
    dual sum = a.value + b.value;
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) sum.tangents[i] = a.tangents[i] + b.tangents[i];
    return sum;
  }

  friend LOSSFOLD_HD dual operator*(const dual& a, const dual& b) {
    dual product = a.value * b.value;
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) {
      product.tangents[i] = a.tangents[i] * b.value + b.tangents[i] * a.value;
      if constexpr (Order == 2) product.tangents[i] = product.tangents[i] + cross_term(a, b, i, V(2));
    }
    return product;
  }

  friend LOSSFOLD_HD dual operator/(const dual& a, const dual& b) {
    dual quotient = a.value / b.value;
    const V inverse = V(1) / b.value;
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) {
      tangent<V>& q = quotient.tangents[i];
      q = (a.tangents[i] + b.tangents[i] * -quotient.value) * inverse;
      // The inverse multiplies the derivative of `b` first, which is small where the inverse is large. In the
      // other order the product could overflow.
      if constexpr (Order == 2) q = q + cross_term(b, quotient, i, V(-2) * inverse);
    }
    return quotient;
  }

  friend LOSSFOLD_HD dual operator-(const dual& a) {
    dual negated = -a.value;
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) negated.tangents[i] = a.tangents[i] * V(-1);
    return negated;
  }

  friend LOSSFOLD_HD dual operator+(const dual& a) { return a; }
  friend LOSSFOLD_HD dual operator-(const dual& a, const dual& b) { return a + -b; }

  template <class Number>
  LOSSFOLD_HD dual& operator+=(const Number& b) {
    return *this = *this + b;
  }
  template <class Number>
  LOSSFOLD_HD dual& operator-=(const Number& b) {
    return *this = *this - b;
  }
  template <class Number>
  LOSSFOLD_HD dual& operator*=(const Number& b) {
    return *this = *this * b;
  }
  template <class Number>
  LOSSFOLD_HD dual& operator/=(const Number& b) {
    return *this = *this / b;
  }

  friend LOSSFOLD_HD bool operator==(const dual& a, const dual& b) { return a.value == b.value; }
  friend LOSSFOLD_HD bool operator!=(const dual& a, const dual& b) { return a.value != b.value; }
  friend LOSSFOLD_HD bool operator<(const dual& a, const dual& b) { return a.value < b.value; }
  friend LOSSFOLD_HD bool operator<=(const dual& a, const dual& b) { return a.value <= b.value; }
  friend LOSSFOLD_HD bool operator>(const dual& a, const dual& b) { return a.value > b.value; }
  friend LOSSFOLD_HD bool operator>=(const dual& a, const dual& b) { return a.value >= b.value; }
};

//! `type` is the result of arithmetic between a dual and a number of another type.
template <class A, class B, class = void>
struct mixed {};
template <class V, int N, int Order, int Variables, class U>
struct mixed<dual<V, N, Order, Variables>, U, stl::enable_if_t<stl::is_arithmetic_v<U>>> {
  using type = dual<stl::conditional_t<stl::is_floating_point_v<U> && (sizeof(U) > sizeof(V)), double, V>, N,
                    Order, Variables>;
};
template <class U, class V, int N, int Order, int Variables>
struct mixed<U, dual<V, N, Order, Variables>, stl::enable_if_t<stl::is_arithmetic_v<U>>>
    : mixed<dual<V, N, Order, Variables>, U> {};
template <class V, class U, int N, int Order, int Variables>
struct mixed<dual<V, N, Order, Variables>, dual<U, N, Order, Variables>,
             stl::enable_if_t<!stl::is_same_v<V, U>>> : mixed<dual<V, N, Order, Variables>, U> {};

// These templates match both operands exactly, so they win over the built-in operators on long double, to
// which a dual also converts.
#define LOSSFOLD_MIXED_OPERATOR(result, op)                         \
  template <class A, class B, class T = typename mixed<A, B>::type> \
  LOSSFOLD_HD result operator op(const A& a, const B& b) {          \
    return T(a) op T(b);                                            \
  }
LOSSFOLD_MIXED_OPERATOR(T, +)
LOSSFOLD_MIXED_OPERATOR(T, -)
LOSSFOLD_MIXED_OPERATOR(T, *)
LOSSFOLD_MIXED_OPERATOR(T, /)
LOSSFOLD_MIXED_OPERATOR(bool, ==)
LOSSFOLD_MIXED_OPERATOR(bool, !=)
LOSSFOLD_MIXED_OPERATOR(bool, <)
LOSSFOLD_MIXED_OPERATOR(bool, <=)
LOSSFOLD_MIXED_OPERATOR(bool, >)
LOSSFOLD_MIXED_OPERATOR(bool, >=)
#undef LOSSFOLD_MIXED_OPERATOR

}  // namespace write_T_or_auto_not_float

using write_T_or_auto_not_float::dual;

template <class T>
inline constexpr bool is_dual = false;
template <class V, int N, int Order, int Variables>
inline constexpr bool is_dual<dual<V, N, Order, Variables>> = true;

//! A dual that holds the gradient and the whole Hessian by `N` variables.
template <class V, int N>
using full_dual = dual<V, N*(N + 1) / 2, 2, N>;

//! The plain number in `x`, which is a dual or already plain.
template <class T>
LOSSFOLD_HD auto value_of(const T& x) {
  if constexpr (is_dual<T>) {
    return x.value;
  } else {
    return x;
  }
}

//! The float or double in which `T`, a dual or a plain number, computes.
template <class T>
using value_t = decltype(value_of(stl::declval<T>()));

//! `value` with the derivatives of `x`. For a formula whose derivatives are accurate but whose value is not.
template <class T>
LOSSFOLD_HD T with_value([[maybe_unused]] T x, value_t<T> value) {
  if constexpr (is_dual<T>) {
    x.value = value;
    return x;
  } else {
    return value;
  }
}

//! Seeds differentiation: a dual whose derivative is 1 in `direction`, and zero in the others.
template <class Dual>
LOSSFOLD_HD Dual variable(typename Dual::value_type value, int direction) {
  Dual x = value;
  x.tangents[direction].active = true;
  x.tangents[direction].first = 1;
  return x;
}

//! The result type of a math function: the arguments' common type, or double if they are all integers.
template <class A, class B = A, class Common = stl::common_type_t<A, B>>
using real_t = stl::conditional_t<stl::is_integral_v<Common>, double, Common>;

//! `x` as a plain number of the precision that `T` computes in.
template <class T, class U>
LOSSFOLD_HD value_t<T> plain(const U& x) {
  return static_cast<value_t<T>>(value_of(x));
}

}  // namespace lossfold::detail

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-std-namespace-modification)
#define LOSSFOLD_DUAL(V) lossfold::detail::dual<V, N, Order, Variables>
#define LOSSFOLD_WIDENS(library, A, B)       \
  template <int N, int Order, int Variables> \
  struct library::common_type<A, B> {        \
    using type = LOSSFOLD_DUAL(double);      \
  };
#define LOSSFOLD_DUAL_TRAITS(library)                                                 \
  template <class V, int N, int Order, int Variables>                                 \
  struct library::numeric_limits<LOSSFOLD_DUAL(V)>                                    \
      : lossfold::detail::limits_as<LOSSFOLD_DUAL(V), library::numeric_limits<V>> {}; \
  LOSSFOLD_WIDENS(library, LOSSFOLD_DUAL(float), double)                              \
  LOSSFOLD_WIDENS(library, double, LOSSFOLD_DUAL(float))                              \
  LOSSFOLD_WIDENS(library, LOSSFOLD_DUAL(float), LOSSFOLD_DUAL(double))               \
  LOSSFOLD_WIDENS(library, LOSSFOLD_DUAL(double), LOSSFOLD_DUAL(float))
// NOLINTEND(bugprone-macro-parentheses, bugprone-std-namespace-modification)

LOSSFOLD_FOR_EACH_STANDARD_LIBRARY(LOSSFOLD_DUAL_TRAITS)

#undef LOSSFOLD_DUAL_TRAITS
#undef LOSSFOLD_WIDENS
#undef LOSSFOLD_DUAL
