//! The unit deviances of generalized linear models for positive amounts. The link turns `x` into the mean.
#pragma once

#include <lossfold/detail/core/options.hpp>
#include <lossfold/detail/losses/power_deviance.hpp>

namespace lossfold {

//! `2 (y / mean - log(y / mean) - 1)`, for a target `y > 0`.
template <link Link = link::log>
struct gamma_deviance {
  template <class T>
  LOSSFOLD_HD T operator()(T x, T target) const {
    using V = detail::value_t<T>;
    return detail::power_deviance<Link>(V(2), x, target, V(0), V(-1));
  }
};

//! The deviance of a target `y >= 0` whose variance is proportional to `mean^p`, for a power `p >= 1`:
//!
//!     2 (y^(2-p) / ((1-p) (2-p)) - y mean^(1-p) / (1-p) + mean^(2-p) / (2-p))
//!
//! At `p = 1` and `p = 2` it is the limit, the Poisson or the Gamma deviance, and it loses no accuracy near
//! them. From `p = 2` on, it is infinite for a zero target.
template <link Link = link::log>
class tweedie_deviance {
 public:
  LOSSFOLD_HD explicit tweedie_deviance(double power)
      : power_(detail::checked_option<domains>("tweedie_deviance's power", power)),
        one_less_power_(1 - power),
        two_less_power_(2 - power) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T target) const {
    return detail::power_deviance<Link>(power_.as<T>(), x, target, two_less_power_.as<T>(),
                                        one_less_power_.as<T>());
  }

 private:
  friend class detail::options_first<tweedie_deviance>;
  using domains = detail::type_list<detail::domain::at_least_one>;

  template <class Option, class T>
  static LOSSFOLD_HD T of(Option power, T x, T target) {
    return detail::power_deviance<Link>(power, x, target, 2 - value_of(power), 1 - value_of(power));
  }

  detail::option_value power_;
  // Subtracted in double: a power near 1 or 2 would lose its distance from them in float.
  detail::option_value one_less_power_;
  detail::option_value two_less_power_;
};

}  // namespace lossfold
