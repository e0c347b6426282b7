//! The two views (formula.hpp) through which a formula is differentiated: by the numbers that it captures, in
//! a sweep, and by the row operands, in a replay.
//!
//! In code that runs for each element no dual is const, since GCC would keep it in memory and not vectorize.
#pragma once

#include <lossfold/detail/rows/formula.hpp>
#include <lossfold/math.hpp>

namespace lossfold::detail {

template <class Number>
inline constexpr int direction_count = 0;
template <class T, int N>
inline constexpr int direction_count<dual<T, N, 1>> = N;

//! How many derivatives a sweep takes of a formula with that many `Captures`. Each capture gets a direction
//! of its own, unless they outnumber the directions of `Number`; then they keep their own tangents.
template <class Number, int Captures>
inline constexpr int capture_directions =
    Captures <= direction_count<Number> ? Captures : direction_count<Number>;

template <class Number, int Captures, class Element>
struct capture_view {
  using compute_type = value_t<Number>;
  const Element& element;

  template <int I>
  LOSSFOLD_HD compute_type operand() const {
    return element.items[I];
  }

  template <int Capture>
  LOSSFOLD_HD auto captured(const Number& number) const {
    if constexpr (capture_directions<Number, Captures> == Captures) {
      using local = dual<compute_type, Captures, 1>;
#if defined(__CUDA_ARCH__)
      // nvcc folds `varies` to a constant, and drops the work. A host loop would not vectorize.
      bool varies = false;
      LOSSFOLD_UNROLL
      for (int i = 0; i < Number::directions; ++i) varies |= number.tangents[i].active;
      if (!varies) return local(number.value);
#endif
      return variable<local>(number.value, Capture);
    } else {
      return number;
    }
  }
};

//! Writes the value of `x`, and then its first `Directions` derivatives.
template <int Directions, class X, class T>
LOSSFOLD_HD void write_number(X& x, T* term) {
  if constexpr (item_count<X> == 2) {
    write_number<Directions>(x[0], term);
    write_number<Directions>(x[1], term + 1 + Directions);
  } else {
    term[0] = static_cast<T>(value_of(x));
    LOSSFOLD_UNROLL
    for (int i = 0; i < Directions; ++i) {
      if constexpr (is_dual<X>) {
        term[1 + i] = x.tangents[i].first;
      } else {
        term[1 + i] = 0;
      }
    }
  }
}

//! Writes a formula's term at one element: its value, and its derivatives by its captures. A formula may give
//! two such numbers, as `values`.
template <class Number, class Formula, class Element>
LOSSFOLD_HD void write_term(const Formula& formula, const Element& element, value_t<Number>* term) {
  auto found = formula.template at<0>(capture_view<Number, Formula::captures, Element>{element});
  write_number<capture_directions<Number, Formula::captures>>(found, term);
}

//! Gives `number` the derivatives that it has through a formula's captures. `partials` are a term's.
template <class Number, class Formula>
LOSSFOLD_HD void chain_captures(Number& number, const Formula& formula, const value_t<Number>* partials) {
  if constexpr (capture_directions<Number, Formula::captures> == Formula::captures) {
    formula.template for_each_capture<0>([&](int capture, const Number& captured) {
      LOSSFOLD_UNROLL
      for (int i = 0; i < Number::directions; ++i)
        number.tangents[i] = number.tangents[i] + captured.tangents[i] * partials[capture];
    });
  } else {
    Number through = 0;
    formula.template for_each_capture<0>([&](int /*capture*/, const Number& captured) {
      LOSSFOLD_UNROLL
      for (int i = 0; i < Number::directions; ++i) {
        if (captured.tangents[i].active) through.tangents[i] = {true, partials[i]};
      }
    });
    number = with_value(number + through, number.value);
  }
}

template <class T, class Element, class Variables>
struct operand_view;
template <class T, class Element, int... Variables>
struct operand_view<T, Element, indices<Variables...>> {
  using compute_type = T;
  const Element& element;

  template <int I>
  LOSSFOLD_HD auto operand() const {
    if constexpr (((I == Variables) || ...)) {
      return variable<dual<T, sizeof...(Variables), 1>>(element.items[I],
                                                        count_below(I, indices<Variables...>{}));
    } else {
      return element.items[I];
    }
  }

  template <int Capture, class Number>
  static LOSSFOLD_HD T captured(const Number& number) {
    return number.value;
  }
};

//! A formula at one element, with its derivatives by the row operands `Variables`.
template <class T, class Variables, class Formula, class Element>
LOSSFOLD_HD auto varied_at(const Formula& formula, const Element& element) {
  return formula.template at<0>(operand_view<T, Element, Variables>{element});
}

//! The `Count` derivatives of `term`, times `weight`. They are `other` if the weight is not active.
template <int Count, class Term, class T>
LOSSFOLD_HD values<T, Count> slopes_of([[maybe_unused]] const Term& term,
                                       [[maybe_unused]] const tangent<T>& weight,
                                       [[maybe_unused]] T other = -T(0)) {
  values<T, Count> shares;
  LOSSFOLD_UNROLL
  for (int i = 0; i < Count; ++i) {
    shares[i] = -T(0);
    if constexpr (is_dual<Term>) {
      const tangent<T>& slope = term.tangents[i];
      shares[i] = lossfold::select(slope.active,
                                   lossfold::select(weight.active, slope.first * weight.first, other), -T(0));
    }
  }
  return shares;
}

}  // namespace lossfold::detail
