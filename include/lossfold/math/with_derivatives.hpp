//! Adds a math function of your own, from its value and derivatives.
#pragma once

#include <lossfold/detail/autodiff/chain.hpp>
#include <lossfold/dual.hpp>

namespace lossfold {
namespace detail {

//! The first or second derivatives of a function of `K` arguments. An array would fill a short list with
//! zeros; this type rejects it.
template <class V, int K, int Order>
struct derivative_list {
  static constexpr int size = Order == 1 ? K : K * (K + 1) / 2;
  V items[size];

  template <class... U>
  LOSSFOLD_HD derivative_list(U... given) : items{static_cast<V>(given)...} {
    static_assert(Order != 1 || sizeof...(U) == size,
                  "lossfold: with_derivatives needs one first derivative for each argument");
    static_assert(Order != 2 || sizeof...(U) == size,
                  "lossfold: with_derivatives needs the Hessian's lower triangle: {xx} for one argument, "
                  "{xx, xy, yy} for two, {xx, xy, yy, xz, yz, zz} for three");
  }
};

//! A non-deduced context, so that `T` and `K` come from `arguments` alone.
template <class T, stl::size_t K, int Order>
using derivatives_for = derivative_list<value_t<T>, static_cast<int>(K), Order>;

template <class T, int... Is, int... Js>
LOSSFOLD_HD T chain_arrays(const T* arguments, value_t<T> value, const value_t<T>* first,
                           [[maybe_unused]] const value_t<T>* second, indices<Is...> /*slopes*/,
                           indices<Js...> /*curvatures*/) {
  return chain({value, {first[Is]...}, {second[Js]...}}, arguments[Is]...);
}

}  // namespace detail

//! A function's result as a `T`, given its `value` and derivatives at `arguments` as plain numbers. `first`
//! has one derivative for each argument, and `second` is the Hessian's lower triangle, row by row:
//!
//!     with_derivatives({x, y}, f, {fx, fy}, {fxx, fxy, fyy})
template <class T, detail::stl::size_t K>
LOSSFOLD_HD T with_derivatives(const T (&arguments)[K], detail::value_t<T> value,
                               const detail::derivatives_for<T, K, 1>& first,
                               const detail::derivatives_for<T, K, 2>& second) {
  return detail::chain_arrays(arguments, value, first.items, second.items, detail::make_indices<K>{},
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
  return detail::chain_arrays(arguments, value, first.items, nullptr, detail::make_indices<K>{},
                              detail::indices<>{});
}

}  // namespace lossfold
