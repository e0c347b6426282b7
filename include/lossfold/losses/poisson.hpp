//! The negative log-likelihood of a Poisson count.
#pragma once

#include <lossfold/detail/core/options.hpp>
#include <lossfold/detail/losses/poisson.hpp>

namespace lossfold {

//! The Poisson loss of `(x, count)`: `rate - count * log(rate + eps)`, plus the term that `Constant` names.
//! The link turns `x` into the rate. `eps` is at least 0, and 1e-8 by default; the log link ignores it.
//!
//! Counts may be fractional. A negative one gives NaN under `constant::exact` and `deviance`. Under
//! `constant::stirling` and `exact`, a float result is within a relative 1e-5 at any count.
template <link Link = link::log, constant Constant = constant::none>
class poisson_nll {
 public:
  poisson_nll() = default;

  LOSSFOLD_HD explicit poisson_nll(double eps)
      : eps_(detail::checked_option<domains>("poisson_nll's eps", eps)) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T count) const {
    return of(eps_.as<T>(), x, count);
  }

 private:
  friend class detail::options_first<poisson_nll>;
  using domains = detail::type_list<detail::domain::at_least_zero>;

  template <class Option, class T>
  static LOSSFOLD_HD T of(Option option, T x, T count) {
    const auto eps = Link == link::log ? -detail::value_t<T>(0) : value_of(option);  // x + -0 compiles to x.
    const bool has_count = count != 0;
    const auto shifted = value_of(x) + eps;
    const bool relative = Link == link::identity && (detail::is_near_pole<T>(shifted) & has_count);
    return detail::chain_loss_with<2>(
        option, detail::expand_poisson<Link, Constant>(value_of(x), value_of(count), eps, relative),
        detail::in_units(relative, shifted, x), count);
  }

  detail::option_value eps_{1e-8};
};

//! The options of PyTorch's `poisson_nll_loss`, chosen at run time. Every call takes this in place of a
//! functor, and then compiles all four losses.
struct poisson_options {
  bool log_input = true;  //!< `link::log`, or else `link::identity`.
  bool full = false;      //!< `constant::stirling`, or else `constant::none`.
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

}  // namespace lossfold
