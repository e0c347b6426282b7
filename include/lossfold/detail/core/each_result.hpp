//! Applies a reducer of numbers to each of a functor's several results.
#pragma once

#include <lossfold/detail/core/accumulation.hpp>

namespace lossfold::detail {

//! A reducer of `values` of `N` items, whose states and answer are `values` of those of `Reducer`.
template <class Reducer, int N>
struct each_result {
  Reducer of_one;

  template <class Results>
  LOSSFOLD_HD auto identity() const {
    return each([&](int /*i*/) { return empty_state<item_t<Results>>(of_one); });
  }

  template <class T>
  LOSSFOLD_HD auto lift(const values<T, N>& results) const {
    return each([&](int i) { return element_state(of_one, results[i]); });
  }

  template <class State>
  LOSSFOLD_HD values<State, N> combine(values<State, N> a, const values<State, N>& b) const {
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) a[i] = user::combine(of_one, a[i], b[i]);
    return a;
  }

  template <class State>
  LOSSFOLD_HD auto finish(const values<State, N>& states) const {
    return each([&](int i) { return answer(of_one, states[i]); });
  }

 private:
  template <class ItemAt>
  static LOSSFOLD_HD auto each(const ItemAt& item_at) {
    values<decltype(item_at(0)), N> all{};
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) all[i] = item_at(i);
    return all;
  }
};

template <class Reducer>
inline constexpr bool is_each_result = false;
template <class Reducer, int N>
inline constexpr bool is_each_result<each_result<Reducer, N>> = true;

//! Whether the functor has several `Results`, and `Reducer` takes only one number at a time.
template <class Reducer, class Results>
LOSSFOLD_HD constexpr bool needs_each_result() {
  if constexpr (item_count<Results> > 0 && compiles<plain_identity, Reducer>) {
    return !compiles<own_lift, Reducer, Results> &&
           !stl::is_constructible_v<plain_identity<Reducer>, Results>;
  } else {
    return item_count<Results> > 0 &&
           (stl::is_same_v<Reducer, reducer::min> || stl::is_same_v<Reducer, reducer::max> ||
            stl::is_same_v<Reducer, reducer::logsumexp>);
  }
}

}  // namespace lossfold::detail
