//! The operators of lazy rows, and the operations behind rows/elementwise.hpp. Each builds a formula from
//! those of its arguments. An operation has a member `apply<T>(elements...)`, where `T` is the compute type.
#pragma once

#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/rows/exponentials.hpp>
#include <lossfold/detail/rows/lazy_row.hpp>

namespace lossfold::detail {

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

//! The formula of a row, or one that repeats a number. A real number is converted to the compute type `T`, so
//! that a double does not widen a row of floats.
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

//! The operation of `lossfold::map`: it calls `f` as the calls do an elementwise loss.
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

//! Divides a row by one number, through its reciprocal. Dividing each element would cost as much as a loss.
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

//! `index(row) == label` has a formula of its own, which compares 32 bits for each element instead of 64.
template <class Context, length_mask Length, class Integer,
          stl::enable_if_t<stl::is_integral_v<Integer>, int> = 0>
LOSSFOLD_HD auto operator==(const lazy_row<Context, index_formula<Length>>& row, const Integer& index) {
  return lazy_row<Context, index_test_formula<Length>>{row.context, {{}, static_cast<index_t>(index)}};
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

}  // namespace lossfold::detail
