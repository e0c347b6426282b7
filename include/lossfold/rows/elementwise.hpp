//! Arithmetic, comparisons and math functions on rows. Each takes rows and numbers, and gives a lazy row.
#pragma once

#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/rows/lazy_row.hpp>
#include <lossfold/detail/rows/reducers.hpp>
#include <lossfold/math.hpp>

namespace lossfold {
namespace detail {

template <class... Arguments>
using if_any_row = stl::enable_if_t<(is_row<Arguments> || ...), int>;

template <class First, class... Rest>
LOSSFOLD_HD auto* context_of([[maybe_unused]] const First& first, [[maybe_unused]] const Rest&... rest) {
  if constexpr (is_row<First>) {
    return first.context;
  } else {
    return context_of(rest...);
  }
}

//! A real number takes the precision of the compute type `T`, so that a double does not widen a row of
//! floats.
template <class T, class Argument>
LOSSFOLD_HD auto formula_of(const Argument& argument) {
  if constexpr (is_row<Argument>) {
    return argument.formula;
  } else if constexpr (is_dual<Argument>) {
    using number = typename Argument::template with_precision<T>;
    return number_formula<number>{{}, static_cast<number>(argument)};
  } else if constexpr (stl::is_same_v<Argument, bool>) {
    return number_formula<Argument>{{}, argument};
  } else {
    using number = stl::conditional_t<stl::is_integral_v<Argument>, index_t, T>;
    return number_formula<number>{{}, static_cast<number>(argument)};
  }
}

template <class Operation, class... Arguments>
LOSSFOLD_HD auto apply_lazily(const Operation& operation, const Arguments&... arguments) {
  auto* const context = context_of(arguments...);
  using context_type = stl::remove_pointer_t<stl::remove_const_t<decltype(context)>>;
  using T = typename context_type::compute_type;
  using formula = applied_formula<Operation, tuple<decltype(formula_of<T>(arguments))...>>;
  return lazy_row<context_type, formula>{context, {operation, {{formula_of<T>(arguments)}...}}};
}

//! Calls a functor as a call calls an elementwise loss.
template <class F>
struct mapped {
  F f;

  template <class T, class... Values>
  LOSSFOLD_HD auto apply(const Values&... items) const {
    using real = stl::common_type_t<T, Values...>;
    return static_cast<real>(invoke_in<real, sizeof...(Values)>(f, tuple_of(items...)));
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is an operator
#define LOSSFOLD_ROW_OPERATOR(name, symbol)                        \
  struct name {                                                    \
    template <class T, class A, class B>                           \
    static LOSSFOLD_HD auto apply(const A& a, const B& b) {        \
      using common = stl::common_type_t<A, B>;                     \
      return static_cast<common>(a) symbol static_cast<common>(b); \
    }                                                              \
  };                                                               \
  template <class A, class B, if_any_row<A, B> = 0>                \
  LOSSFOLD_HD auto operator symbol(const A& a, const B& b) {       \
    return apply_lazily(name{}, a, b);                             \
  }
// NOLINTEND(bugprone-macro-parentheses)

LOSSFOLD_ROW_OPERATOR(row_plus, +)
LOSSFOLD_ROW_OPERATOR(row_minus, -)
LOSSFOLD_ROW_OPERATOR(row_times, *)
LOSSFOLD_ROW_OPERATOR(row_over, /)
LOSSFOLD_ROW_OPERATOR(row_equal, ==)
LOSSFOLD_ROW_OPERATOR(row_unequal, !=)
LOSSFOLD_ROW_OPERATOR(row_less, <)
LOSSFOLD_ROW_OPERATOR(row_at_most, <=)
LOSSFOLD_ROW_OPERATOR(row_greater, >)
LOSSFOLD_ROW_OPERATOR(row_at_least, >=)

#undef LOSSFOLD_ROW_OPERATOR

template <class Context, class Formula>
LOSSFOLD_HD auto operator-(const lazy_row<Context, Formula>& row) {
  return row * -1;
}

template <class Context, class Formula>
LOSSFOLD_HD auto operator+(const lazy_row<Context, Formula>& row) {
  return row;
}

template <class Context, class Formula>
LOSSFOLD_HD auto operator!(const lazy_row<Context, Formula>& row) {
  return row == 0;
}

template <class A, class B, if_any_row<A, B> = 0>
LOSSFOLD_HD auto operator&&(const A& a, const B& b) {
  return (a != 0) + (b != 0) == 2;
}

template <class A, class B, if_any_row<A, B> = 0>
LOSSFOLD_HD auto operator||(const A& a, const B& b) {
  return (a != 0) + (b != 0) != 0;
}

//! A quotient by one number, as a product with its reciprocal: a division would cost as much as a loss.
template <class V>
struct row_quotient {
  V inverse;

  template <class T, class A, class B>
  LOSSFOLD_HD auto apply(const A& a, const B& divisor) const {
    using common = stl::common_type_t<A, B>;
    const V quotient = static_cast<V>(value_of(a)) * inverse;
    return chain({quotient, {inverse, -quotient * inverse}, {}}, static_cast<common>(a),
                 static_cast<common>(divisor));
  }
};

template <class Context, class Formula, class Number,
          stl::enable_if_t<is_dual<Number> || stl::is_floating_point_v<Number>, int> = 0>
LOSSFOLD_HD auto operator/(const lazy_row<Context, Formula>& row, const Number& divisor) {
  using T = typename Context::compute_type;
  return apply_lazily(row_quotient<T>{1 / static_cast<T>(value_of(divisor))}, row, divisor);
}

//! The usual test of an index takes 32 bits for each element, and not 64.
template <class Context, class Integer, stl::enable_if_t<stl::is_integral_v<Integer>, int> = 0>
LOSSFOLD_HD auto operator==(const lazy_row<Context, index_formula>& row, const Integer& index) {
  return lazy_row<Context, index_test_formula>{row.context, {{}, static_cast<index_t>(index)}};
}

struct row_select {
  template <class T, class Condition, class A, class B>
  static LOSSFOLD_HD auto apply(const Condition& condition, const A& a, const B& b) {
    return lossfold::select(condition != 0, a, b);
  }
};

struct row_isnan {
  template <class T, class A>
  static LOSSFOLD_HD bool apply(const A& a) {
    return lossfold::isnan(static_cast<T>(value_of(a)));
  }
};

struct row_constant {
  template <class T, class A>
  static LOSSFOLD_HD auto apply(const A& a) {
    return value_of(a);
  }
};

struct row_exp {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    const value_t<T> power = quick_exp(value_of(x));
    return chain({power, {power}, {power}}, x);
  }
};

}  // namespace detail

//! `f` of each element of `arguments`, which are rows and numbers. `f` is written like an elementwise loss,
//! and may be one. On a GPU it is also called on zeros beside the row, and those results are discarded.
template <class F, class... Arguments, detail::if_any_row<Arguments...> = 0>
LOSSFOLD_HD auto map(const F& f, const Arguments&... arguments) {
  return detail::apply_lazily(detail::mapped<F>{f}, arguments...);
}

//! The row 0, 1, 2, ..., of integers.
template <class Context, class Formula>
LOSSFOLD_HD auto index(const detail::lazy_row<Context, Formula>& row) {
  return detail::lazy_row<Context, detail::index_formula>{row.context, {{}, row.size()}};
}

template <class Condition, class A, class B, detail::if_any_row<Condition, A, B> = 0>
LOSSFOLD_HD auto select(const Condition& condition, const A& a, const B& b) {
  return detail::apply_lazily(detail::row_select{}, condition, a, b);
}

template <class Context, class Formula>
LOSSFOLD_HD auto isnan(const detail::lazy_row<Context, Formula>& row) {
  return detail::apply_lazily(detail::row_isnan{}, row);
}

template <class Context, class Formula>
LOSSFOLD_HD auto stop_gradient(const detail::lazy_row<Context, Formula>& row) {
  return detail::apply_lazily(detail::row_constant{}, row);
}

template <class Context, class Formula>
LOSSFOLD_HD auto exp(const detail::lazy_row<Context, Formula>& row) {
  return lossfold::map(detail::row_exp{}, row);
}

#define LOSSFOLD_ROW_FUNCTION(name, arity)                                                                  \
  namespace detail {                                                                                        \
  struct row_##name {                                                                                       \
    template <class... Values>                                                                              \
    LOSSFOLD_HD auto operator()(const Values&... items) const {                                             \
      return lossfold::name(items...);                                                                      \
    }                                                                                                       \
  };                                                                                                        \
  }                                                                                                         \
  template <class... Arguments,                                                                             \
            detail::stl::enable_if_t<sizeof...(Arguments) == (arity) && (detail::is_row<Arguments> || ...), \
                                     int> = 0>                                                              \
  LOSSFOLD_HD auto name(const Arguments&... arguments) {                                                    \
    return lossfold::map(detail::row_##name{}, arguments...);                                               \
  }

LOSSFOLD_ROW_FUNCTION(abs, 1)
LOSSFOLD_ROW_FUNCTION(atan, 1)
LOSSFOLD_ROW_FUNCTION(atan2, 2)
LOSSFOLD_ROW_FUNCTION(clamp, 3)
LOSSFOLD_ROW_FUNCTION(cos, 1)
LOSSFOLD_ROW_FUNCTION(digamma, 1)
LOSSFOLD_ROW_FUNCTION(erf, 1)
LOSSFOLD_ROW_FUNCTION(erfc, 1)
LOSSFOLD_ROW_FUNCTION(expm1, 1)
LOSSFOLD_ROW_FUNCTION(lgamma, 1)
LOSSFOLD_ROW_FUNCTION(log, 1)
LOSSFOLD_ROW_FUNCTION(log1p, 1)
LOSSFOLD_ROW_FUNCTION(log_ndtr, 1)
LOSSFOLD_ROW_FUNCTION(logaddexp, 2)
LOSSFOLD_ROW_FUNCTION(max, 2)
LOSSFOLD_ROW_FUNCTION(min, 2)
LOSSFOLD_ROW_FUNCTION(pow, 2)
LOSSFOLD_ROW_FUNCTION(sigmoid, 1)
LOSSFOLD_ROW_FUNCTION(sin, 1)
LOSSFOLD_ROW_FUNCTION(softplus, 1)
LOSSFOLD_ROW_FUNCTION(sqrt, 1)
LOSSFOLD_ROW_FUNCTION(tanh, 1)
LOSSFOLD_ROW_FUNCTION(trigamma, 1)
LOSSFOLD_ROW_FUNCTION(xlogy, 2)

#undef LOSSFOLD_ROW_FUNCTION

}  // namespace lossfold
