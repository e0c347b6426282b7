//! Kernel functions: what a kernel matrix evaluates for each pair of points. In the formulas below, `r` is
//! the Euclidean distance over the lengthscale. A constructor throws `std::invalid_argument` unless its
//! lengthscale, alpha or period is finite and positive.
//!
//! A kernel function of yours is a trivially copyable functor with either const LOSSFOLD_HD call operator:
//!
//!     T operator()(T squared_distance, T... parameters)
//!     T operator()(point<T> x, point<T> y, T... parameters)
//!
//! - The first form is faster, and is the only one that `with_lengthscales` and `hierarchical` take.
//! - The operator must be a template to be differentiated, since `T` is then a dual number.
//! - It has `parameters` only if the functor has a member `parameters()`, which returns them as
//!   `lossfold::values`. Without derivatives by them, an overload that omits them is preferred.
//! - An optional `static constexpr index_t most_dimensions` limits the points' dimension.
#pragma once

#include <lossfold/detail/matrices/kernel_formulas.hpp>

namespace lossfold {

//! `exp(-r² / 2)`.
struct gaussian_kernel : detail::lengthscale_kernel<detail::gaussian_profile> {
  using lengthscale_kernel::lengthscale_kernel;
};

//! `exp(-r)`.
struct laplacian_kernel : detail::lengthscale_kernel<detail::matern_profile<1>> {
  using lengthscale_kernel::lengthscale_kernel;
};

//! Matérn 3/2: `(1 + s) exp(-s)` with `s = sqrt(3) r`.
struct matern32_kernel : detail::lengthscale_kernel<detail::matern_profile<3>> {
  using lengthscale_kernel::lengthscale_kernel;
};

//! Matérn 5/2: `(1 + s + s² / 3) exp(-s)` with `s = sqrt(5) r`.
struct matern52_kernel : detail::lengthscale_kernel<detail::matern_profile<5>> {
  using lengthscale_kernel::lengthscale_kernel;
};

//! `(1 + r² / (2 alpha))^-alpha`. Its parameters are the lengthscale and alpha.
class rational_quadratic_kernel : public detail::library_kernel {
 public:
  LOSSFOLD_HD explicit rational_quadratic_kernel(double lengthscale = 1, double alpha = 1)
      : lengthscale_(detail::positive("the lengthscale", lengthscale)),
        alpha_(detail::positive("alpha", alpha)) {}

  [[nodiscard]] LOSSFOLD_HD values<double, 2> parameters() const {
    return {lengthscale_.as<double>(), alpha_.as<double>()};
  }

  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance) const {
    return (*this)(squared_distance, T(lengthscale_.as<T>()), T(alpha_.as<T>()));
  }

  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance, T lengthscale, T alpha) const {
    return detail::chain(
        detail::rational_quadratic(value_of(squared_distance), value_of(lengthscale), value_of(alpha)),
        squared_distance, lengthscale, alpha);
  }

 private:
  detail::option_value lengthscale_;
  detail::option_value alpha_;
};

//! `exp(-2 sin²(pi distance / period) / lengthscale²)`, for points on a line. Its parameters are the
//! lengthscale and the period.
class periodic_kernel : public detail::library_kernel {
 public:
  //! In more dimensions, no periodic function of the distance is positive definite, except a constant.
  static constexpr index_t most_dimensions = 1;

  LOSSFOLD_HD explicit periodic_kernel(double lengthscale = 1, double period = 1)
      : lengthscale_(detail::positive("the lengthscale", lengthscale)),
        period_(detail::positive("the period", period)) {}

  [[nodiscard]] LOSSFOLD_HD values<double, 2> parameters() const {
    return {lengthscale_.as<double>(), period_.as<double>()};
  }

  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance) const {
    return (*this)(squared_distance, T(lengthscale_.as<T>()), T(period_.as<T>()));
  }

  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance, T lengthscale, T period) const {
    // It is the Gaussian kernel of the chord between two points on a circle of radius 1.
    const T squared_chord = 4 * detail::squared_sine_pi(lossfold::sqrt(squared_distance) / period);
    return gaussian_kernel{}(squared_chord, lengthscale);
  }

 private:
  detail::option_value lengthscale_;
  detail::option_value period_;
};

//! One value for all pairs. A number that is added to a kernel function, or multiplies one, becomes this.
class constant_kernel : public detail::library_kernel {
 public:
  LOSSFOLD_HD explicit constant_kernel(double value = 1)
      : value_(detail::checked("a kernel's constant", value, true, "real")) {}

  [[nodiscard]] LOSSFOLD_HD values<double, 1> parameters() const { return {value_.as<double>()}; }

  template <class T>
  LOSSFOLD_HD T operator()(T /*squared_distance*/) const {
    return value_.as<T>();
  }

  template <class T>
  LOSSFOLD_HD T operator()(T /*squared_distance*/, T value) const {
    return value;
  }

 private:
  detail::option_value value_;
};

//! `1 / distance`, or 0 for points that coincide, meaning that their squared distance is zero or subnormal.
struct inverse_distance_kernel : detail::library_kernel {
  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance) const {
    using V = detail::value_t<T>;
    const V x = value_of(squared_distance);
    const V k = select(x < detail::stl::numeric_limits<V>::min(), V(0), detail::inverse_root(x));
    const V slope = k * k * k / -2;
    return detail::chain({k, {slope}, {slope * k * k * V(-1.5)}}, squared_distance);
  }
};

//! The squared distance itself, for nearest neighbours and transport costs.
struct squared_distance_kernel : detail::library_kernel {
  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance) const {
    return squared_distance;
  }
};

}  // namespace lossfold
