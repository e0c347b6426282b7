//! Row losses that compare the directions of two rows. Both range from 0 to 2.
#pragma once

#include <lossfold/detail/losses/row_guards.hpp>

namespace lossfold {

//! One minus the cosine of the angle between two rows. As in PyTorch, a norm below `eps` counts as `eps`,
//! which is at least 0, and 1e-8 by default.
class cosine_distance {
 public:
  static constexpr int reductions = 6;

  cosine_distance() = default;
  LOSSFOLD_HD explicit cosine_distance(double eps) : eps_(detail::checked_option<domains>("eps", eps)) {}

  template <class X, class Y>
  LOSSFOLD_HD auto operator()(X x, Y y) const {
    return of(eps_.as<typename X::context_type::compute_type>(), x, y);
  }

 private:
  friend class pearson_distance;
  friend class detail::options_first<cosine_distance>;
  using domains = detail::type_list<detail::domain::at_least_zero>;

  template <class Option, class X, class Y>
  static LOSSFOLD_HD auto of(const Option& eps, const X& x, const Y& y) {
    using T = typename X::context_type::compute_type;
    const auto products = lossfold::sums(x * y, x * x, y * y);
    if (detail::is_finite(products[1]) && detail::is_finite(products[2])) return distance(eps, products);
    // A squared norm overflowed. The angle does not depend on the lengths, so scale that row down.
    const auto shrink = static_cast<T>(detail::scalar::is_float<T> ? 0x1p-80 : 0x1p-530);
    const auto u = x * (detail::is_finite(products[1]) ? T(1) : shrink);
    const auto v = y * (detail::is_finite(products[2]) ? T(1) : shrink);
    return distance(eps, lossfold::sums(u * v, u * u, v * v));
  }

  template <class Option, class Number>
  static LOSSFOLD_HD Number distance(const Option& eps, const values<Number, 3>& products) {
    const auto norm = [&](const Number& square) {
      return lossfold::select(square < eps * eps, eps, lossfold::sqrt(square));
    };
    return detail::within_range(1 - products[0] / norm(products[1]) / norm(products[2]), 2);
  }

  detail::option_value eps_{1e-8};
};

//! One minus Pearson's correlation of two rows: the `cosine_distance` of their deviations from their means.
class pearson_distance {
 public:
  static constexpr int reductions = 10;

  pearson_distance() = default;
  LOSSFOLD_HD explicit pearson_distance(double eps) : cosine_(eps) {}

  template <class X, class Y>
  LOSSFOLD_HD auto operator()(X x, Y y) const {
    return of(cosine_.eps_.as<typename X::context_type::compute_type>(), x, y);
  }

 private:
  friend class detail::options_first<pearson_distance>;
  using domains = cosine_distance::domains;

  template <class Option, class X, class Y>
  static LOSSFOLD_HD auto of(const Option& eps, const X& x, const Y& y) {
    // A mean that is large beside the deviations has too large a rounding error, which a second mean removes.
    const auto rough = means(x, y);
    const auto rest = means(x - rough[0], y - rough[1]);
    return cosine_distance::of(eps, (x - rough[0]) - rest[0], (y - rough[1]) - rest[1]);
  }

  //! The means as constants, since the cosine of centred rows has no derivative by a shift.
  template <class X, class Y>
  static LOSSFOLD_HD auto means(const X& x, const Y& y) {
    const auto share = 1 / static_cast<typename X::context_type::compute_type>(x.size());
    const auto totals =
        lossfold::sums(lossfold::stop_gradient(x * share), lossfold::stop_gradient(y * share));
    return values{detail::value_of(totals[0]), detail::value_of(totals[1])};
  }

  cosine_distance cosine_;
};

}  // namespace lossfold
