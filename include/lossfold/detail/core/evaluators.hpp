//! The evaluator concept, and the elementwise evaluators. An evaluator is what a pass (pass.hpp) computes at
//! each element: it calls the functor, on dual numbers if there are derivatives. So no kernel knows a loss.
//!
//! An evaluator has no state. Its members are:
//! - `functor_type`: the user's functor, with its adaptors.
//! - `operands`: the `tuple` of types in which the operands arrive, each the compute type or an integer.
//! - `value_type`: the type of channel 0, which the reducer receives.
//! - `channel_of<Operand>`: the channel of the first derivative by that operand, or 0 if it has none.
//! - `evaluate(f, reducer, sources)`, static: returns one element's `channels`. `sources` is a tuple of one
//!   value from each source, the operands first. `f` is the functor, or an equivalent one.
//!
//! A row loss's evaluator (rows/evaluator.hpp) has no `channel_of`, and its `evaluate` also takes the row.
#pragma once

#include <lossfold/detail/core/pass.hpp>
#include <lossfold/detail/core/reducer_derivatives.hpp>

namespace lossfold::detail {

//! Computes the value alone, in the compute type `T`.
template <class F, class T, class Operands>
struct value_evaluator {
  using functor_type = F;
  using operands = Operands;
  using value_type = result_t<F, T, Operands::size, Operands>;
  template <int Operand>
  static constexpr int channel_of = 0;

  template <class Functor, class Reducer, class Sources>
  static LOSSFOLD_HD channels<value_type, T, 0> evaluate(const Functor& f, const Reducer& /*reducer*/,
                                                         const Sources& sources) {
    return {invoke_in<T, Operands::size>(f, sources)};
  }
};

template <class T, class Item>
LOSSFOLD_HD void append_to_key(T* key, int& size, Item item) {
  if constexpr (stl::is_integral_v<Item>) {
    const auto bits = static_cast<index_t>(item);
    constexpr index_t piece = (1 << 22) - 1;
    key[size++] = static_cast<T>(bits >> 44);
    key[size++] = static_cast<T>(bits >> 22 & piece);
    key[size++] = static_cast<T>(bits & piece);
  } else {
    key[size++] = item;
  }
}

//! An element's key: its operands as `T`s, without loss, by which `extremum_rule` recognizes it. An integer
//! is split into three pieces of at most 22 bits, which a float holds exactly.
template <class T, class Sources, int... Is, class... Items>
LOSSFOLD_HD auto key_of(const Sources& sources, indexed_tuple<indices<Is...>, Items...> /*operands*/) {
  values<T, ((stl::is_integral_v<Items> ? 3 : 1) + ...)> key{};
  int size = 0;
  (append_to_key(key.items, size, at<Is>(sources)), ...);
  return key;
}

template <class T, class Operands>
using operand_key = decltype(key_of<T>(Operands{}, Operands{}));

//! Computes what the chain rule `Rule` reduces in the summary pass.
template <class F, class T, class Operands, class Rule>
struct summary_evaluator {
  using functor_type = F;
  using operands = Operands;
  using value_type =
      decltype(observed_by<Rule>(result_t<F, T, Operands::size, Operands>{}, operand_key<T, Operands>{}));
  template <int Operand>
  static constexpr int channel_of = 0;

  template <class Functor, class Reducer, class Sources>
  static LOSSFOLD_HD channels<value_type, T, 0> evaluate(const Functor& f, const Reducer& /*reducer*/,
                                                         const Sources& sources) {
    return {observed_by<Rule>(invoke_in<T, Operands::size>(f, sources), key_of<T>(sources, Operands{}))};
  }
};

//! Whether a pass only adds up weights. Such a pass does not evaluate the loss, and reads few operands.
template <class Evaluator>
inline constexpr bool only_weighs = false;
template <class F, class T, class Operands, bool Scaled>
inline constexpr bool only_weighs<summary_evaluator<F, T, Operands, fixed_weights_rule<Scaled>>> = true;

//! Whether a pass reads a source. Weights depend only on the adaptors' operands, and perhaps on the target.
template <class Evaluator>
LOSSFOLD_HD constexpr bool needs_source(int source) {
  using adaptors = adaptors_of<typename Evaluator::functor_type>;
  return !only_weighs<Evaluator> ||
         source >= Evaluator::operands::size - adaptors::own_operands - int{adaptors::reads_target};
}

//! A functor's result without its derivatives.
template <class Result>
LOSSFOLD_HD auto primal(const Result& result) {
  return value_of(result);
}

template <class Dual, int N>
LOSSFOLD_HD auto primal(const values<Dual, N>& result) {
  values<typename Dual::value_type, N> plain{};
  LOSSFOLD_UNROLL
  for (int i = 0; i < N; ++i) plain[i] = result[i].value;
  return plain;
}

template <class Value, class Dual>
LOSSFOLD_HD auto primal(const weighted_value<Value, Dual>& result) {
  return weighted_value<decltype(primal(result.value)), typename Dual::value_type>{primal(result.value),
                                                                                   result.weight.value};
}

template <class Value, class Dual>
LOSSFOLD_HD auto primal(const scaled_value<Value, Dual>& result) {
  return scaled_value<decltype(primal(result.unscaled.value)), typename Dual::value_type>{
      primal(result.unscaled), result.factor.value};
}

template <class Sources, int... Is>
LOSSFOLD_HD auto last_sources(const Sources& sources, indices<Is...> /*count*/) {
  return values{at<Sources::size - int{sizeof...(Is)} + Is>(sources)...};
}

//! A dual whose tangents are this element's share of its output's derivatives. The last sources hold the
//! rule's summary of that output.
template <class Rule, class Result, class Key, class Sources>
LOSSFOLD_HD auto share_of(const Result& result, [[maybe_unused]] const Key& key,
                          [[maybe_unused]] const Sources& sources) {
  if constexpr (sees_first_result<Rule, Result>) {
    return share_of<Rule>(first_result(result), key, sources);
  } else if constexpr (Rule::summary_size == 0) {
    return without_weight(result);
  } else {
    return Rule::linearize(result, key, last_sources(sources, make_indices<Rule::summary_size>{}).items);
  }
}

//! The derivatives' factor: a mean's reciprocal, times the gradient scale. `Scale` is its source, or -1.
template <class T, int Scale, class Reducer, class Sources>
LOSSFOLD_HD T derivative_factor([[maybe_unused]] const Reducer& reducer,
                                [[maybe_unused]] const Sources& sources) {
  T factor = 1;
  if constexpr (stl::is_same_v<Reducer, scaled_sum>) factor = reducer.reciprocal.template as<T>();
  if constexpr (Scale >= 0) factor *= at<Scale>(sources);
  return factor;
}

//! Computes the value and the derivatives by the operands `Variables`, on duals with a direction for each.
//! The sources are the operands, then the gradient scale if `Scaled`, then the rule's summary. The channels
//! are the value, all first derivatives, and then, if `Order` is 2, all second derivatives.
template <class F, class T, class Operands, class Rule, bool Scaled, int Order, int... Variables>
struct derivative_evaluator {
  static constexpr int arity = Operands::size;
  static constexpr int directions = sizeof...(Variables);
  using number = dual<T, directions, Order>;
  using functor_type = F;
  using operands = Operands;
  template <int Operand>
  static constexpr int channel_of = ((Variables == Operand) || ...) ? (int{Variables <= Operand} + ...) : 0;

  template <class Sources, int... Is>
  static LOSSFOLD_HD auto seeded(const Sources& sources, indices<Is...> /*operands*/) {
    tuple<stl::conditional_t<stl::is_integral_v<item_at_t<Is, Operands>>, item_at_t<Is, Operands>, number>...>
        duals{{at<Is>(sources)}...};
    int direction = 0;
    ((at<Variables>(duals) = variable<number>(at<Variables>(sources), direction++)), ...);
    return duals;
  }

  using value_type = decltype(primal(
      stl::declval<result_t<F, number, arity, decltype(seeded(Operands{}, make_indices<arity>{}))>>()));

  static LOSSFOLD_HD T scaled(const tangent<T>& derivative, bool second, T factor) {
    T slope = second ? derivative.second : derivative.first;
    if constexpr (Scaled) slope = scalar::choose(is_zero(factor), T(0), slope);  // Even a NaN slope.
    return scalar::choose(derivative.active, flushed_product(slope, factor), T(0));
  }

  // Given a loop and not a pack, Clang keeps the channels in memory and does not vectorize the caller.
  template <int... Ds>
  static LOSSFOLD_HD channels<value_type, T, sizeof...(Ds)> scaled(const value_type& value,
                                                                   const number& share, T factor,
                                                                   indices<Ds...> /*derivatives*/) {
    return {value, {{scaled(share.tangents[Ds % directions], Ds >= directions, factor)...}}};
  }

  template <class Functor, class Reducer, class Sources>
  static LOSSFOLD_HD channels<value_type, T, directions * Order> evaluate(const Functor& f,
                                                                          const Reducer& reducer,
                                                                          const Sources& sources) {
    // These are not const: GCC would keep them in memory, and not vectorize the caller's loop.
    auto result = invoke_in<number, arity>(f, seeded(sources, make_indices<arity>{}));
    number share = share_of<Rule>(result, key_of<T>(sources, Operands{}), sources);
    const T factor = derivative_factor<T, (Scaled ? arity : -1)>(reducer, sources);
    return scaled(primal(result), share, factor, make_indices<directions * Order>{});
  }
};

}  // namespace lossfold::detail
