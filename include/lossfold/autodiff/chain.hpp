//! The chain rule, for functions whose derivatives are written by hand.
#pragma once

#include <lossfold/autodiff/dual.hpp>
#include <lossfold/config.hpp>
#include <lossfold/values.hpp>

namespace lossfold::detail {

//! A function of `K` arguments at one point, to second order. What no caller reads is never computed.
template <class V, int K>
struct expansion {
  V value;
  V slopes[K];
  //! The Hessian's lower triangle, row by row.
  V curvatures[K * (K + 1) / 2];
};

template <int Row, int Column, class V, int K>
LOSSFOLD_HD tangent<V> hessian_terms(const expansion<V, K>& f, const values<tangent<V>, K>& arguments) {
  const V curvature = f.curvatures[Row * (Row + 1) / 2 + Column];
  const tangent<V> term =
      cross_term(arguments[Row], arguments[Column], Row == Column ? curvature : 2 * curvature);
  if constexpr (Column < Row) {
    return term + hessian_terms<Row, Column + 1>(f, arguments);
  } else if constexpr (Row + 1 < K) {
    return term + hessian_terms<Row + 1, 0>(f, arguments);
  } else {
    return term;
  }
}

//! `f(first, rest...)` as a `T`, given f's expansion at the arguments' values.
template <class T, class... Rest>
LOSSFOLD_HD T chain(const expansion<value_t<T>, 1 + sizeof...(Rest)>& f, [[maybe_unused]] const T& first,
                    [[maybe_unused]] const Rest&... rest) {
  T result = f.value;
  if constexpr (is_dual<T>) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < T::directions; ++i) {
      auto sum = first.tangents[i] * f.slopes[0];
      [[maybe_unused]] int argument = 0;
      ((sum = sum + rest.tangents[i] * f.slopes[++argument]), ...);
      if constexpr (T::order == 2) {
        sum = sum + hessian_terms<0, 0>(f, values{first.tangents[i], rest.tangents[i]...});
      }
      result.tangents[i] = sum;
    }
  }
  return result;
}

//! `log(x)` as a `T`, given it and `1 / x`. Unlike `chain` it never forms `1 / x^2`, which overflows early.
template <class T>
LOSSFOLD_HD T chain_log(value_t<T> logarithm, [[maybe_unused]] value_t<T> inverse,
                        [[maybe_unused]] const T& x) {
  T result = logarithm;
  if constexpr (is_dual<T>) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < T::directions; ++i) {
      auto relative = x.tangents[i] * inverse;
      if constexpr (T::order == 2) relative = relative + cross_term(relative, relative, value_t<T>(-1));
      result.tangents[i] = relative;
    }
  }
  return result;
}

}  // namespace lossfold::detail
