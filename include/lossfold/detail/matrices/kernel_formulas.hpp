//! The formulas of the library's kernel functions. Their derivatives are written by hand, since automatic
//! differentiation would cancel near distance zero.
#pragma once

#include <lossfold/detail/core/option_value.hpp>
#include <lossfold/math.hpp>

namespace lossfold::detail {

//! `exp(-x * rate)`. In float on a GPU it takes two instructions, if `rate` is invariant in the loop.
template <class V>
LOSSFOLD_HD V decay(V x, V rate) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) {
    return scalar::fast_exp2(x * (rate * -log2_e));
  } else
#endif
  {
    return scalar::exp_or_zero(x * -rate);
  }
}

//! `1 / sqrt(x)` for a normal number. In float on a GPU it is one instruction.
template <class V>
LOSSFOLD_HD V inverse_root(V x) {
#if defined(__CUDA_ARCH__)
  if constexpr (scalar::is_float<V>) {
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  } else {
    return ::rsqrt(x);
  }
#else
  return 1 / scalar::sqrt(x);
#endif
}

//! Caps a rate so that twice the rate is finite. Its product with a distance of zero is then zero, not NaN.
template <class V>
LOSSFOLD_HD V finite_rate(V rate) {
  constexpr V bound = scalar::largest<V> / 4;
  return lossfold::select(is_less(bound, rate), bound, rate);
}

//! The same in both precisions.
LOSSFOLD_HD option_value finite_rates(double rate) {
  return {finite_rate(rate),
          static_cast<float>(at_most(rate, static_cast<double>(scalar::largest<float> / 4)))};
}

// A profile is a kernel function of one lengthscale, in two steps. `rate(lengthscale)` is computed once.
// `at(squared distance, rate)` is the expansion in the squared distance and the lengthscale, with each
// derivative by the lengthscale still to be divided by the lengthscale.

struct gaussian_profile {
  template <class V>
  static LOSSFOLD_HD V rate(V lengthscale) {
    return V(0.5) / (lengthscale * lengthscale);
  }

  template <class V>
  static LOSSFOLD_HD expansion<V, 2> at(V squared_distance, V rate) {
    const V e = decay(squared_distance, rate);
    const V t = at_most(squared_distance * rate, V(beyond_overflow));
    return {e, {-rate * e, 2 * t * e}, {rate * e * rate, 2 * rate * e * (1 - t), 2 * t * e * (2 * t - 3)}};
  }
};

//! The Matérn kernel of smoothness `Halves / 2`.
template <int Halves>
struct matern_profile {
  template <class V>
  static LOSSFOLD_HD V rate(V lengthscale) {
    return lossfold::sqrt(V(Halves)) / lengthscale;
  }

  template <class V>
  static LOSSFOLD_HD expansion<V, 2> at(V squared_distance, V rate) {
    const V distance = scalar::sqrt(squared_distance);
    const V s = at_most(distance * rate, V(beyond_overflow));
    const V e = decay(distance, rate);
    const V half = rate * e / 2;
    if constexpr (Halves == 1) {
      const V slope = -half / distance;
      return {
          e, {slope, s * e}, {-slope * (1 + s) / (2 * squared_distance), slope * (s - 1), s * e * (s - 2)}};
    } else if constexpr (Halves == 3) {
      const V slope = -half * rate;
      return {(1 + s) * e,
              {slope, s * s * e},
              {-slope * rate / (2 * distance), slope * (s - 2), s * s * e * (s - 3)}};
    } else {
      constexpr auto third = V(1.0 / 3);
      const V scale = half * third * rate;
      const V by_scale = s * s * e * third;
      return {(1 + s * (1 + s * third)) * e,
              {-scale * (1 + s), by_scale * (1 + s)},
              {scale * rate / 2 * rate, scale * (2 + s * (2 - s)), by_scale * (s * (s - 3) - 3)}};
    }
  }
};

//! `(1 + u)^-alpha` for `u = squared_distance / (2 alpha lengthscale²)`, through its logarithm's derivatives.
template <class V>
LOSSFOLD_HD expansion<V, 3> rational_quadratic(V squared_distance, V lengthscale, V alpha) {
  using lossfold::select;
  const V rate = finite_rate(V(0.5) / (alpha * lengthscale * lengthscale));
  const V u = squared_distance * rate;

  // For a small alpha the value is far from zero even where u overflows, so u is scaled down there.
  constexpr auto shrink = V(scalar::is_float<V> ? 0x1p-104 : 0x1p-970);
  constexpr auto log_shrink = V(ln_2 * (scalar::is_float<V> ? -104 : -970));
  const bool fits = is_finite(u);
  const V logarithm =
      scalar::log1p(select(fits, u, squared_distance * shrink * rate)) - select(fits, 0, log_shrink);
  const V k = decay(logarithm, alpha);

  const V rest = 1 / (1 + u);
  const V share = select(fits, u * rest, 1);
  const V inverse = finite_rate(1 / lengthscale);
  const V by_distance = -alpha * (rate * rest);
  const V by_scale = 2 * alpha * share * inverse;
  const V by_alpha = select(u < 1, u * (u * horner(coefficients::log1p_to_one<V>(), u) - share),
                            share - at_most(logarithm, V(beyond_overflow)));
  return {k,
          {k * by_distance, k * by_scale, k * by_alpha},
          {k * by_distance * (by_distance - rate * rest), k * by_distance * (by_scale - 2 * rest * inverse),
           k * by_scale * (by_scale - (1 + 2 * rest) * inverse), k * by_distance * (by_alpha + share / alpha),
           k * by_scale * (by_alpha + share / alpha), k * (by_alpha * by_alpha + share * share / alpha)}};
}

LOSSFOLD_HD option_value positive(const char* name, double value) {
  return checked(name, value, value > 0, "positive");
}

//! `sin(pi * x)²`. Whole periods are subtracted first, since `pi * x` would lose the phase of a large `x`.
template <class T>
LOSSFOLD_HD T squared_sine_pi(const T& x) {
  using V = value_t<T>;
  constexpr auto pi_squared = V(pi * pi);
  const V rest = value_of(x) - scalar::rint(value_of(x));
  const V sine = V(pi) * scalar::sin_pi_over_pi(rest);
  const V cosine_over_pi = scalar::sin_pi_over_pi(V(0.5) - scalar::abs(rest));
  return chain(
      {sine * sine, {2 * pi_squared * sine * cosine_over_pi}, {2 * pi_squared * (1 - 2 * sine * sine)}}, x);
}

//! The base of the library's kernel functions, through which argument-dependent lookup finds `+` and `*`.
struct library_kernel {};

template <class Profile>
class lengthscale_kernel : public library_kernel {
 public:
  LOSSFOLD_HD explicit lengthscale_kernel(double lengthscale = 1)
      : lengthscale_(positive("the lengthscale", lengthscale)),
        rate_(finite_rates(Profile::rate(lengthscale))) {}

  [[nodiscard]] LOSSFOLD_HD values<double, 1> parameters() const { return {lengthscale_.as<double>()}; }

  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance) const {
    const auto k = Profile::at(value_of(squared_distance), rate_.as<T>());
    const T result = chain({k.value, {k.slopes[0]}, {k.curvatures[0]}}, squared_distance);
    return zero_where_stationary(is_equal(squared_distance, T(0)), result, squared_distance);
  }

  template <class T>
  LOSSFOLD_HD T operator()(T squared_distance, T lengthscale) const {
    const auto k = Profile::at(value_of(squared_distance), finite_rate(Profile::rate(value_of(lengthscale))));
    const auto inverse = finite_rate(1 / value_of(lengthscale));
    const T result =
        chain({k.value,
               {k.slopes[0], k.slopes[1] * inverse},
               {k.curvatures[0], k.curvatures[1] * inverse, k.curvatures[2] * inverse * inverse}},
              squared_distance, lengthscale);
    return zero_where_stationary(is_equal(squared_distance, T(0)), result, squared_distance);
  }

 private:
  option_value lengthscale_;
  option_value rate_;
};

}  // namespace lossfold::detail
