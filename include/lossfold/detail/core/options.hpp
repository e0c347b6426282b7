//! Lets the options of the library's losses be either plain numbers or operands.
//!
//! A loss with options writes its formula once, as a static member `of(options..., operands...)`, and lists
//! the options' `domains`. Its call operator passes `of` the plain numbers that its constructor checked.
//! `options_first` passes operands of the call, which may vary by element and have derivatives.
#pragma once

#include <lossfold/detail/core/option_value.hpp>
#include <lossfold/detail/core/tuple.hpp>
#include <lossfold/detail/math/limits.hpp>

namespace lossfold::detail {
namespace domain {

struct positive {
  static constexpr const char* words = "positive";
  template <class V>
  static LOSSFOLD_HD bool holds(V x) {
    return x > 0;
  }
};

struct at_least_zero {
  static constexpr const char* words = "at least 0";
  template <class V>
  static LOSSFOLD_HD bool holds(V x) {
    return x >= 0;
  }
};

struct at_least_one {
  static constexpr const char* words = "at least 1";
  template <class V>
  static LOSSFOLD_HD bool holds(V x) {
    return x >= 1;
  }
};

struct zero_to_one {
  static constexpr const char* words = "between 0 and 1";
  template <class V>
  static LOSSFOLD_HD bool holds(V x) {
    return (x >= 0) & (x <= 1);
  }
};

struct inside_zero_to_one {
  static constexpr const char* words = "strictly between 0 and 1";
  template <class V>
  static LOSSFOLD_HD bool holds(V x) {
    return (x > 0) & (x < 1);
  }
};

//! A switch, given as 0 or 1.
using flag = zero_to_one;

}  // namespace domain

//! `value`, checked against the domain at position `I` of the list `Domains`.
template <class Domains, int I = 0>
LOSSFOLD_HD option_value checked_option(const char* name, double value) {
  using allowed = typename Domains::template item<I>;
  return checked(name, value, allowed::holds(value), allowed::words);
}

template <class V, int K, int... Is, int... Js>
LOSSFOLD_HD expansion<V, K - 1> without_last(const expansion<V, K>& f, indices<Is...> /*slopes*/,
                                             indices<Js...> /*curvatures*/) {
  return {f.value, {f.slopes[Is]...}, {f.curvatures[Js]...}};
}

//! `f` without the derivatives by its last argument.
template <class V, int K>
LOSSFOLD_HD expansion<V, K - 1> without_last(const expansion<V, K>& f) {
  return without_last(f, make_indices<K - 1>{}, curvature_positions<K - 1>{});
}

//! `chain_loss` for an expansion whose last argument is `option`. If that is a plain number, the derivatives
//! by it are never read, and so cost nothing.
template <int Carried = 0, class Option, class T, class... Rest>
LOSSFOLD_HD T chain_loss_with([[maybe_unused]] const Option& option,
                              const expansion<value_t<T>, 2 + sizeof...(Rest)>& f, const T& first,
                              const Rest&... rest) {
  if constexpr (is_dual<Option>) {
    return chain_loss<Carried>(f, first, rest..., option);
  } else {
    return chain_loss<Carried>(without_last(f), first, rest...);
  }
}

//! `weight * term`, except that a weight of zero gives zero even if `term` is not finite. The derivative by
//! the weight is still `term`.
template <class Weight, class Number>
LOSSFOLD_HD Number optional_term(const Weight& weight, const Number& term) {
  Number dropped = 0;
  if constexpr (is_dual<Weight>) dropped = with_value(weight * value_of(term), 0);
  return lossfold::select(weight == 0, dropped, weight * term);
}

//! The plain type that a loss computes in, given its first operand: a number, or a `lazy_row`.
template <class Operand, class = void>
struct plain_type {
  using type = value_t<Operand>;
};
template <class Row>
struct plain_type<Row, stl::void_t<typename Row::context_type>> {
  using type = typename Row::context_type::compute_type;
};

//! Copies the member `reductions` of a row loss, if `Loss` has it.
template <class Loss, class = void>
struct reductions_like {};
template <class Loss>
struct reductions_like<Loss, stl::void_t<decltype(Loss::reductions)>> {
  static constexpr int reductions = Loss::reductions;
};

//! `Loss` as a stateless functor, which takes its options as operands before the others. An option outside
//! its domain makes the value and every derivative NaN.
template <class Loss>
class options_first : public reductions_like<Loss> {
  static constexpr int options = Loss::domains::size;

 public:
  template <class... Arguments>
  LOSSFOLD_HD auto operator()(Arguments... arguments) const {
    return call(tuple_of(arguments...), typename Loss::domains{}, make_indices<options>{},
                make_indices<int{sizeof...(Arguments)} - options>{});
  }

  //! Forwards to `Loss::mean_weight`, which takes class weights and a label. Like every `mean_weight`, this
  //! receives all the call's arguments but the first, which here is the first option.
  template <class... Rest, class Own = Loss, stl::enable_if_t<sizeof...(Rest) == options + 2, int> = 0>
  LOSSFOLD_HD auto mean_weight(Rest... rest) const
      -> decltype(stl::declval<Own>().mean_weight(stl::declval<item_at_t<options, tuple<Rest...>>>(),
                                                  stl::declval<item_at_t<options + 1, tuple<Rest...>>>())) {
    const auto all = tuple_of(rest...);
    return Own{}.mean_weight(at<options>(all), at<options + 1>(all));
  }

 private:
  template <class V, class Option>
  static LOSSFOLD_HD auto as_real(const Option& option) {
    return static_cast<stl::conditional_t<is_dual<Option>, Option, V>>(option);
  }

  template <class Domain, class V>
  static LOSSFOLD_HD int is_outside(V option) {
    return int{!is_finite(option)} | int{!Domain::holds(option)};
  }

  template <class Arguments, class... Domains, int... Options, int... Operands>
  static LOSSFOLD_HD auto call(const Arguments& all, type_list<Domains...> /*domains*/,
                               indices<Options...> /*options*/, indices<Operands...> /*operands*/) {
    using V = typename plain_type<item_at_t<options, Arguments>>::type;
    const int outside = (is_outside<Domains>(static_cast<V>(value_of(at<Options>(all)))) | ...);
    return Loss::of(as_real<V>(at<Options>(all))..., at<options + Operands>(all)...) *
           lossfold::select(outside != 0, scalar::nan<V>(), V(1));
  }
};

}  // namespace lossfold::detail
