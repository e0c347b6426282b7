// A loss that calls one of the library's. Counts were observed for different lengths of time, so the
// logarithm of that exposure is added to the log rate.
#include "support.hpp"

namespace lf = lossfold;

struct poisson_with_exposure {
  lf::poisson_nll<lf::link::log, lf::constant::exact> poisson;

  template <class T>
  LOSSFOLD_HD T operator()(T log_rate, T exposure, T count) const {
    return poisson(log_rate + lf::log(exposure), count);
  }
};

int main() {
  return example::run_anywhere([](const auto& executor) {
    const example::buffer<float> years(executor, {0.5F, 2.0F, 1.0F, 4.5F});
    const example::buffer<int> claims(executor, {1, 5, 2, 16});
    const example::buffer<float> slope(executor, 1);

    // The slope changes sign at 24 claims in 8 years.
    for (const double rate : {2.0, 3.0, 4.0}) {
      const float nll =
          lf::sum(executor, poisson_with_exposure{}, lf::with_grad(std::log(rate), slope), years, claims);
      std::printf("%.0f claims a year: NLL %.4f, slope %+.4f\n", rate, nll, slope.to_host()[0]);
    }
  });
}
