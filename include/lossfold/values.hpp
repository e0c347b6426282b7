//! Several numbers that travel together: the terms of several sums, or a functor's partial derivatives.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold {

//! `N` numbers of one type. `lossfold::values{a, b, c}` deduces both.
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
};

template <class T, class... Rest>
values(T, Rest...) -> values<T, 1 + static_cast<int>(sizeof...(Rest))>;

}  // namespace lossfold
