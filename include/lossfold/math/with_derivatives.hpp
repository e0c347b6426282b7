//! The chain rule, for functions whose derivatives are written by hand.
#pragma once

#include <lossfold/config.hpp>
#include <lossfold/dual.hpp>
#include <lossfold/values.hpp>

namespace lossfold {
namespace detail {

//! A function of `K` arguments at one point, to second order. What no caller reads is never computed.
template <class V, int K>
struct expansion {
  V value;
  V slopes[K];
  //! The Hessian's lower triangle, row by row.
  V curvatures[K * (K + 1) / 2];
};

// Packs and recursion take the place of loops here: GCC leaves a long one rolled, and then does not vectorise
// the loop around it.
template <int... Is>
using position_list = stl::integer_sequence<int, Is...>;
template <int K>
using slope_positions = stl::make_integer_sequence<int, K>;
template <int K>
using curvature_positions = stl::make_integer_sequence<int, K*(K + 1) / 2>;

//! The row and the column of the curvature at a position.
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

//! `log(x)` as a `T`, given it and `1 / x`. Unlike `chain` it never forms `1 / x^2`, which overflows early.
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

//! The derivatives of one order of a function of `K` arguments. Unlike an array, it does not fill a short
//! list with zeros.
template <class V, int K, int Order>
struct derivative_list {
  static constexpr int size = Order == 1 ? K : K * (K + 1) / 2;
  V items[size];

  template <class... U>
  LOSSFOLD_HD derivative_list(U... given)
      : items{static_cast<V>(given)...} {  // NOLINT(*-explicit-constructor)
    static_assert(Order != 1 || sizeof...(U) == size,
                  "lossfold: with_derivatives needs one first derivative for each argument");
    static_assert(Order != 2 || sizeof...(U) == size,
                  "lossfold: with_derivatives needs the Hessian's lower triangle: {xx} for one argument, "
                  "{xx, xy, yy} for two, {xx, xy, yy, xz, yz, zz} for three");
  }
};

//! As a parameter's type, it takes no part in deducing `T` or `K`.
template <class T, stl::size_t K, int Order>
using derivatives_for = derivative_list<value_t<T>, static_cast<int>(K), Order>;

template <class T, int... Is, int... Js>
LOSSFOLD_HD T chain_arrays(const T* arguments, value_t<T> value, const value_t<T>* first,
                           [[maybe_unused]] const value_t<T>* second, position_list<Is...> /*slopes*/,
                           position_list<Js...> /*curvatures*/) {
  return chain({value, {first[Is]...}, {second[Js]...}}, arguments[Is]...);
}

}  // namespace detail

//! A function of one's own, from its `value` and derivatives at the `arguments`, all as plain numbers.
//! `first` has one derivative for each argument. `second` is the Hessian's lower triangle, row by row:
//! `with_derivatives({x, y}, f, {fx, fy}, {fxx, fxy, fyy})`.
template <class T, detail::stl::size_t K>
LOSSFOLD_HD T with_derivatives(const T (&arguments)[K], detail::value_t<T> value,
                               const detail::derivatives_for<T, K, 1>& first,
                               const detail::derivatives_for<T, K, 2>& second) {
  return detail::chain_arrays(arguments, value, first.items, second.items, detail::slope_positions<K>{},
                              detail::curvature_positions<K>{});
}

//! The same without second derivatives. It does not compile under `with_hessian`.
template <class T, detail::stl::size_t K>
LOSSFOLD_HD T with_derivatives(const T (&arguments)[K], detail::value_t<T> value,
                               const detail::derivatives_for<T, K, 1>& first) {
  if constexpr (detail::is_dual<T>) {
    static_assert(T::order == 1,
                  "lossfold: with_hessian needs second derivatives; pass them to with_derivatives as its "
                  "fourth argument");
  }
  return detail::chain_arrays(arguments, value, first.items, nullptr, detail::slope_positions<K>{},
                              detail::position_list<>{});
}

}  // namespace lossfold
