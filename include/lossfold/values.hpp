//! `values`, a small array for host and device code. It holds a functor's several results, a vector of
//! parameters, or a functor's partial derivatives.
#pragma once

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

namespace lossfold {

//! `N` numbers of one type. `lossfold::values{a, b, c}` deduces both; mixed items get their common type.
template <class T, int N>
struct values {
  T items[N];

  LOSSFOLD_HD constexpr T& operator[](int i) { return items[i]; }
  LOSSFOLD_HD constexpr const T& operator[](int i) const { return items[i]; }

  //! Converts each item.
  template <class U>
  LOSSFOLD_HD explicit operator values<U, N>() const {
    values<U, N> converted{};
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) converted[i] = static_cast<U>(items[i]);
    return converted;
  }

  friend LOSSFOLD_HD values operator+(values a, const values& b) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) a[i] += b[i];
    return a;
  }

  friend LOSSFOLD_HD values operator*(values a, const T& factor) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) a[i] *= factor;
    return a;
  }

  friend LOSSFOLD_HD values operator/(values a, const T& divisor) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < N; ++i) a[i] /= divisor;
    return a;
  }
};

namespace detail {

//! Stands for `T` in the type that is deduced for items of several types.
template <class T>
struct converted_to;

// The test is no template argument, since nvcc would repeat it in the host's code, where GCC rejects it.
template <class First, class... Rest>
struct deduced_item {
  using common = stl::common_type_t<First, Rest...>;
  using type = stl::conditional_t<(stl::is_same_v<First, Rest> && ...), First, converted_to<common>>;
};

}  // namespace detail

//! A `values<T, N>` that converts its items, since an aggregate's braces refuse to make a float of a bool.
template <class T, int N>
struct values<detail::converted_to<T>, N> : values<T, N> {
  values() = default;

  template <class... Items, detail::stl::enable_if_t<sizeof...(Items) == N, int> = 0>
  LOSSFOLD_HD constexpr values(const Items&... mixed) : values<T, N>{{static_cast<T>(mixed)...}} {}
};

template <class T, class... Rest>
values(T, Rest...)
    -> values<typename detail::deduced_item<T, Rest...>::type, 1 + static_cast<int>(sizeof...(Rest))>;

namespace detail {

template <class T, class Number>
struct rebind {
  using type = Number;
  using item = T;
};
template <class T, int N, class Number>
struct rebind<values<T, N>, Number> {
  using type = values<Number, N>;
  using item = T;
};
template <class T, int N, class Number>
struct rebind<values<converted_to<T>, N>, Number> : rebind<values<T, N>, Number> {};

//! `Number` if `T` is a number, or `values<Number, N>` if `T` is `values` of `N` items.
template <class T, class Number>
using rebind_t = typename rebind<T, Number>::type;

//! The type of the items if `T` is `values`, and otherwise `T`.
template <class T>
using item_t = typename rebind<T, void*>::item;

//! The number of items if `T` is `values`, and otherwise 0.
template <class T>
inline constexpr int item_count = 0;
template <class T, int N>
inline constexpr int item_count<values<T, N>> = N;

//! The number of results in a `T`, which is `values` or one number.
template <class T>
inline constexpr int result_count = item_count<T> > 0 ? item_count<T> : 1;

}  // namespace detail
}  // namespace lossfold

LOSSFOLD_END_HEADER
