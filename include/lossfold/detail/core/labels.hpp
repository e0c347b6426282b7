//! Labels are the operands that a functor declares as integers. C++ would silently truncate an argument to
//! fit such a parameter. This file detects them, so that a real argument is a compile error, and an integer
//! that does not fit gives NaN.
#pragma once

#include <lossfold/detail/core/tuple.hpp>
#include <lossfold/math/piecewise.hpp>

namespace lossfold::detail {

//! Converts only to `Integer`, or to any integer if that is void. It is passed in braces, from which no
//! template parameter can be deduced, so probing never instantiates a functor's body.
template <class Integer>
struct integer_probe {
  template <
      class U,
      stl::enable_if_t<stl::is_void_v<Integer> ? stl::is_integral_v<U> : stl::is_same_v<U, Integer>, int> = 0>
  LOSSFOLD_HD operator U() const {
    return 0;
  }
};

// Defines a tag for one member function. Its `probe` says whether that member of `F` takes an `Integer` after
// the `Arguments` at the positions `Before`.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a member's name
#define LOSSFOLD_MEMBER_PROBE(name, member)                                                            \
  struct name {                                                                                        \
    template <class F, class Integer, class Arguments, int... Before, int... After>                    \
    static auto probe(indices<Before...>, indices<After...>, int)                                      \
        -> decltype(static_cast<void>(stl::declval<const F&>() member(                                 \
                        stl::declval<item_at_t<Before, Arguments>>()..., {integer_probe<Integer>{}},   \
                        stl::declval<item_at_t<int{sizeof...(Before)} + 1 + After, Arguments>>()...)), \
                    stl::true_type{});                                                                 \
    template <class F, class Integer, class Arguments, class Before, class After>                      \
    static stl::false_type probe(Before, After, long);                                                 \
  };
// NOLINTEND(bugprone-macro-parentheses)

LOSSFOLD_MEMBER_PROBE(call_operator, )
LOSSFOLD_MEMBER_PROBE(gradient_member, .gradient)
LOSSFOLD_MEMBER_PROBE(mean_weight_member, .mean_weight)

#undef LOSSFOLD_MEMBER_PROBE

//! Parameter `I` of a `Member` of `F`, when that is called on the tuple `Arguments`.
template <class Member, class F, class Arguments, int I>
struct function_parameter {
  using argument = item_at_t<I, Arguments>;

  //! Whether it is declared as `Integer`, or as any integer if that is void.
  template <class Integer>
  static constexpr bool is = decltype(Member::template probe<F, Integer, Arguments>(
      make_indices<I>{}, make_indices<Arguments::size - I - 1>{}, 0))::value;

  //! A `bool` is no label: it takes the truth of any number. Nor is an integer where the argument is real and
  //! a real overload exists.
  static LOSSFOLD_HD constexpr bool is_label() {
    if constexpr (is<void>) {
      return !is<bool> && (stl::is_integral_v<argument> || !(is<float> || is<double>));
    } else {
      return false;
    }
  }

  //! A value of the first of these types that the parameter is declared as, or else of the last.
  template <class Integer, class... Rest>
  static LOSSFOLD_HD constexpr auto find_type() {
    if constexpr (sizeof...(Rest) == 0 || is<Integer>) {
      return Integer{};
    } else {
      return find_type<Rest...>();
    }
  }

  //! A value of the parameter's type if some arguments do not fit it, else of the argument's type.
  static LOSSFOLD_HD constexpr auto narrowed() {
    if constexpr (stl::is_integral_v<argument> && is_label()) {
      using type = decltype(find_type<int, long, long long, unsigned, unsigned long, unsigned long long,
                                      short, unsigned short, signed char, unsigned char, char>());
      constexpr bool holds_all = stl::numeric_limits<type>::digits >= stl::numeric_limits<argument>::digits &&
                                 (stl::is_signed_v<type> || !stl::is_signed_v<argument>);
      return stl::conditional_t<holds_all, argument, type>{};
    } else {
      return argument{};
    }
  }
};

template <class Integer>
LOSSFOLD_HD bool is_negative([[maybe_unused]] Integer x) {
  if constexpr (stl::is_signed_v<Integer>) {
    return x < 0;
  } else {
    return false;
  }
}

//! The labels in a call of a `Member` of `F` on the tuple `Arguments`.
template <class Member, class F, class Arguments, class = make_indices<Arguments::size>>
struct labels_of;

template <class Member, class F, class Arguments, int... Is>
struct labels_of<Member, F, Arguments, indices<Is...>> {
  template <int I>
  using parameter = function_parameter<Member, F, Arguments, I>;

  static constexpr bool are_integers =
      ((stl::is_integral_v<item_at_t<Is, Arguments>> || !parameter<Is>::is_label()) && ...);
  static_assert(are_integers,
                "lossfold: an integer parameter would cut a real operand. Pass integers for it, without "
                "with_grad, and to a row's functor as lossfold::per_row(integers); or declare it as a T");

  template <int I>
  static constexpr bool narrows =
      !stl::is_same_v<decltype(parameter<I>::narrowed()), item_at_t<I, Arguments>>;

  static constexpr bool may_cut = (narrows<Is> || ...);

  template <int I, class Argument>
  static LOSSFOLD_HD bool fits([[maybe_unused]] const Argument& argument) {
    if constexpr (narrows<I>) {
      const auto received = static_cast<decltype(parameter<I>::narrowed())>(argument);
      const bool has_sign = is_negative(received) == is_negative(argument);
      return has_sign & (static_cast<Argument>(received) == argument);
    } else {
      return true;
    }
  }

  //! Returns `result`, but with NaN as its value and derivatives if a label did not fit its parameter.
  template <class Result, class... Given>
  static LOSSFOLD_HD Result nan_if_cut(Result result, [[maybe_unused]] const Given&... arguments) {
    if constexpr (may_cut) {
      using V = value_t<item_t<Result>>;
      static_assert(
          stl::is_floating_point_v<V>,
          "lossfold: an integer parameter is narrower than its operand; give it the operand's type");
      const bool all_fit = (... & int{fits<Is>(arguments)}) != 0;
      return result * lossfold::select(all_fit, V(1), scalar::nan<V>());
    } else {
      return result;
    }
  }
};

}  // namespace lossfold::detail
