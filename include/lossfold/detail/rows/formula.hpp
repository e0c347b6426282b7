//! Formulas: the expression templates that a lazy row holds in place of its elements. A formula has:
//! - `at<First>(view)`: its value at one element. The view supplies the element, and decides whether the
//!   operands or the captures are differentiated.
//! - `operands`: the row operands that it reads.
//! - `lengths`: whether it runs over whole rows or short rows. One with neither is the same everywhere.
//! - `gathered_by`: the operand, if any, at whose indices it reads whole rows (gather.hpp).
//! - `captures`: how many dual numbers it holds, such as the results of earlier reductions. They are numbered
//!   from `First`, and `for_each_capture<First>(visit)` calls `visit(number, dual)` for each.
//! - `has_marks`, `marks(first, count)`: whether it singles out an index, such as a label, and whether that
//!   index may be among `count` from `first` on. Elements that are not marked can skip the comparison.
#pragma once

#include <lossfold/detail/core/tuple.hpp>
#include <lossfold/dual.hpp>

namespace lossfold::detail {

//! An element's index, as `first + offset`. Neighbours share `first`, and so the 64-bit arithmetic.
struct row_position {
  index_t first;
  int offset;
  bool may_be_marked = true;  //!< If this is a constant false, tests of the index compile to nothing.

  //! Whether `index` is among the `count` from here on.
  [[nodiscard]] LOSSFOLD_HD bool covers(index_t index, int count = 1) const {
    const auto distance = static_cast<stl::uint64_t>(index) - static_cast<stl::uint64_t>(first);
    const unsigned near = distance < 1U << 30U ? static_cast<unsigned>(distance) : 1U << 30U;
    return may_be_marked && near - static_cast<unsigned>(offset) < static_cast<unsigned>(count);
  }

  //! As `covers`, in two instructions, but also true for an index that is off by a multiple of 2^32.
  [[nodiscard]] LOSSFOLD_HD bool may_cover(index_t index, int count) const {
    return static_cast<unsigned>(index) - static_cast<unsigned>(first) - static_cast<unsigned>(offset) <
           static_cast<unsigned>(count);
  }
};

//! One element of each operand that is a row.
template <class T, int Arity>
struct row_element {
  values<T, Arity> items;
  row_position position;
};

//! A set of operands, one bit each.
using operand_mask = unsigned;

template <class Indices>
inline constexpr operand_mask mask_of = 0;
template <int... Is>
inline constexpr operand_mask mask_of<indices<Is...>> = (0U | ... | (1U << Is));

//! The two lengths that the rows of a call can have, one bit each.
using length_mask = unsigned;
inline constexpr length_mask whole_length = 1;
inline constexpr length_mask short_length = 2;

template <class Formula>
inline constexpr bool is_short_formula = Formula::lengths == short_length;

//! Base of the formulas that have no arguments, with the defaults.
struct leaf_formula {
  static constexpr int captures = 0;
  static constexpr operand_mask operands = 0;
  static constexpr length_mask lengths = 0;
  static constexpr operand_mask gathered_by = 0;
  static constexpr bool has_marks = false;

  static LOSSFOLD_HD bool marks(row_position /*first*/, int /*count*/) { return false; }

  template <int First, class Visit>
  LOSSFOLD_HD void for_each_capture(const Visit& /*visit*/) const {}
};

//! Row operand `I`, whose array holds elements of type `Stored`.
template <int I, class Stored, length_mask Length = whole_length>
struct operand_formula : leaf_formula {
  static constexpr length_mask lengths = Length;
  static constexpr operand_mask operands = 1U << I;

  template <int First, class View>
  LOSSFOLD_HD auto at(const View& view) const {
    return view.template operand<I>();
  }
};

//! One number for the whole row.
template <class Number>
struct number_formula : leaf_formula {
  static constexpr int captures = is_dual<Number> ? 1 : 0;
  Number number;

  template <int First, class View>
  LOSSFOLD_HD auto at([[maybe_unused]] const View& view) const {
    if constexpr (is_dual<Number>) {
      return view.template captured<First>(number);
    } else {
      return number;
    }
  }

  template <int First, class Visit>
  LOSSFOLD_HD void for_each_capture([[maybe_unused]] const Visit& visit) const {
    if constexpr (is_dual<Number>) visit(First, number);
  }
};

//! Each element's index. It is clamped to the row, since a GPU also evaluates the padding around a row.
template <length_mask Length>
struct index_formula : leaf_formula {
  static constexpr length_mask lengths = Length;
  index_t size;

  template <int First, class View>
  LOSSFOLD_HD index_t at(const View& view) const {
    const index_t index = view.element.position.first + view.element.position.offset;
    return index < 0 ? 0 : least(index, size - 1);
  }
};

//! True at one index only.
template <length_mask Length>
struct index_test_formula : leaf_formula {
  static constexpr length_mask lengths = Length;
  static constexpr bool has_marks = true;
  index_t index;

  [[nodiscard]] LOSSFOLD_HD bool marks(row_position first, int count) const {
    return first.may_cover(index, count);
  }

  template <int First, class View>
  LOSSFOLD_HD bool at(const View& view) const {
    return view.element.position.covers(index);
  }
};

template <class Operation, class Arguments, class = make_indices<Arguments::size>>
struct applied_formula;

//! An operation on a tuple of formulas. `Operation` has `apply<T>(values...)`, where `T` is the compute type.
template <class Operation, class Arguments, int... Is>
struct applied_formula<Operation, Arguments, indices<Is...>> {
  static constexpr int captures = (item_at_t<Is, Arguments>::captures + ...);
  static constexpr operand_mask operands = (item_at_t<Is, Arguments>::operands | ...);
  static constexpr bool has_marks = (item_at_t<Is, Arguments>::has_marks || ...);
  static constexpr length_mask lengths = (item_at_t<Is, Arguments>::lengths | ...);
  static constexpr operand_mask gathered_by = (item_at_t<Is, Arguments>::gathered_by | ...);
  static_assert(lengths != (whole_length | short_length),
                "lossfold: a short row and a whole row have different lengths, so they cannot be in one "
                "expression or one sweep; gather the whole row first");
  static_assert((gathered_by & (gathered_by - 1)) == 0,
                "lossfold: rows that are gathered by different indices cannot be in one expression or one "
                "sweep; reduce each by itself");
  template <int I>
  static constexpr int captures_before = ((Is < I ? item_at_t<Is, Arguments>::captures : 0) + ...);

  Operation operation;
  Arguments arguments;

  [[nodiscard]] LOSSFOLD_HD bool marks(row_position first, int count) const {
    return (detail::at<Is>(arguments).marks(first, count) || ...);
  }

  template <int First, class View>
  LOSSFOLD_HD auto at(const View& view) const {
    return operation.template apply<typename View::compute_type>(
        detail::at<Is>(arguments).template at<First + captures_before<Is>>(view)...);
  }

  template <int First, class Visit>
  LOSSFOLD_HD void for_each_capture(const Visit& visit) const {
    (detail::at<Is>(arguments).template for_each_capture<First + captures_before<Is>>(visit), ...);
  }
};

//! An element of a short row. It has the short operands at its position, and the others at `gathered`.
template <class T, int Arity>
struct short_element : row_element<T, Arity> {
  index_t gathered;
};

//! The formula `Whole` at the indices that operand `Indices` holds.
template <class Whole, int Indices>
struct gathered_formula : leaf_formula {
  static constexpr int captures = Whole::captures;
  static constexpr operand_mask operands = Whole::operands;
  static constexpr length_mask lengths = short_length;
  static constexpr operand_mask gathered_by = 1U << Indices;
  Whole whole;

  template <int First, class View>
  LOSSFOLD_HD auto at(const View& view) const {
    auto there = view.element;
    there.position = {there.gathered, 0};
    return whole.template at<First>(View{there});
  }

  template <int First, class Visit>
  LOSSFOLD_HD void for_each_capture(const Visit& visit) const {
    whole.template for_each_capture<First>(visit);
  }
};

//! Joins formulas, only to give an access their combined operands and marks. The result cannot be evaluated.
template <class... Formulas>
LOSSFOLD_HD auto all_of(const Formulas&... formulas) {
  return applied_formula<leaf_formula, tuple<Formulas...>>{{}, {{formulas}...}};
}

}  // namespace lossfold::detail
