// Fits five parameters to events. One pass over the events gives the likelihood, its gradient and its
// Hessian.
#include "peak_fit.hpp"

int main() {
  return example::run_anywhere([](const auto& executor) {
    const example::fit_result fit = example::fit_peak(executor, example::draw_masses());
    std::printf("negative log-likelihood %.3f after %d iterations\n", fit.minimum, fit.iterations);
    const char* const names[] = {"signal", "background", "centre", "width", "decay"};
    for (std::size_t i = 0; i < fit.estimates.size(); ++i)
      std::printf("%-10s %.6g +- %.3g\n", names[i], fit.estimates[i], fit.errors[i]);
  });
}
