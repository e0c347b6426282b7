//! Applies a reducer (reducers.hpp) to a functor's results: it supplies the defaults of the optional members,
//! and handles weights. The library's internal reducers are here too.
#pragma once

#include <lossfold/detail/core/invoke.hpp>
#include <lossfold/detail/core/option_value.hpp>
#include <lossfold/reducers.hpp>

namespace lossfold::detail {

//! A sum divided by a run-time `divisor`, so `sum`, unweighted `mean` and `transform_into` share kernels.
struct scaled_sum : reducer::sum {
  double divisor;
  option_value reciprocal;

  LOSSFOLD_HD constexpr explicit scaled_sum(double count = 1) : divisor(count), reciprocal(1 / count) {}

  LOSSFOLD_HD double finish(double total) const {
#if defined(__CUDA_ARCH__)
    // A division would take 5% of a small call's time. One Newton step makes the product just as accurate.
    const double inverse = reciprocal.as<double>();
    const double quotient = total * inverse;
    return isfinite(quotient) ? fma(fma(-quotient, divisor, total), inverse, quotient) : quotient;
#else
    return total / divisor;
#endif
  }

  template <int N>
  LOSSFOLD_HD values<double, N> finish(values<double, N> totals) const {
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) totals[i] = finish(totals[i]);
    return totals;
  }
};

//! Keeps nothing, so the compiler removes the work that only the value needs. Derivatives are a sum's.
struct discard {
  struct state {};

  LOSSFOLD_HD static state identity() { return {}; }
  template <class Value>
  LOSSFOLD_HD static state lift(const Value& /*value*/) {
    return {};
  }
  LOSSFOLD_HD static state combine(state /*a*/, state /*b*/) { return {}; }
  LOSSFOLD_HD static float finish(state /*all*/) { return 0; }
};

struct weighted_mean : weighted_summation {
  template <class Sum>
  LOSSFOLD_HD Sum finish(const state<Sum>& total) const {
    return total.sum / total.weight;
  }
};

template <class Reducer>
using plain_identity = decltype(stl::declval<const Reducer&>().identity());
template <class Reducer, class Value>
using typed_identity = decltype(stl::declval<const Reducer&>().template identity<Value>());
template <class Reducer, class Value>
using own_lift = decltype(stl::declval<const Reducer&>().lift(stl::declval<Value>()));
template <class Reducer, class State>
using own_finish = decltype(stl::declval<const Reducer&>().finish(stl::declval<State>()));

//! The state of no elements.
template <class Value, class Reducer>
LOSSFOLD_HD auto empty_state(const Reducer& reducer) {
  if constexpr (compiles<plain_identity, Reducer>) {
    return user::identity(reducer);
  } else {
    return user::identity_for<unweighted_t<Value>>(reducer);
  }
}

template <class Reducer, class Value>
using state_t = LOSSFOLD_TYPE_OF(empty_state<Value>(stl::declval<Reducer>()));

template <class Reducer, class State>
using own_combine = decltype(stl::declval<const Reducer&>().combine(stl::declval<const State&>(),
                                                                    stl::declval<const State&>()));

template <class Reducer, class Value>
LOSSFOLD_HD constexpr bool is_reducer() {
  if constexpr (compiles<plain_identity, Reducer> || compiles<typed_identity, Reducer, unweighted_t<Value>>) {
    return compiles<own_combine, Reducer, state_t<Reducer, Value>>;
  } else {
    return false;
  }
}

//! The state of one element, in the reducer's narrow type if it has one.
template <class Reducer, class Value>
LOSSFOLD_HD auto element_state(const Reducer& reducer, const Value& element) {
  if constexpr (stl::is_base_of_v<weighted_summation, Reducer>) {
    if constexpr (is_scaled<Value>) {
      // The product is in double, since weights may have any magnitude.
      const double factor = element.factor;
      return reducer.lift_weighted(
          static_cast<rebind_t<unweighted_t<Value>, double>>(element.unscaled.value) * factor,
          element.unscaled.weight * factor);
    } else if constexpr (is_weighted<Value>) {
      return reducer.lift_weighted(element.value, element.weight);
    } else {
      return reducer.lift_weighted(element, item_t<Value>(1));
    }
  } else if constexpr (is_weighted<Value>) {
    const auto lifted = element_state(reducer, without_weight(element));
    // A dropped element's value is already a sum's identity.
    const bool counts = stl::is_base_of_v<reducer::sum, Reducer> || !is_zero(weight_of(element));
    return counts ? lifted : static_cast<decltype(lifted)>(empty_state<Value>(reducer));
  } else if constexpr (compiles<own_lift, Reducer, Value>) {
    return user::lift(reducer, element);
  } else {
    return static_cast<state_t<Reducer, Value>>(element);
  }
}

template <class Reducer, class Value>
using narrow_state_t = LOSSFOLD_TYPE_OF(element_state(stl::declval<Reducer>(), stl::declval<Value>()));

//! The reducer's `finish`, or else the state itself.
template <class Reducer, class State>
LOSSFOLD_HD auto answer(const Reducer& reducer, const State& state) {
  if constexpr (compiles<own_finish, Reducer, State>) {
    return user::finish(reducer, state);
  } else {
    return state;
  }
}

template <class Reducer, class Value>
using answer_t = LOSSFOLD_TYPE_OF(answer(stl::declval<Reducer>(), stl::declval<state_t<Reducer, Value>>()));

//! Out of line, since `finish` can be long, and a kernel would inline it for each element of its tile.
template <class Reducer, class Value>
LOSSFOLD_COLD auto finish_one(const Reducer& reducer, Value element) {
  return user::finish(reducer, static_cast<state_t<Reducer, Value>>(element_state(reducer, element)));
}

//! The answer for an output that is not reduced. Sums and means skip the conversion to double and back.
template <class Reducer, class Value>
LOSSFOLD_HD auto lone_answer(const Reducer& reducer, const Value& element) {
  if constexpr (stl::is_same_v<Reducer, scaled_sum>) {
    return without_weight(element);
  } else if constexpr (stl::is_same_v<Reducer, weighted_mean>) {
    return reducer.finish(element_state(reducer, element));
  } else if constexpr (compiles<own_finish, Reducer, state_t<Reducer, Value>>) {
    return finish_one(reducer, element);
  } else {
    return static_cast<state_t<Reducer, Value>>(element_state(reducer, element));
  }
}

//! Combines `Count` states as a balanced tree, which keeps a float sum's error small.
template <int Count, class State, class Combine>
LOSSFOLD_HD State fold(const State* states, const Combine& combine) {
  if constexpr (Count == 1) {
    return *states;
  } else {
    constexpr int half = Count / 2;
    return combine(fold<half>(states, combine), fold<Count - half>(states + half, combine));
  }
}

}  // namespace lossfold::detail
