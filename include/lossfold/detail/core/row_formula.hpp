//! Formulas: what a lazy row holds in place of its elements.
//!
//! `at<First>(view)` evaluates one for an element. The view decides what is differentiated: the operands,
//! or the formula's `captures`, which are the dual numbers in it, counted from `First`.
#pragma once

#include <cuda/std/type_traits>

#include <lossfold/autodiff/dual.hpp>
#include <lossfold/config.hpp>
#include <lossfold/detail/core/tuple.hpp>
#include <lossfold/values.hpp>

namespace lossfold::detail {

//! An element's index, as `first + offset`. Neighbours share `first`, so they share 64-bit arithmetic too.
struct row_position {
  index_t first;
  int offset;

  [[nodiscard]] LOSSFOLD_HD bool is(index_t index) const {
    const auto distance = static_cast<cuda::std::uint64_t>(index) - static_cast<cuda::std::uint64_t>(first);
    return (distance < 1U << 30U ? static_cast<int>(distance) : -1) == offset;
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

struct leaf_formula {
  static constexpr int captures = 0;
  static constexpr operand_mask operands = 0;

  template <int First, class Visit>
  LOSSFOLD_HD void for_each_capture(const Visit& /*visit*/) const {}
};

template <int I>
struct operand_formula : leaf_formula {
  static constexpr operand_mask operands = 1U << I;

  template <int First, class View>
  LOSSFOLD_HD auto at(const View& view) const {
    return view.template operand<I>();
  }
};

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

//! Clamped, since a GPU also evaluates the padding around a row.
struct index_formula : leaf_formula {
  index_t size;

  template <int First, class View>
  LOSSFOLD_HD index_t at(const View& view) const {
    const index_t index = view.element.position.first + view.element.position.offset;
    return index < 0 ? 0 : least(index, size - 1);
  }
};

struct index_test_formula : leaf_formula {
  index_t index;

  template <int First, class View>
  LOSSFOLD_HD bool at(const View& view) const {
    return view.element.position.is(index);
  }
};

template <class Operation, class Arguments, class = make_indices<Arguments::size>>
struct applied_formula;

//! `Operation` has `apply<T>(values...)`, where `T` is the compute type.
template <class Operation, class Arguments, int... Is>
struct applied_formula<Operation, Arguments, indices<Is...>> {
  static constexpr int captures = (item_at_t<Is, Arguments>::captures + ...);
  static constexpr operand_mask operands = (item_at_t<Is, Arguments>::operands | ...);
  template <int I>
  static constexpr int captures_before = ((Is < I ? item_at_t<Is, Arguments>::captures : 0) + ...);

  Operation operation;
  Arguments arguments;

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

}  // namespace lossfold::detail
