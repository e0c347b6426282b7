//! An extended, unbinned fit of a Gaussian peak over an exponential background, for masses between 0 and 1.
#pragma once

#include "newton.hpp"

namespace example {

struct peak_nll {
  double events;

  template <class T>
  LOSSFOLD_HD T operator()(const lossfold::values<T, 5>& p, T mass) const {
    namespace lf = lossfold;
    const auto& [signal, background, centre, width, decay] = p.items;
    const T z = (mass - centre) / width;
    const T peak = lf::exp(-z * z / 2) / (T(2.506628274631) * width);  // Negligible outside [0, 1].
    const T slope = decay * lf::exp(-decay * mass) / -lf::expm1(-decay);
    return (signal + background) / T(events) - lf::log(signal * peak + background * slope);
  }
};

//! Draws 2,000 events from a peak at 0.5 of width 0.03, and 18,000 from an exponential of rate 2. It avoids
//! the standard distributions, whose numbers differ between standard libraries.
inline std::vector<double> draw_masses() {
  std::minstd_rand engine;  // NOLINT(*-random-generator-seed)
  const auto uniform = [&] { return static_cast<double>(engine()) / std::minstd_rand::modulus; };
  std::vector<double> masses(20000);
  for (std::size_t i = 0; i < masses.size(); ++i) {
    const double u = uniform();
    const double angle = 6.283185307179586 * uniform();
    masses[i] = i < 2000 ? 0.5 + 0.03 * std::sqrt(-2 * std::log(u)) * std::cos(angle)
                         : -std::log1p(u * std::expm1(-2)) / 2;
  }
  return masses;
}

template <class Executor>
fit_result fit_peak(const Executor& executor, const std::vector<double>& events) {
  namespace lf = lossfold;
  const buffer<double> masses(executor, events);
  const peak_nll loss{static_cast<double>(events.size())};
  return newton(executor, {1500, 17000, 0.49, 0.025, 1.5}, [&](auto& theta, auto& gradient, auto& hessian) {
    return lf::sum(executor, loss, lf::with_full_hessian(lf::parameters<5>(theta), gradient, hessian),
                   masses);
  });
}

}  // namespace example
