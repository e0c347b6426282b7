//! The negative log-likelihood of a Poisson count.
#pragma once

#include <lossfold/autodiff/chain.hpp>
#include <lossfold/config.hpp>
#include <lossfold/losses/link.hpp>
#include <lossfold/losses/parameter.hpp>
#include <lossfold/math.hpp>
#include <lossfold/math/saddle_point.hpp>

namespace lossfold {

//! The term of the Poisson loss that depends on the count `y` alone.
enum class constant : unsigned char {
  none,
  stirling,  //!< `y log y - y + log(2 pi y) / 2` where `y > 1`: PyTorch's `full=True`.
  exact,     //!< `lgamma(y + 1)`.
  deviance,  //!< `y log y - y`, which makes the loss half the unit deviance.
};

namespace detail {

//! The constant's derivatives. Its value is left at zero, for `poisson_with_constant` to supply.
template <constant Constant, class T>
LOSSFOLD_HD T poisson_constant_derivatives(const T& count) {
  if constexpr (Constant == constant::exact) {
    return chain_polygamma<0>(0, count + 1);
  } else {
    const auto y = value_of(count);
    const auto half = Constant == constant::stirling ? 1 / (2 * y) : 0;
    const bool present = Constant == constant::stirling ? y > 1 : y != 0;
    return chain({0,
                  {lossfold::select(present, scalar::log(y) + half, 0)},
                  {lossfold::select(present, (1 - half) / y, 0)}},
                 count);
  }
}

//! The Poisson loss with its constant. `excess` is `rate - y`; `log2_rate` is of `rate + eps`.
template <constant Constant, class V>
LOSSFOLD_HD V poisson_with_constant(V rate, V log2_rate, V eps, V excess, V y) {
  const V inverse = scalar::fast_reciprocal(y);
  const V log2_y = Constant == constant::deviance ? scalar::fast_log2(y) : scalar::fast_log2_of_normal(y);
  // A difference of logarithms cancels, so it serves only where the quotient leaves the normal range.
  const V log2_quotient = scalar::fast_log2_of_normal((rate + eps) * inverse);
  const bool in_range = scalar::abs(log2_quotient) < 120;
  const ratio<V> rate_over_y{(excess + eps) * inverse,
                             lossfold::select(in_range, log2_quotient, log2_rate - log2_y)};
  const V divergence = rate_over_y.divergence(y, excess + eps);
  const V bare = rate - y * V(ln_2) * log2_rate;
  if constexpr (Constant == constant::deviance) {
    return lossfold::select(y == 0, bare, divergence - eps);
  } else {
    const V stirling = divergence + (log2_y * V(ln_2 / 2) + (V(half_log_two_pi) - eps));
    if constexpr (Constant == constant::stirling) {
      return lossfold::select(y > 1, stirling, bare);
    } else {
      const V small = lossfold::select(y < 0, scalar::nan<V>(), bare + log_factorial_to_one(y));
      return lossfold::select(y > 1, stirling + stirling_error<0>(inverse), small);
    }
  }
}

}  // namespace detail

//! `rate - count * log(rate + eps)` plus the constant, where the link turns `x` into the rate. The log link
//! ignores `eps`. With `constant::stirling` or `exact` a float result is right to 1e-5 at any count.
template <link Link = link::log, constant Constant = constant::none>
class poisson_nll {
 public:
  poisson_nll() = default;

#if !defined(__CUDACC_RTC__)
  explicit poisson_nll(double eps)
      : eps_(detail::checked("poisson_nll's eps", eps, eps >= 0, "at least 0")) {}
#endif

  template <class T>
  LOSSFOLD_HD T operator()(T x, T count) const {
    const T rate = detail::mean_of<Link>(x);
    if constexpr (Constant == constant::none && Link == link::log) {
      return rate - count * x;
    } else if constexpr (Constant == constant::none && Link == link::identity) {
      return rate - count * lossfold::log(rate + eps_.as<T>());
    } else {
      return fused(x, rate, count);
    }
  }

 private:
  //! The forms that can afford the approximate logarithm: its error is no larger than what rounding the
  //! softplus already costs, and the saddle-point form does not use it near one.
  template <class T>
  LOSSFOLD_HD T fused(const T& x, const T& rate, const T& count) const {
    using V = detail::value_t<T>;
    const V mean = detail::value_of(rate);
    const V y = detail::value_of(count);
    const V eps = Link == link::log ? -V(0) : eps_.as<T>();
    const V log2_rate =
        Link == link::log ? detail::value_of(x) * V(1 / detail::ln_2) : detail::scalar::fast_log2(mean + eps);
    const T log_rate = Link == link::log
                           ? x
                           : detail::chain_log(log2_rate * V(detail::ln_2),
                                               detail::scalar::fast_reciprocal(mean + eps), rate);
    T loss = rate - count * log_rate;
    if constexpr (Constant != constant::none) {
      if constexpr (detail::is_dual<T>) loss += detail::poisson_constant_derivatives<Constant>(count);
      const V excess = Link == link::log ? detail::excess_of_exp(detail::value_of(x), mean, y) : mean - y;
      loss =
          detail::with_value(loss, detail::poisson_with_constant<Constant>(mean, log2_rate, eps, excess, y));
    }
    return loss;
  }

  detail::parameter eps_{1e-8};
};

#if !defined(__CUDACC_RTC__)
//! PyTorch's options, chosen at run time. Every call takes this in place of a functor.
struct poisson_options {
  bool log_input = true;
  bool full = false;
  double eps = 1e-8;

  //! Returns `call(loss)` for the `poisson_nll` that the options describe.
  template <class Call>
  LOSSFOLD_LOCAL auto dispatch(Call&& call) const {  // NOLINT(*-missing-std-forward)
    if (log_input) {
      if (full) return call(poisson_nll<link::log, constant::stirling>{eps});
      return call(poisson_nll<link::log>{eps});
    }
    if (full) return call(poisson_nll<link::identity, constant::stirling>{eps});
    return call(poisson_nll<link::identity>{eps});
  }
};
#endif

}  // namespace lossfold
