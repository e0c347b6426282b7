//! The types of a call's arguments, the compute type that follows from them, and the compile-time checks that
//! the functor accepts them.
#pragma once

#include <lossfold/detail/core/iterators.hpp>

namespace lossfold::detail {

//! The next five tags stand in place of an operand's element type. This one is a number, passed by value.
template <class Number>
struct plain_number {};

//! An array that is marked `per_row`.
template <class Element>
struct one_per_row {};

//! An array that is marked `short_rows`.
template <class Element>
struct in_short_rows {};

//! An array that is marked `segments`.
template <class Element>
struct one_per_segment {};

//! A `linear` operand: the product of a matrix and a vector, which the executor computes.
template <class Matrix, class Coefficient>
struct predictor {
  using matrix = Matrix;
  using coefficient = Coefficient;
};

template <class Element>
inline constexpr bool is_predictor = is_instance_of<predictor, Element>;

//! The type of number behind an element type or one of the tags above.
template <class Element>
struct stored {
  using type = Element;
  static constexpr bool is_array = true;
};
template <class Element>
struct stored<one_per_row<Element>> : stored<Element> {};
template <class Element>
struct stored<in_short_rows<Element>> : stored<Element> {};
template <class Element>
struct stored<one_per_segment<Element>> : stored<Element> {};
template <class Iterator>
struct stored<iterated<Iterator>> : stored<typename iterated<Iterator>::value_type> {};
template <class Matrix, class Coefficient>
struct stored<predictor<Matrix, Coefficient>>
    : stored<stl::conditional_t<stl::is_same_v<Matrix, double> || stl::is_same_v<Coefficient, double>, double,
                                float>> {};
template <class Number>
struct stored<plain_number<Number>> {
  using type = Number;
  static constexpr bool is_array = false;
};

//! The element types of an operand and of the derivatives that it asks for.
template <class Element, class Gradient = void, class Hessian = void>
struct operand_of {
  using element = Element;
  using number = typename stored<Element>::type;
  static constexpr bool is_array = stored<Element>::is_array;
  static constexpr bool is_row = stl::is_same_v<Element, number>;  //!< Whether a row loss gets it as a row.
  static constexpr bool is_short = is_instance_of<in_short_rows, Element>;
  using gradient = Gradient;
  //! If only another operand asks for a Hessian, this one has a Hessian channel too, whose role is `skip`.
  using hessian = stl::conditional_t<stl::is_void_v<Hessian>, Gradient, Hessian>;
  static constexpr int order = int{!stl::is_void_v<Gradient>} + int{!stl::is_void_v<Hessian>};
  static constexpr bool is_scale = false;
};

//! The `grad_scale` argument.
template <class Element>
struct scale_of : operand_of<Element> {
  static constexpr bool is_scale = true;
};

//! `Arguments` are an `operand_of` for each operand, and then perhaps a `scale_of`.
template <class... Arguments>
struct signature {
  using scales = positions_of<Arguments::is_scale...>;
  using variables = positions_of<(Arguments::order > 0)...>;
  using predictors = positions_of<is_predictor<typename Arguments::element>...>;
  static constexpr bool has_doubles =
      ((stl::is_same_v<typename Arguments::number, double> && Arguments::is_array && !Arguments::is_scale) ||
       ...);

  template <int I>
  using argument = typename type_list<Arguments...>::template item<I>;

  static constexpr bool scaled = scales::size() > 0;
  static constexpr int arity = static_cast<int>(sizeof...(Arguments) - scales::size());
  static constexpr int directions = static_cast<int>(variables::size());
  static constexpr int last_variable = greatest(variables{});
  static constexpr int order = greatest(indices<0, Arguments::order...>{});

  static_assert(arity > 0, "lossfold: a call needs at least one operand after the functor");
  static_assert(!scaled || (scales::size() == 1 && greatest(scales{}) == arity),
                "lossfold: grad_scale comes once, as the last argument");
  static_assert(!scaled || directions > 0,
                "lossfold: grad_scale scales derivatives; ask for one with with_grad or with_hessian");
};

//! The type that `F` computes in: that of `compute`, else double if an array holds doubles, else float.
template <class F, class Signature, class Chosen = typename adaptors_of<F>::compute_type>
using compute_t = stl::conditional_t<stl::is_void_v<Chosen>,
                                     stl::conditional_t<Signature::has_doubles, double, float>, Chosen>;

//! Whether integer operand `I` is kept as an integer. That is done only for labels and for targets that an
//! adaptor compares, since converting at the load is faster.
template <class F, class Signature, int I>
constexpr bool stays_integer() {
  using operand = typename Signature::template argument<I>;
  constexpr int own = Signature::arity - adaptor_operands<F>;
  if constexpr (!stl::is_integral_v<typename operand::number> || operand::order > 0 || I >= own) {
    return false;
  } else if constexpr (is_device_lambda<innermost_t<F>> || (adaptors_of<F>::reads_target && I == own - 1)) {
    return true;
  } else {
    return takes_integer<innermost_t<F>, compute_t<F, Signature>, I>(make_indices<own>{});
  }
}

template <class F, class Signature, class T, class = make_indices<Signature::arity>>
struct operands_for;
template <class F, class Signature, class T, int... Is>
struct operands_for<F, Signature, T, indices<Is...>> {
  using type = tuple<stl::conditional_t<stays_integer<F, Signature, Is>(),
                                        typename Signature::template argument<Is>::number, T>...>;
};

//! The tuple of `T`s and integers that `F` is invoked on.
template <class F, class Signature, class T = compute_t<F, Signature>>
using operands_t = typename operands_for<F, Signature, T>::type;

template <class F>
using own_reductions = stl::integral_constant<int, F::reductions>;

//! Whether `Loss` can be called on these numbers or duals. If not, a static_assert says what to change.
template <class Loss, class... Arguments>
LOSSFOLD_HD constexpr bool check_call() {
  constexpr bool callable = accepts_arguments<Loss, Arguments...>();
  if constexpr (!can_inspect<Loss> && callable) {
    return true;
  } else if constexpr (!(is_dual<Arguments> || ...)) {
    static_assert(callable,
                  "lossfold: the functor needs a const call operator with one parameter for each operand "
                  "(weighted and masked each take one operand more)");
    if constexpr (callable) return labels_in<call_operator, Loss, Arguments...>::are_integers;
    return false;
  } else if constexpr (uses_own_gradient<Loss, Arguments...>()) {
    return check_own_gradient<Loss, Arguments...>();
  } else {
    static_assert(callable || !is_device_lambda<Loss>,
                  "lossfold: this __device__ lambda cannot be differentiated; declare its parameters auto");
    static_assert(callable || is_device_lambda<Loss>,
                  "lossfold: this functor cannot be differentiated; make its call operator a template, "
                  "template <class T> LOSSFOLD_HD T operator()(T...) const, or give it a gradient() member");
    return callable;
  }
}

template <class F, class Signature, class T, int... Is>
LOSSFOLD_HD constexpr bool check_own_operands(indices<Is...> /*own*/) {
  using loss = innermost_t<F>;
  return check_call<loss, argument_t<loss, T, Is, sizeof...(Is), operands_t<F, Signature, T>>...>();
}

//! Whether `F` can be called as `Signature` needs. If not, a static_assert says what to change.
template <class F, class Signature>
LOSSFOLD_HD constexpr bool check_functor() {
  using number = compute_t<F, Signature>;
  using own = loss_operands<F, Signature::arity>;
  constexpr bool of_rows = compiles<own_reductions, innermost_t<F>>;
  static_assert(!of_rows,
                "lossfold: this is a row loss; pass it as lossfold::rows(f), and its labels as "
                "lossfold::per_row(labels)");
  if constexpr (of_rows) {  // NOLINT(bugprone-branch-clone): the next test must not be compiled
    return false;
  } else if constexpr (!check_own_operands<F, Signature, number>(own{})) {
    return false;
  } else if constexpr (Signature::directions > 0) {
    return check_own_operands<F, Signature, dual<number, Signature::directions, Signature::order>>(own{});
  } else {
    return true;
  }
}

}  // namespace lossfold::detail
