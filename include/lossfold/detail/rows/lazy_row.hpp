//! `lazy_row`, the type in which an array reaches a row's functor, and `row_loss`, which `rows` makes.
#pragma once

#include <lossfold/detail/rows/formula.hpp>

namespace lossfold::detail {

//! A row as a formula (formula.hpp), with the `row_context` that can reduce it. It holds no elements.
template <class Context, class Formula>
struct lazy_row {
  using context_type = Context;

  Context* context;
  Formula formula;

  [[nodiscard]] LOSSFOLD_HD index_t size() const { return context->template size<Formula>(); }

  //! The element at `index`, or NaN if that is out of range.
  template <class Integer>
  LOSSFOLD_HD typename Context::number operator[](Integer index) const {
    static_assert(stl::is_integral_v<Integer>,
                  "lossfold: a row's index must be an integer; pass labels as lossfold::per_row(integers)");
    return context->element(formula, static_cast<index_t>(index));
  }

  template <class Same = Formula>
  LOSSFOLD_HD explicit operator bool() const {
    static_assert(dependent_false<Same>, "lossfold: a row is not one condition; use lossfold::select");
    return false;
  }
};

template <class T>
inline constexpr bool is_row = is_instance_of<lazy_row, T>;

template <class T>
inline constexpr bool is_integer_array = false;
template <class Context, int I, class Stored, length_mask Length>
inline constexpr bool is_integer_array<lazy_row<Context, operand_formula<I, Stored, Length>>> =
    stl::is_integral_v<Stored>;

template <class Stored>
inline constexpr bool is_index = stl::is_integral_v<Stored> && !stl::is_same_v<Stored, bool>;

//! The number of the operand, if `T` is one that `gather` can take as indices, and otherwise -1.
template <class T>
inline constexpr int index_operand = -1;
template <class Context, int I, class Stored>
inline constexpr int index_operand<lazy_row<Context, operand_formula<I, Stored, short_length>>> =
    is_index<Stored> ? I : -1;

//! `lossfold::gather`. If `Wraps`, a negative index counts from the row's end, as in Python.
template <bool Wraps, class Context, class Formula, class Indices>
LOSSFOLD_HD auto gathered(const lazy_row<Context, Formula>& row, const Indices& /*indices*/) {
  constexpr int operand = index_operand<Indices>;
  static_assert(
      operand >= 0,
      "lossfold: gather's indices must be an operand, passed as lossfold::short_rows(integers); for "
      "one index, write row[index]");
  static_assert(!is_short_formula<Formula>, "lossfold: gather takes a whole row, not a short one");
  if constexpr (operand >= 0) row.context->template gather_by<operand>(Wraps);
  return lazy_row<Context, gathered_formula<Formula, (operand >= 0 ? operand : 0)>>{row.context,
                                                                                    {{}, row.formula}};
}

//! Base of the functors that `rows` makes.
struct row_loss_base {};

template <class F>
struct row_loss : row_loss_base {
  F of_row;
  int axis;
};

template <class F>
inline constexpr bool is_row_loss = stl::is_base_of_v<row_loss_base, F>;

}  // namespace lossfold::detail

//! Rows have no common type. That keeps the overloads of the math functions for numbers from matching them.
template <class Context, class Formula>
// NOLINTNEXTLINE(bugprone-std-namespace-modification)
struct lossfold::detail::stl::common_type<lossfold::detail::lazy_row<Context, Formula>,
                                          lossfold::detail::lazy_row<Context, Formula>> {};

//! The `numeric_limits` of a row are those of its elements, as plain numbers.
// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-std-namespace-modification)
#define LOSSFOLD_ROW_LIMITS(library)                                           \
  template <class Context, class Formula>                                      \
  struct library::numeric_limits<lossfold::detail::lazy_row<Context, Formula>> \
      : lossfold::detail::limits_as<typename Context::compute_type,            \
                                    library::numeric_limits<typename Context::compute_type>> {};
// NOLINTEND(bugprone-macro-parentheses, bugprone-std-namespace-modification)
LOSSFOLD_FOR_EACH_STANDARD_LIBRARY(LOSSFOLD_ROW_LIMITS)
#undef LOSSFOLD_ROW_LIMITS
