//! The operations that traced functors use and the library lacks.
//!
//! Each operation has `apply<R>(items...)`, where `R` is the compute type. A real is an `R` or a dual, an
//! integer is an `index_t`, and a condition is a `bool`.
#pragma once

#include <lossfold/detail/core/element.hpp>
#include <lossfold/detail/core/option_value.hpp>
#include <lossfold/rows/reductions.hpp>

namespace lossfold::python {

//! Converts an integer operand to `R`, and leaves a real or a dual as it is.
template <class R, class Number>
LOSSFOLD_HD auto as_real(const Number& number) {
  if constexpr (detail::stl::is_integral_v<Number>) {
    return static_cast<R>(number);
  } else {
    return number;
  }
}

//! An integer from its upper and lower 32 bits.
LOSSFOLD_HD index_t joined(detail::option_value upper, detail::option_value lower) {
  return static_cast<index_t>(upper.as<double>()) * (index_t{1} << 32) +
         static_cast<index_t>(lower.as<double>());
}

//! Applies the operation to numbers, or lazily to each element if any argument is a row.
template <class R, class Operation, class... Arguments>
LOSSFOLD_HD auto apply(const Operation& operation, const Arguments&... arguments) {
  if constexpr ((detail::is_row<Arguments> || ...)) {
    return detail::apply_lazily(operation, arguments...);
  } else {
    return operation.template apply<R>(arguments...);
  }
}

namespace op {

using bits = detail::stl::uint64_t;

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a whole expression
#define LOSSFOLD_UNARY(name, expression)        \
  struct name {                                 \
    template <class R, class A>                 \
    static LOSSFOLD_HD auto apply(const A& a) { \
      return expression;                        \
    }                                           \
  }
#define LOSSFOLD_BINARY(name, expression)                                    \
  struct name {                                                              \
    template <class R, class A, class B>                                     \
    static LOSSFOLD_HD auto apply(const A& a, [[maybe_unused]] const B& b) { \
      return expression;                                                     \
    }                                                                        \
  }
// NOLINTEND(bugprone-macro-parentheses)

LOSSFOLD_UNARY(to_real, static_cast<R>(a));
LOSSFOLD_UNARY(to_integer, static_cast<index_t>(a));
LOSSFOLD_BINARY(first, a);

//! NaN and values out of range become the lowest integer, as they do in PyTorch on x86.
LOSSFOLD_UNARY(truncate,
               static_cast<index_t>(lossfold::select(
                   detail::is_less(detail::scalar::abs(value_of(a)), R(0x1p63)), value_of(a), R(-0x1p63))));

template <class Narrow>
LOSSFOLD_UNARY(wrap, index_t{static_cast<Narrow>(a)});

template <class Narrow>
LOSSFOLD_UNARY(round_to, detail::with_value(a, detail::convert<R>(detail::convert<Narrow>(value_of(a)))));

// Integers wrap around.
LOSSFOLD_BINARY(add, static_cast<index_t>(static_cast<bits>(a) + static_cast<bits>(b)));
LOSSFOLD_BINARY(subtract, static_cast<index_t>(static_cast<bits>(a) - static_cast<bits>(b)));
LOSSFOLD_BINARY(multiply, static_cast<index_t>(static_cast<bits>(a) * static_cast<bits>(b)));
LOSSFOLD_BINARY(shift_left, static_cast<bits>(b) < 64 ? static_cast<index_t>(static_cast<bits>(a) << b) : 0);
LOSSFOLD_BINARY(shift_right, a >> (static_cast<bits>(b) < 64 ? b : 63));

// Bitwise operations, on two integers or two bools.
LOSSFOLD_BINARY(both, static_cast<A>(a& b));
LOSSFOLD_BINARY(either, static_cast<A>(a | b));
LOSSFOLD_BINARY(differ, static_cast<A>(a ^ b));
LOSSFOLD_UNARY(invert, static_cast<A>(a ^ static_cast<A>(-1)));

LOSSFOLD_BINARY(divide, a / b);
LOSSFOLD_BINARY(with_value, detail::with_value(a, value_of(b)));

//! `a - b`, exactly zero if they are equal, even where the compiler contracts `a`'s product into an FMA.
LOSSFOLD_BINARY(offset, detail::with_value(a - b, lossfold::select(value_of(a) == value_of(b), value_of(b),
                                                                   value_of(a)) -
                                                      value_of(b)));

#undef LOSSFOLD_UNARY
#undef LOSSFOLD_BINARY

//! An integer power, by repeated squaring. A negative exponent gives the truncated reciprocal.
struct power {
  template <class R>
  static LOSSFOLD_HD index_t apply(index_t base, index_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    bits result = 1;
    auto square = static_cast<bits>(base);
    for (auto left = static_cast<bits>(exponent); left != 0; left /= 2, square *= square) {
      if (left % 2 != 0) result *= square;
    }
    return static_cast<index_t>(result);
  }
};

//! The quotient rounded down, and the remainders that go with that quotient and with the truncated one.
template <class Number>
struct division {
  Number floored;
  Number remainder;  //!< Has the divisor's sign.
  Number fmod;       //!< Has the dividend's sign.
};

//! A divisor of zero gives zeros, and the one quotient that overflows wraps around.
LOSSFOLD_HD division<index_t> divided(index_t a, index_t b) {
  if (b == 0 || b == -1) return {multiply::apply<void>(a, b), 0, 0};
  const index_t rest = a % b;
  const bool borrows = rest != 0 && (rest < 0) != (b < 0);
  return {a / b - (borrows ? 1 : 0), borrows ? rest + b : rest, rest};
}

//! The quotient comes from the exact remainder, as in Python: `floor(1 / 0.1)` would be one too large.
template <class R>
LOSSFOLD_HD division<R> divided(R a, R b) {
  const R rest = sizeof(R) == sizeof(float) ? ::fmodf(a, b) : ::fmod(double{a}, double{b});
  const bool borrows = rest != 0 && (rest < 0) != (b < 0);
  const R floored = detail::scalar::rint((a - rest) / b - (borrows ? 1 : 0));
  return {b == 0 ? a / b : (floored == 0 ? 0 * (a / b) : floored), borrows ? rest + b : rest, rest};
}

struct floor_divide {
  template <class R, class A, class B>
  static LOSSFOLD_HD auto apply(const A& a, const B& b) {
    return divided(value_of(a), value_of(b)).floored;
  }
};

//! `a - b * quotient`, where the quotient is a constant that is rounded down if `Floors`, else truncated.
template <bool Floors>
struct remainder {
  template <class R, class A, class B>
  static LOSSFOLD_HD auto apply(const A& a, const B& b) {
    using T = detail::stl::common_type_t<A, B>;
    const auto found = divided(value_of(a), value_of(b));
    const auto rest = Floors ? found.remainder : found.fmod;
    if constexpr (detail::is_dual<T>) {
      const R quotient = Floors ? found.floored : lossfold::trunc(value_of(a) / value_of(b));
      return detail::chain({rest, {1, -quotient}, {}}, T(a), T(b));
    } else {
      return rest;
    }
  }
};

//! Rounds a nearly whole number, so that `log2` and `log10` of an exact power are exact.
struct snap {
  template <class R, class A>
  static LOSSFOLD_HD A apply(const A& a) {
    const R value = value_of(a);
    const R whole = detail::scalar::rint(value);
    const R error = 2 * detail::stl::numeric_limits<R>::epsilon() * detail::scalar::abs(whole);
    return detail::with_value(a, lossfold::select(detail::scalar::abs(value - whole) <= error, whole, value));
  }
};

}  // namespace op

//! `value` at each position of `like`, if that is a row.
template <class R, class Value, class Like>
LOSSFOLD_HD auto broadcast(const Value& value, [[maybe_unused]] const Like& like) {
  if constexpr (detail::is_row<Like>) {
    return python::apply<R>(op::first{}, value, lossfold::index(like));
  } else {
    return value;
  }
}

//! A `sum` over `row` that involves a softmax, which is NaN for an empty row.
template <class Row, class Number>
LOSSFOLD_HD Number zero_if_empty(const Row& row, const Number& sum) {
  return detail::with_value(sum, lossfold::select(row.size() == 0, 0, value_of(sum)));
}

//! The `extreme` of `row`, with its derivative shared among equal elements. That takes two reductions.
template <class Row, class Number>
LOSSFOLD_HD Number shared_among_ties([[maybe_unused]] const Row& row, const Number& extreme) {
  if constexpr (detail::is_dual<Number>) {
    using R = typename Row::context_type::compute_type;
    const auto ties = row == extreme.value;
    const auto found = lossfold::sums(lossfold::select(ties, row, R(0)), lossfold::select(ties, R(1), R(0)));
    const R count = found[1].value;
    return lossfold::select(count > 1, detail::with_value(found[0] / count, extreme.value), extreme);
  } else {
    return extreme;
  }
}

}  // namespace lossfold::python
