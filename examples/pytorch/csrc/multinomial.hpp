//! The Poisson-multinomial loss of each profile.
#pragma once

#include "registry.hpp"

namespace package {

template <lf::link Link>
lf::poisson_multinomial<Link> make_multinomial(const void* state) {
  const options& chosen = options::of(state);
  return lf::poisson_multinomial<Link>(chosen.axis, chosen.total_weight, chosen.eps);
}

template <class T, lf::link Link, class Place = place>
bool add_multinomial() {
  using kernels = lf::pytorch::kernels_of<Place, make_multinomial<Link>, T, T>;
  return add_kernels("poisson_multinomial", {kernels::value(), kernels::template gradients<1>()}, Link);
}

}  // namespace package
