//! Runs an evaluator (evaluators.hpp) on a single element, with no pass around it, for thread_scope.hpp.
#pragma once

#include <lossfold/detail/core/evaluators.hpp>
#include <lossfold/detail/core/signature.hpp>

namespace lossfold::detail {

template <int Wanted, int... Is>
inline constexpr int occurrences = (0 + ... + int{Is == Wanted});

//! Whether the arguments and the `Positions` of the variables are valid. If not, a static_assert says why.
template <class... Arguments, int... Positions>
constexpr bool check_arguments(indices<Positions...> /*variables*/) {
  constexpr bool are_numbers = (is_element<Arguments> && ...);
  static_assert(are_numbers,
                "lossfold: value_and_grad takes numbers: float, double, a 16-bit float, bool or an integer");
  constexpr bool are_positions =
      sizeof...(Positions) > 0 && ((Positions >= 0 && Positions < int{sizeof...(Arguments)} &&
                                    occurrences<Positions, Positions...> == 1) &&
                                   ...);
  static_assert(are_positions,
                "lossfold: name each argument to differentiate by once, counting from 0, as in "
                "value_and_grad<0>(f, x, y)");
  return are_numbers && are_positions;
}

template <int Order, class F, class Variables, class Arguments>
struct element_call;

//! The types of a call of `F` on one element. They are those of a call on arrays of the `Arguments`.
template <int Order, class F, int... Positions, int... Is, class... Arguments>
struct element_call<Order, F, indices<Positions...>, indexed_tuple<indices<Is...>, Arguments...>> {
  template <int I, int WantedOrder>
  using derivative =
      stl::conditional_t<(occurrences<I, Positions...> > 0 && Order >= WantedOrder), float, void>;
  using call = signature<operand_of<Arguments, derivative<Is, 1>, derivative<Is, 2>>...>;
  using T = compute_t<F, call>;

  static constexpr bool check() {
    if constexpr (check_arguments<Arguments...>(indices<Positions...>{})) {
      return check_functor<F, call>();
    } else {
      return false;
    }
  }
  static constexpr bool is_sound = check();

  template <int... Ds>
  static LOSSFOLD_HD auto run(indices<Ds...> /*derivatives*/, const F& f, const Arguments&... arguments) {
    using operands = operands_t<F, call>;
    using evaluator = derivative_evaluator<F, T, operands, linear_rule, false, Order, Positions...>;
    const auto found =
        evaluator::evaluate(f, reducer::sum{}, operands{{convert<item_at_t<Is, operands>>(arguments)}...});
    using results = unweighted_t<decltype(found.value)>;
    return joined(static_cast<rebind_t<results, T>>(without_weight(found.value)),
                  make_indices<item_count<results>>{}, found.derivatives[Ds]...);
  }

  //! `results` is one number, or else `values` with the items `Rs`.
  template <class Results, int... Rs, class... Derivatives>
  static LOSSFOLD_HD auto joined(const Results& results, indices<Rs...> /*items*/,
                                 Derivatives... derivatives) {
    if constexpr (sizeof...(Rs) == 0) {
      return values{results, derivatives...};
    } else {
      return values{results[Rs]..., derivatives...};
    }
  }
};

template <int Order, int... Positions, class F, class... Arguments>
LOSSFOLD_HD auto differentiate_element(indices<Positions...> /*variables*/, [[maybe_unused]] const F& f,
                                       [[maybe_unused]] const Arguments&... arguments) {
  using call = element_call<Order, F, indices<Positions...>, tuple<Arguments...>>;
  constexpr int derivatives = Order * sizeof...(Positions);
  if constexpr (call::is_sound) {
    return call::run(make_indices<derivatives>{}, f, arguments...);
  } else {
    return values<float, 1 + derivatives>{};  // A static_assert has fired; this keeps it the only error.
  }
}

}  // namespace lossfold::detail
