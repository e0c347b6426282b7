//! Poisson regression. Each step of Newton's method is one call, which reads the design matrix once.
#pragma once

#include "newton.hpp"

namespace example {

struct count_data {
  std::size_t terms = 0;
  std::vector<double> design;  //!< One row of `terms` for each count.
  std::vector<double> offsets;
  std::vector<double> counts;
};

struct offset_poisson {
  template <class T>
  LOSSFOLD_HD T operator()(T log_rate, T offset, T count) const {
    return lossfold::poisson_nll<lossfold::link::log, lossfold::constant::exact>{}(log_rate + offset, count);
  }
};

template <class Executor>
fit_result fit_poisson(const Executor& executor, const count_data& data) {
  namespace lf = lossfold;
  const buffer<double> design(executor, data.design);
  const buffer<double> offsets(executor, data.offsets);
  const buffer<double> counts(executor, data.counts);
  const auto x = design.as({counts.size(), data.terms});

  return newton(executor, std::vector<double>(data.terms), [&](auto& beta, auto& gradient, auto& hessian) {
    return lf::sum(executor, offset_poisson{}, lf::with_full_hessian(lf::linear(x, beta), gradient, hessian),
                   offsets, counts);
  });
}

}  // namespace example
