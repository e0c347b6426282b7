//! The Poisson-multinomial loss, which couples the elements along one axis.
#pragma once

#include <lossfold/detail/core/parameter.hpp>
#include <lossfold/losses/link.hpp>
#include <lossfold/math.hpp>

namespace lossfold {
namespace detail {

template <class F>
struct composite_call;

//! The terms `p`, `y` and `y log p` of a profile's three sums.
template <link Link>
struct profile_terms {
  parameter eps;

  template <class T>
  LOSSFOLD_HD values<T, 3> operator()(T x, T y) const {
    const T mean = mean_of<Link>(x);
    if constexpr (Link == link::log) {
      return {mean, y, y * x};
    } else if constexpr (Link == link::identity) {
      return {mean + eps.as<T>(), y, y * lossfold::log(mean + eps.as<T>())};
    } else {
      // The approximate logarithm errs no more than rounding the softplus already does.
      const T rate = mean + eps.as<T>();
      const value_t<T> logarithm = scalar::fast_log2(value_of(rate)) * value_t<T>(ln_2);
      return {rate, y, y * chain_log(logarithm, scalar::fast_reciprocal(value_of(rate)), rate)};
    }
  }
};

//! From the sums of `p`, `y` and `y log p` to the loss and its derivatives with respect to the first two.
struct profile_summary {
  double total_weight;

  LOSSFOLD_HD values<double, 3> operator()(const values<double, 3>& sums) const {
    const double rate = sums[0];
    const double count = sums[1];
    const double rest = 1 - total_weight;
    return {total_weight * rate + rest * lossfold::xlogy(count, rate) - sums[2],
            total_weight + (count == 0 ? 0 : rest * count / rate), rest * lossfold::log(rate)};
  }
};

//! An elementwise functor with the loss's derivatives, given those of `profile_summary`.
template <link Link>
struct linearized_profile {
  profile_terms<Link> terms;
  parameter scale;

  template <class T>
  LOSSFOLD_HD T operator()(T x, T y, T by_rate, T by_count) const {
    const values<T, 3> term = terms(x, y);
    return (by_rate * term[0] + by_count * term[1] - term[2]) * scale.as<T>();
  }
};

struct pass_through {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return x;
  }
};

}  // namespace detail

//! For each profile along `axis`, with rates `p` and counts `y` that sum to `P` and `Y`:
//! `total_weight * (P - Y log P) - sum(y log(p / P))`. The link turns `x` into `p`, and all but the log link
//! add `eps`. A negative `axis` counts from the last.
//!
//! A call treats the profiles as its elements: the output has extent 1 along `axis`, and a mean divides by
//! the number of profiles. The value reads the operands once, and gradients read them once more.
template <link Link = link::log>
class poisson_multinomial {
 public:
  LOSSFOLD_HD explicit poisson_multinomial(int axis, double total_weight = 1, double eps = 1e-8)
      : axis_(axis),
        total_weight_(detail::checked("poisson_multinomial's total_weight", total_weight, total_weight >= 0,
                                      "at least 0")),
        terms_{detail::checked("poisson_multinomial's eps", eps, eps >= 0, "at least 0")} {}

 private:
  friend detail::composite_call<poisson_multinomial>;

  int axis_;
  detail::parameter total_weight_;
  detail::profile_terms<Link> terms_;
};

}  // namespace lossfold
