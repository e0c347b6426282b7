//! The chain rules, by which derivatives pass through a reducer.
//!
//! Through a sum they pass unchanged. Through any other reducer they depend on the result, so a first pass
//! reduces each element of the output to a few numbers, its summary. A rule has:
//! - `summary_size`: the numbers in the summary. If it is 0 there is no such pass, nor the last three below.
//! - `max_order`: 2 if Hessians pass through the reducer, else 1.
//! - `observe(result, key)`: what the summary pass reduces for an element. For `key`, see `key_of`.
//! - The members of a reducer, whose `finish` returns the summary.
//! - `linearize(result, key, summary)`: a dual whose tangents are the element's share of the derivatives.
//!
//! Of a functor's several results a rule gets only the first, unless it `sees_every_result`.
#pragma once

#include <lossfold/detail/core/each_result.hpp>

namespace lossfold::detail {

template <class Reducer>
inline constexpr bool is_linear =
    stl::is_same_v<Reducer, scaled_sum> || stl::is_same_v<Reducer, reducer::sum> ||
    stl::is_same_v<Reducer, reducer::partial> || stl::is_same_v<Reducer, discard>;

struct linear_rule {
  static constexpr int summary_size = 0;
  static constexpr int max_order = 2;
};

//! Base of the rules whose summary pass reduces the functor's result itself, and a row pass's default rule.
struct observes_result {
  static constexpr int max_order = 1;

  template <class Result, class Operands>
  static LOSSFOLD_HD Result observe(const Result& result, const Operands& /*operands*/) {
    return result;
  }
};

LOSSFOLD_HD double inverse_or_zero(double x) { return is_zero(x) ? 0 : 1 / x; }

//! `1 / weight` as two factors, each of which fits a float whenever `weight` is a sum of floats.
LOSSFOLD_HD values<double, 2> split_inverse(double weight) {
  const double size = scalar::abs(weight);
  const double power = size < 0x1p-64 ? 0x1p64 : (size > 0x1p64 ? 0x1p-64 : 1);
  return {power, inverse_or_zero(weight * power)};
}

//! A weighted mean whose weights are not differentiated. The summary is the reciprocal of the total weight,
//! so its pass does not evaluate the loss. If not `Scaled`, there is no `weighted` adaptor, and the
//! reciprocal is not split.
template <bool Scaled>
struct fixed_weights_rule : reducer::sum {
  static constexpr int summary_size = Scaled ? 2 : 1;
  static constexpr int max_order = 2;

  template <class Result, class Operands>
  static LOSSFOLD_HD auto observe(const Result& result, const Operands& /*operands*/) {
    return static_cast<stl::conditional_t<Scaled, double, decltype(weight_of(result))>>(weight_of(result));
  }

  LOSSFOLD_HD values<double, summary_size> finish(double weight) const {
    if constexpr (Scaled) {
      return split_inverse(weight);
    } else {
      return {inverse_or_zero(weight)};
    }
  }

  template <class Result, class Operands, class T>
  static LOSSFOLD_HD auto linearize(const Result& result, const Operands& /*operands*/, const T* summary) {
    if constexpr (Scaled) {
      return result.unscaled.value * (result.factor * summary[0] * summary[1]);
    } else {
      return result.value * summary[0];
    }
  }
};

//! A mean with differentiated weights. The summary is the total weight's split reciprocal, and the mean.
struct free_weights_rule : weighted_summation, observes_result {
  static constexpr int summary_size = 3;

  LOSSFOLD_HD values<double, 3> finish(const state<double>& total) const {
    const values<double, 2> inverse = split_inverse(total.weight);
    return {inverse[0], inverse[1], total.sum * inverse[0] * inverse[1]};
  }

  template <class Result, class Operands, class T>
  static LOSSFOLD_HD auto linearize(const Result& result, const Operands& /*operands*/, const T* summary) {
    const auto [unscaled, factor] = as_scaled<decltype(weight_of(result))>(result);
    return (unscaled.value - unscaled.weight * summary[2]) * (factor * summary[0] * summary[1]);
  }
};

//! Whether an adaptor dropped the element.
template <class Result>
LOSSFOLD_HD bool is_dropped([[maybe_unused]] const Result& result) {
  if constexpr (is_weighted<Result>) {
    return is_zero(weight_of(result));
  } else {
    return false;
  }
}

//! The summary is the largest value, and the reciprocal of the sum of exponentials relative to that value.
struct logsumexp_rule : exponential_summation, observes_result {
  static constexpr int summary_size = 2;

  template <class T>
  LOSSFOLD_HD values<double, 2> finish(const state<T, double>& total) const {
    return {total.largest, inverse_or_zero(total.scaled_sum)};
  }

  template <class Result, class Operands, class T>
  static LOSSFOLD_HD auto linearize(const Result& result, const Operands& /*operands*/, const T* summary) {
    const auto& value = without_weight(result);
    return is_dropped(result)
               ? unweighted_t<Result>(0)
               : value * (exp_of_difference(static_cast<T>(value.value), summary[0]) * summary[1]);
  }
};

template <class T, int Arity>
struct extremum_candidate {
  T value;
  values<T, Arity> operands;
  double copies;
};

//! The minimum (`Sign` -1) or maximum (`Sign` 1). The summary is the reciprocal of the number of winners, and
//! their key. The main pass finds a winner by its key, since another kernel may round its value differently.
//! Elements with the same operands share the derivative; in other ties, the greater operands win.
template <int Sign, class T, int Arity>
struct extremum_rule {
  static constexpr int summary_size = 1 + Arity;
  static constexpr int max_order = 1;

  using candidate = extremum_candidate<T, Arity>;

  //! Returns -1, 0 or 1, in a total order in which NaN is the greatest.
  static LOSSFOLD_HD int compare(T a, T b) {
#if defined(LOSSFOLD_VECTOR_MATH)
    return (int{is_less(b, a)} | int{lossfold::isnan(a)}) - (int{is_less(a, b)} | int{lossfold::isnan(b)});
#else
    return static_cast<int>(is_less(b, a) || lossfold::isnan(a)) -
           static_cast<int>(is_less(a, b) || lossfold::isnan(b));
#endif
  }

  static LOSSFOLD_HD int compare(const T* a, const T* b) {
    int order = 0;
    LOSSFOLD_UNROLL
    for (int i = 0; i < Arity; ++i) {
#if defined(LOSSFOLD_VECTOR_MATH)
      order += int{order == 0} * compare(a[i], b[i]);
#else
      order = order != 0 ? order : compare(a[i], b[i]);
#endif
    }
    return order;
  }

  template <class Result, class Operands>
  static LOSSFOLD_HD candidate observe(const Result& result, const Operands& operands) {
    candidate seen{static_cast<T>(Sign * without_weight(result)), {}, is_dropped(result) ? 0.0 : 1.0};
    LOSSFOLD_UNROLL
    for (int i = 0; i < Arity; ++i) seen.operands[i] = operands[i];
    return seen;
  }

  LOSSFOLD_HD candidate identity() const { return {}; }

  LOSSFOLD_HD candidate combine(const candidate& a, const candidate& b) const {
#if defined(LOSSFOLD_VECTOR_MATH)  // The same without branches.
    const int by_operands = compare(a.operands.items, b.operands.items);
    const bool same = by_operands == 0;
    const bool a_wins =
        (a.copies != 0) & ((b.copies == 0) | same | (2 * compare(a.value, b.value) + by_operands > 0));
    candidate winner{
        lossfold::select(a_wins, a.value, b.value),
        {},
        lossfold::select(same, a.copies + b.copies, lossfold::select(a_wins, a.copies, b.copies))};
    LOSSFOLD_UNROLL
    for (int i = 0; i < Arity; ++i)
      winner.operands[i] = lossfold::select(a_wins, a.operands[i], b.operands[i]);
    return winner;
#else
    if (a.copies == 0 || b.copies == 0) return a.copies == 0 ? b : a;
    const int by_operands = compare(a.operands.items, b.operands.items);
    if (by_operands == 0) return {a.value, a.operands, a.copies + b.copies};
    const int by_value = compare(a.value, b.value);
    return (by_value != 0 ? by_value : by_operands) > 0 ? a : b;
#endif
  }

  LOSSFOLD_HD values<double, summary_size> finish(const candidate& winner) const {
    values<double, summary_size> summary{inverse_or_zero(winner.copies)};
    LOSSFOLD_UNROLL
    for (int i = 0; i < Arity; ++i) summary[1 + i] = winner.operands[i];
    return summary;
  }

  template <class Result, class Operands>
  static LOSSFOLD_HD auto linearize(const Result& result, const Operands& operands, const T* summary) {
#if defined(LOSSFOLD_VECTOR_MATH)
    const bool matches = compare(operands.items, summary + 1) == 0;
    return lossfold::select(matches & !is_dropped(result), without_weight(result) * summary[0], 0);
#else
    const bool won = !is_dropped(result) && compare(operands.items, summary + 1) == 0;
    return won ? without_weight(result) * summary[0] : unweighted_t<Result>(0);
#endif
  }
};

//! The rule of `reducer::sum_then`. The summary is the gradient of the final step by the sums.
template <class FinalStep, int N>
struct final_step_rule : reducer::sum, observes_result {
  static constexpr int summary_size = N;
  FinalStep final_step;

  LOSSFOLD_HD values<double, N> finish(const values<double, N>& sums) const {
    using number = dual<double, N, 1>;
    static_assert(stl::is_invocable_r_v<number, const FinalStep&, values<number, N>>,
                  "lossfold: to be differentiated, the final step must be a template: template <class T> "
                  "LOSSFOLD_HD T operator()(const lossfold::values<T, N>&) const");
    refuse_own_gradient<FinalStep>();
    values<number, N> variables;
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) variables[i] = variable<number>(sums[i], i);
    const number result = user::call(final_step, variables);
    values<double, N> gradient{};
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) gradient[i] = result.tangents[i].first;
    return gradient;
  }

  template <class Result, class Operands, class T>
  static LOSSFOLD_HD auto linearize(const Result& result, const Operands& /*operands*/, const T* summary) {
    const auto& terms = without_weight(result);
    auto share = terms[0] * summary[0];
    LOSSFOLD_UNROLL
    for (int i = 1; i < N; ++i) share += terms[i] * summary[i];
    return share;
  }
};

template <class Rule>
inline constexpr bool sees_every_result = stl::is_same_v<Rule, observes_result>;
template <class FinalStep, int N>
inline constexpr bool sees_every_result<final_step_rule<FinalStep, N>> = true;

template <class Rule, class Result>
inline constexpr bool sees_first_result = item_count<unweighted_t<Result>> > 0 && !sees_every_result<Rule>;

//! What the summary pass of `Rule` reduces for an element.
template <class Rule, class Result, class Key>
LOSSFOLD_HD auto observed_by(const Result& result, const Key& key) {
  if constexpr (sees_first_result<Rule, Result>) {
    return Rule::observe(first_result(result), key);
  } else {
    return Rule::observe(result, key);
  }
}

template <class Reducer>
inline constexpr bool is_sum_then = is_instance_of<reducer::sum_then, Reducer>;

//! The rule for `reducer` over results of type `Value`, computed in `T`. An element's key has `Arity`
//! numbers, and `FreeWeights` says whether the weights are differentiated.
LOSSFOLD_CALLS_EITHER_SIDE
template <class T, class Value, int Arity, bool FreeWeights, class Reducer>
LOSSFOLD_HD constexpr auto chain_rule_for([[maybe_unused]] const Reducer& reducer) {
  using stl::is_same_v;
  constexpr int terms = item_count<unweighted_t<Value>>;
  static_assert(stl::is_arithmetic_v<item_t<unweighted_t<Value>>> && (terms > 0 || !is_sum_then<Reducer>),
                "lossfold: derivatives need numbers as the result: return a T or lossfold::values, and for "
                "lossfold::reducer::sum_then the latter");
  if constexpr (is_linear<Reducer>) {
    return linear_rule{};
  } else if constexpr (is_each_result<Reducer>) {
    return chain_rule_for<T, Value, Arity, FreeWeights>(reducer.of_one);
  } else if constexpr (is_same_v<Reducer, weighted_mean>) {
    return stl::conditional_t<FreeWeights, free_weights_rule, fixed_weights_rule<is_scaled<Value>>>{};
  } else if constexpr (is_same_v<Reducer, reducer::logsumexp>) {
    return logsumexp_rule{};
  } else if constexpr (is_same_v<Reducer, reducer::min> || is_same_v<Reducer, reducer::max>) {
    return extremum_rule<is_same_v<Reducer, reducer::max> ? 1 : -1, T, Arity>{};
  } else if constexpr (is_sum_then<Reducer>) {
    return final_step_rule<decltype(reducer.final_step), terms>{{}, {}, user::copy(reducer.final_step)};
  } else {
    static_assert(dependent_false<Reducer>,
                  "lossfold: derivatives pass only through the library's reducers; express yours with "
                  "lossfold::reducer::sum_then");
  }
}

}  // namespace lossfold::detail
