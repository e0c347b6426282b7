//! A trivially copyable tuple for device code, and helpers for packs of indices and types. The tuple's
//! indices are part of its type, so a function that takes one can deduce them as a pack.
#pragma once

#include <lossfold/values.hpp>

namespace lossfold::detail {

//! The greatest index, or -1 if there are none.
template <int... Is>
LOSSFOLD_HD constexpr int greatest(indices<Is...> /*all*/) {
  int most = -1;
  static_cast<void>(((most = Is > most ? Is : most), ...));
  return most;
}

template <int... Is>
LOSSFOLD_HD constexpr int count_below([[maybe_unused]] int limit, indices<Is...> /*all*/) {
  return (0 + ... + (Is < limit ? 1 : 0));
}

template <int Position, class Found, bool... Flags>
struct find_positions {
  using type = Found;
};
template <int Position, int... Found, bool Flag, bool... Flags>
struct find_positions<Position, indices<Found...>, Flag, Flags...>
    : find_positions<Position + 1, stl::conditional_t<Flag, indices<Found..., Position>, indices<Found...>>,
                     Flags...> {};

//! The positions of the flags that are set.
template <bool... Flags>
using positions_of = typename find_positions<0, indices<>, Flags...>::type;

template <int I, class T>
struct tuple_leaf {
  T item;
};

template <class Indices, class... Ts>
struct indexed_tuple;

template <int... Is, class... Ts>
struct indexed_tuple<indices<Is...>, Ts...> : tuple_leaf<Is, Ts>... {
  static constexpr int size = sizeof...(Ts);
};

template <class... Ts>
using tuple = indexed_tuple<make_indices<sizeof...(Ts)>, Ts...>;

template <class... Ts>
LOSSFOLD_HD tuple<Ts...> tuple_of(const Ts&... items) {
  return {{items}...};
}

template <int I, class T>
LOSSFOLD_HD const T& at(const tuple_leaf<I, T>& leaf) {
  return leaf.item;
}

template <int I, class T>
LOSSFOLD_HD T& at(tuple_leaf<I, T>& leaf) {
  return leaf.item;
}

LOSSFOLD_HD tuple<> joined() { return {}; }

//! The items of all the tuples, in one.
template <class First>
LOSSFOLD_HD First joined(const First& only) {
  return only;
}
template <int... Is, class... As, int... Js, class... Bs, class... Rest>
LOSSFOLD_HD auto joined([[maybe_unused]] const indexed_tuple<indices<Is...>, As...>& a,
                        [[maybe_unused]] const indexed_tuple<indices<Js...>, Bs...>& b, const Rest&... rest) {
  return joined(tuple<As..., Bs...>{{at<Is>(a)}..., {at<Js>(b)}...}, rest...);
}

template <int I, class T, int N>
LOSSFOLD_HD const T& at(const values<T, N>& items) {
  return items[I];
}

template <int I, class Items>
using item_at_t = stl::decay_t<decltype(at<I>(stl::declval<Items>()))>;

//! A list of types, with no values.
template <class... Ts>
struct type_list {
  static constexpr int size = sizeof...(Ts);
  using as_tuple = tuple<Ts...>;

  template <int I>
  using item = item_at_t<I, as_tuple>;
};

//! `List` with `Count` copies of `T` appended.
template <class List, class T, int Count>
struct extended;
template <class... Ts, class T>
struct extended<type_list<Ts...>, T, 0> {
  using type = type_list<Ts...>;
};
template <class... Ts, class T, int Count>
struct extended<type_list<Ts...>, T, Count> : extended<type_list<Ts..., T>, T, Count - 1> {};

//! `T` once for each index of a pack.
template <class T, int>
using repeat = T;

}  // namespace lossfold::detail
