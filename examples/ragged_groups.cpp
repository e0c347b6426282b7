// A loss over groups of different lengths, each of which has its own rate.
#include "support.hpp"

namespace lf = lossfold;

int main() {
  return example::guarded([] {
    const lf::host_executor executor;

    const std::vector<float> counts{1, 3, 0, 2, 5, 4};
    const std::vector<int> offsets{0, 2, 3, 6};  // Three groups, of 2, 1 and 3 counts.
    const std::vector<float> log_rates{0.5F, -1.0F, 1.0F};
    std::vector<float> losses(3), gradient(3);
    lf::sum_into(executor, lf::segments(losses, offsets), lf::poisson_nll{},
                 lf::with_grad(lf::segments(log_rates, offsets), gradient), counts);

    for (std::size_t group = 0; group < losses.size(); ++group)
      std::printf("group %zu: loss %.4f, gradient %.4f\n", group, losses[group], gradient[group]);
    return 0;
  });
}
