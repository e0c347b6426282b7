//! Kernels: functors of the squared distance between two points. Below, `r` is the distance over the
//! lengthscale.
//!
//! A kernel with a member `parameters()` also takes them as arguments after the squared distance, which is
//! how `parameter_derivative` differentiates it.
#pragma once

#include <lossfold/detail/core/parameter.hpp>
#include <lossfold/math.hpp>
#include <lossfold/values.hpp>

namespace lossfold {
namespace detail {

//! `exp(-x * rate)`. In float on the GPU it takes two instructions if `rate` is the same for many `x`.
template <class T>
LOSSFOLD_HD T decay(const T& x, const T& rate) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<value_t<T>>) {
    constexpr float log2_e = 1.44269504F;
    const float e = scalar::fast_exp2(value_of(x) * (value_of(rate) * -log2_e));
    return chain({e, {e}, {e}}, x * -rate);
  } else
#endif
  {
    return lossfold::exp(x * -rate);
  }
}

// A profile splits a kernel into `rate(lengthscale)`, found once, and `at(squared distance, rate)`. The root
// is taken before the rate is applied, so that derivatives by the lengthscale are finite at distance zero.

struct gaussian_profile {
  template <class T>
  static LOSSFOLD_HD T rate(const T& lengthscale) {
    return T(0.5) / (lengthscale * lengthscale);
  }

  template <class T>
  static LOSSFOLD_HD T at(const T& squared_distance, const T& rate) {
    return decay(squared_distance, rate);
  }
};

//! The Matérn kernel of smoothness `Halves / 2`.
template <int Halves>
struct matern_profile {
  template <class T>
  static LOSSFOLD_HD T rate(const T& lengthscale) {
    return lossfold::sqrt(T(Halves)) / lengthscale;
  }

  template <class T>
  static LOSSFOLD_HD T at(const T& squared_distance, const T& rate) {
    const T distance = lossfold::sqrt(squared_distance);
    if constexpr (Halves == 1) {
      return decay(distance, rate);
    } else {
      const T s = distance * rate;
      return (Halves == 3 ? 1 + s : 1 + s * (1 + s * T(1.0 / 3))) * decay(distance, rate);
    }
  }
};

LOSSFOLD_HD parameter positive(const char* name, double value) {
  return checked(name, value, value > 0, "positive");
}

template <class Profile>
class lengthscale_kernel {
 public:
  LOSSFOLD_HD explicit lengthscale_kernel(double lengthscale = 1)
      : lengthscale_(positive("the lengthscale", lengthscale)), rate_(Profile::rate(lengthscale)) {}

  [[nodiscard]] LOSSFOLD_HD values<double, 1> parameters() const { return {lengthscale_.as<double>()}; }

  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance) const {
    return Profile::at(squared_distance, T(rate_.as<T>()));
  }

  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance, T lengthscale) const {
    return Profile::at(squared_distance, Profile::rate(lengthscale));
  }

 private:
  parameter lengthscale_;
  parameter rate_;
};

}  // namespace detail

//! `exp(-r² / 2)`.
struct gaussian_kernel : detail::lengthscale_kernel<detail::gaussian_profile> {
  using lengthscale_kernel::lengthscale_kernel;
};

//! `exp(-r)`, of the Euclidean distance.
struct laplacian_kernel : detail::lengthscale_kernel<detail::matern_profile<1>> {
  using lengthscale_kernel::lengthscale_kernel;
};

//! `(1 + s) exp(-s)` with `s = sqrt(3) r`.
struct matern32_kernel : detail::lengthscale_kernel<detail::matern_profile<3>> {
  using lengthscale_kernel::lengthscale_kernel;
};

//! `(1 + s + s² / 3) exp(-s)` with `s = sqrt(5) r`.
struct matern52_kernel : detail::lengthscale_kernel<detail::matern_profile<5>> {
  using lengthscale_kernel::lengthscale_kernel;
};

//! `(1 + r² / (2 alpha))^-alpha`.
class rational_quadratic_kernel {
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
    const T rate = T(0.5) / (alpha * lengthscale * lengthscale);
    return detail::decay(lossfold::log1p(squared_distance * rate), alpha);
  }

 private:
  detail::parameter lengthscale_;
  detail::parameter alpha_;
};

//! The squared distance itself, for nearest neighbours and transport costs.
struct squared_distance_kernel {
  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance) const {
    return squared_distance;
  }
};

}  // namespace lossfold
