//! The results of functors inside adaptors, which carry a weight beside the value.
#pragma once

#include <lossfold/math/piecewise.hpp>

namespace lossfold::detail {

//! `value` is added to a sum, and `weight` to a mean's divisor. An element of weight zero is dropped.
template <class Value, class Weight>
struct weighted_value {
  Value value;
  Weight weight;
};

//! A `weighted_value` times `factor`. The factor is kept apart, so that a mean can divide it by the total
//! weight first; the product could otherwise underflow.
template <class Value, class Weight>
struct scaled_value {
  weighted_value<Value, Weight> unscaled;
  Weight factor;
};

template <class T>
inline constexpr bool is_scaled = is_instance_of<scaled_value, T>;

template <class T>
inline constexpr bool is_weighted = is_scaled<T> || is_instance_of<weighted_value, T>;

//! What `result` adds to a sum.
template <class Result>
LOSSFOLD_HD auto without_weight(const Result& result) {
  if constexpr (is_scaled<Result>) {
    return result.unscaled.value * static_cast<item_t<decltype(result.unscaled.value)>>(result.factor);
  } else if constexpr (is_weighted<Result>) {
    return result.value;
  } else {
    return result;
  }
}

template <class T>
using unweighted_t = decltype(without_weight(stl::declval<T>()));

//! What a weighted `result` adds to a mean's divisor.
template <class Result>
LOSSFOLD_HD auto weight_of(const Result& result) {
  if constexpr (is_scaled<Result>) {
    return result.unscaled.weight * result.factor;
  } else {
    return result.weight;
  }
}

//! The results at the positions `Is` of a functor that has several, as `Picked`, with their weight.
template <class Picked, int... Is, class Results>
LOSSFOLD_HD auto picked_results(const Results& results) {
  if constexpr (is_scaled<Results>) {
    return scaled_value<Picked, decltype(results.factor)>{picked_results<Picked, Is...>(results.unscaled),
                                                          results.factor};
  } else if constexpr (is_weighted<Results>) {
    return weighted_value<Picked, decltype(results.weight)>{Picked{results.value[Is]...}, results.weight};
  } else {
    return Picked{results[Is]...};
  }
}

template <class Results>
LOSSFOLD_HD auto first_result(const Results& results) {
  return picked_results<item_t<unweighted_t<Results>>, 0>(results);
}

//! `result`, with weight 1 if it has none.
template <class T, class Result>
LOSSFOLD_HD auto as_weighted(const Result& result) {
  if constexpr (is_weighted<Result>) {
    return result;
  } else {
    return weighted_value<Result, T>{result, T(1)};
  }
}

template <class T, class Result>
LOSSFOLD_HD auto as_scaled(const Result& result) {
  if constexpr (is_scaled<Result>) {
    return result;
  } else {
    return scaled_value<unweighted_t<Result>, T>{as_weighted<T>(result), T(1)};
  }
}

template <class T, int N>
LOSSFOLD_HD bool all_finite(const values<T, N>& items) {
  bool finite = true;
  LOSSFOLD_UNROLL
  for (int i = 0; i < N; ++i) finite &= is_finite(items[i]);
  return finite;
}

template <class T>
LOSSFOLD_HD bool all_finite(const T& x) {
  return is_finite(x);
}

//! `x` as a constant if `finite`, else zero.
template <class T>
LOSSFOLD_HD T constant_or_zero(bool finite, const T& x) {
  return finite ? lossfold::stop_gradient(x) : T(0);
}

template <class T, int N>
LOSSFOLD_HD values<T, N> constant_or_zero(bool finite, values<T, N> items) {
  LOSSFOLD_UNROLL
  for (int i = 0; i < N; ++i) items[i] = constant_or_zero(finite, items[i]);
  return items;
}

//! `x`, but with zero derivatives if `freezes`, and with a zero value if `clears`.
template <class T>
LOSSFOLD_HD T frozen(bool freezes, bool clears, const T& x) {
  return with_value(lossfold::select(freezes, 0, x), lossfold::select(clears, 0, value_of(x)));
}

template <class T, int N>
LOSSFOLD_HD values<T, N> frozen(bool freezes, bool clears, values<T, N> items) {
  LOSSFOLD_UNROLL
  for (int i = 0; i < N; ++i) items[i] = frozen(freezes, clears, items[i]);
  return items;
}

//! `result` times `weight`. A dropped element gives zero even if it holds NaN or an infinity. If it is
//! finite, the derivative by a weight of zero is still the loss.
template <class Result, class T>
LOSSFOLD_HD auto apply_weight(const Result& result, T weight) {
  auto scaled = as_scaled<T>(result);
#if defined(LOSSFOLD_VECTOR_MATH)  // The same without branches.
  const bool was_dropped = is_zero(weight_of(scaled));
  weight = lossfold::select(was_dropped & !is_finite(weight), 0, weight);
  const bool drops = is_zero(weight);
  const bool has_finite_weight = is_finite(weight_of(scaled));
  const bool clears = drops & !(all_finite(without_weight(scaled)) & has_finite_weight);
  return decltype(scaled){
      {frozen(drops, clears, scaled.unscaled.value), frozen(drops, clears, scaled.unscaled.weight)},
      lossfold::select(clears, 0, scaled.factor) * weight};
#else
  if (is_zero(weight_of(scaled)) && !is_finite(weight)) weight = 0;
  if (is_zero(weight)) {
    const bool finite = all_finite(without_weight(scaled)) && is_finite(weight_of(scaled));
    scaled.unscaled = {constant_or_zero(finite, scaled.unscaled.value),
                       constant_or_zero(finite, scaled.unscaled.weight)};
    if (!finite) scaled.factor = 0;
  }
  scaled.factor *= weight;
  return scaled;
#endif
}

}  // namespace lossfold::detail
