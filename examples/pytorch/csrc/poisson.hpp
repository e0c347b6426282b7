//! The Poisson loss: tuned kernels for the usual options, and one functor for all the others.
#pragma once

#include <type_traits>

#include "registry.hpp"

namespace package {

template <lf::link Link, lf::constant Constant>
lf::poisson_nll<Link, Constant> make_poisson(const void* state) {
  return lf::poisson_nll<Link, Constant>(options::of(state).eps);
}

//! Kernels for calls with no weight or mask, which read an `Input` and a `Target` as they are.
template <class Input, class Target, lf::link Link = lf::link::log,
          lf::constant Constant = lf::constant::none, class Place = place>
bool add_tuned_poisson() {
  using kernels = lf::pytorch::kernels_of<Place, make_poisson<Link, Constant>, Input, Target>;
  kernel_table table{kernels::value(), kernels::template gradients<1>()};
  // Stored before a loss scale reaches it, a half-precision gradient would underflow.
  if constexpr (!std::is_same_v<Input, __half>) table.push_back(kernels::template fused<1>());
  return add_kernels("poisson", table, Link, Constant);
}

template <lf::link Link>
struct poisson_of_any_constant {
  lf::constant constant;
  lf::poisson_nll<Link, lf::constant::none> none;
  lf::poisson_nll<Link, lf::constant::stirling> stirling;
  lf::poisson_nll<Link, lf::constant::exact> exact;
  lf::poisson_nll<Link, lf::constant::deviance> deviance;

  explicit poisson_of_any_constant(const options& chosen)
      : constant(chosen.constant),
        none(chosen.eps),
        stirling(chosen.eps),
        exact(chosen.eps),
        deviance(chosen.eps) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T count) const {
    if (constant == lf::constant::none) return none(x, count);
    if (constant == lf::constant::stirling) return stirling(x, count);
    return constant == lf::constant::exact ? exact(x, count) : deviance(x, count);
  }
};

struct any_poisson {
  lf::link link;
  poisson_of_any_constant<lf::link::log> log;
  poisson_of_any_constant<lf::link::identity> identity;
  poisson_of_any_constant<lf::link::softplus> softplus;

  explicit any_poisson(const options& chosen)
      : link(chosen.link), log(chosen), identity(chosen), softplus(chosen) {}

  template <class T>
  LOSSFOLD_HD T operator()(T x, T count) const {
    if (link == lf::link::log) return log(x, count);
    return link == lf::link::identity ? identity(x, count) : softplus(x, count);
  }
};

inline any_poisson make_any_poisson(const void* state) { return any_poisson(options::of(state)); }

//! Adds kernels of `any_poisson` under every link and constant. A tuned kernel is chosen where it fits.
inline bool add_general_poisson(const kernel_table& kernels) {
  using lf::constant;
  for (const lf::link link : {lf::link::log, lf::link::identity, lf::link::softplus}) {
    for (const constant term : {constant::none, constant::stirling, constant::exact, constant::deviance}) {
      add_kernels("poisson", kernels, link, term);
    }
  }
  return true;
}

}  // namespace package
