//! Sums and products of kernel functions, written with `+` and `*`. The parameters of the result are those of
//! its parts, in the order written; a number among the parts is a parameter too.
#pragma once

#include <lossfold/detail/matrices/combined_kernel.hpp>
#include <lossfold/matrices/kernels.hpp>

namespace lossfold {

//! `left + right`. Name this type to add two kernel functions of your own, for which there is no operator.
template <class Left, class Right>
struct sum_kernel : detail::combined_kernel<detail::combination::sum, Left, Right> {
  using detail::combined_kernel<detail::combination::sum, Left, Right>::combined_kernel;
};
template <class Left, class Right>
sum_kernel(Left, Right) -> sum_kernel<Left, Right>;

//! `left * right`, entry by entry.
template <class Left, class Right>
struct product_kernel : detail::combined_kernel<detail::combination::product, Left, Right> {
  using detail::combined_kernel<detail::combination::product, Left, Right>::combined_kernel;
};
template <class Left, class Right>
product_kernel(Left, Right) -> product_kernel<Left, Right>;

namespace detail {

template <class Kernel, class T>
scaled_kernel<Kernel, T> scaled_by(const Kernel& kernel, const matrix_ref<const T>& lengthscales) {
  return {kernel, lengthscales};
}

template <template <class, class> class Combined, class Left, class Right>
auto combine_kernels(const Left& left, const Right& right) {
  // A constant does not depend on the distance, so it can move inside `with_lengthscales`.
  if constexpr (stl::is_arithmetic_v<Left>) {
    return combine_kernels<Combined>(constant_kernel{static_cast<double>(left)}, right);
  } else if constexpr (stl::is_arithmetic_v<Right>) {
    return combine_kernels<Combined>(left, constant_kernel{static_cast<double>(right)});
  } else if constexpr (stl::is_same_v<Left, constant_kernel> && is_scaled_kernel<Right>) {
    return scaled_by(combine_kernels<Combined>(left, right.kernel), right.lengthscales);
  } else if constexpr (is_scaled_kernel<Left> && stl::is_same_v<Right, constant_kernel>) {
    return scaled_by(combine_kernels<Combined>(left.kernel, right), left.lengthscales);
  } else {
    return Combined<Left, Right>(left, right);
  }
}

template <class... Parts>
using if_any_library_kernel =
    stl::enable_if_t<((stl::is_base_of_v<library_kernel, Parts> || is_scaled_kernel<Parts>) || ...), int>;

template <class Left, class Right, if_any_library_kernel<Left, Right> = 0>
auto operator+(const Left& left, const Right& right) {
  return combine_kernels<sum_kernel>(left, right);
}

template <class Left, class Right, if_any_library_kernel<Left, Right> = 0>
auto operator*(const Left& left, const Right& right) {
  return combine_kernels<product_kernel>(left, right);
}

}  // namespace detail
}  // namespace lossfold
