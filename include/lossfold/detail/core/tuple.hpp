//! A trivially copyable tuple for kernel parameters. Its indices are part of its type, so a function that
//! matches it gets them as a pack.
#pragma once

#include <cuda/std/utility>

#include <lossfold/config.hpp>

namespace lossfold::detail {

template <int... Is>
using indices = cuda::std::integer_sequence<int, Is...>;

template <int N>
using make_indices = cuda::std::make_integer_sequence<int, N>;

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

}  // namespace lossfold::detail
