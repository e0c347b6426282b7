//! The chain rule, for functions whose derivatives are written by hand. Such a function computes its
//! `expansion` on plain numbers, and `chain` combines that with the tangents of its arguments.
#pragma once

#include <lossfold/detail/autodiff/dual_number.hpp>

namespace lossfold::detail {

//! A function of `K` arguments at one point, to second order. Throughout the library, a slope is a first
//! derivative and a curvature a second one. The compiler removes the members that a call never reads.
template <class V, int K>
struct expansion {
  V value;
  V slopes[K];
  //! The Hessian's lower triangle, row by row.
  V curvatures[K * (K + 1) / 2];
};

// Packs and recursion replace loops here: GCC leaves a long loop rolled, which blocks vectorization.
template <int K>
using curvature_positions = make_indices<K*(K + 1) / 2>;

//! The Hessian's row of `curvatures[position]`.
LOSSFOLD_HD constexpr int row_at(int position) {
  int row = 0;
  while (position > row) position -= ++row;
  return row;
}
template <int Position>
inline constexpr int curvature_row = row_at(Position);
template <int Position>
inline constexpr int curvature_column =
    Position - curvature_row<Position> * (curvature_row<Position> + 1) / 2;

//! Sums `curvature * a' * b'` over the Hessian's lower triangle, from `(Row, Column)` on.
template <int Direction, int Row, int Column, class V, int K, class T>
LOSSFOLD_HD tangent<V> hessian_terms(const expansion<V, K>& f, const values<const T*, K>& arguments) {
  const V curvature = f.curvatures[Row * (Row + 1) / 2 + Column];
  const tangent<V> term =
      cross_term(*arguments[Row], *arguments[Column], Direction, Row == Column ? curvature : 2 * curvature);
  if constexpr (Column < Row) {
    return term + hessian_terms<Direction, Row, Column + 1>(f, arguments);
  } else if constexpr (Row + 1 < K) {
    return term + hessian_terms<Direction, Row + 1, 0>(f, arguments);
  } else {
    return term;
  }
}

//! Sets the tangents of `result` from `Direction` on.
template <int Direction, class T, class... Rest>
LOSSFOLD_HD void chain_from(T& result, const expansion<value_t<T>, 1 + sizeof...(Rest)>& f, const T& first,
                            const Rest&... rest) {
  auto sum = first.tangents[Direction] * f.slopes[0];
  [[maybe_unused]] int argument = 0;
  ((sum = sum + rest.tangents[Direction] * f.slopes[++argument]), ...);
  if constexpr (T::order == 2)
    sum = sum + hessian_terms<Direction, 0, 0>(f, values<const T*, 1 + sizeof...(Rest)>{{&first, &rest...}});
  result.tangents[Direction] = sum;
  if constexpr (Direction + 1 < T::directions) chain_from<Direction + 1>(result, f, first, rest...);
}

//! `f(first, rest...)` as a `T`, given f's expansion at the arguments' values.
template <class T, class... Rest>
LOSSFOLD_HD T chain(const expansion<value_t<T>, 1 + sizeof...(Rest)>& f, [[maybe_unused]] const T& first,
                    [[maybe_unused]] const Rest&... rest) {
  T result = f.value;
  if constexpr (is_dual<T>) chain_from<0>(result, f, first, rest...);
  return result;
}

//! `log(x)` as a `T`, given its value and `1 / x`. `chain` would form the curvature `1 / x^2`, which
//! overflows long before the result does.
template <class T>
LOSSFOLD_HD T chain_log(value_t<T> logarithm, [[maybe_unused]] value_t<T> inverse,
                        [[maybe_unused]] const T& x) {
  T result = logarithm;
  if constexpr (is_dual<T>) {
    LOSSFOLD_UNROLL
    for (int i = 0; i < T::directions; ++i) {
      auto& relative = result.tangents[i] = x.tangents[i] * inverse;
      if constexpr (T::order == 2) relative = relative + cross_term(result, result, i, value_t<T>(-1));
    }
  }
  return result;
}

}  // namespace lossfold::detail
