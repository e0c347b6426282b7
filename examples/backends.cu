// The executor's type picks the backend; the call stays the same.
#include "support.hpp"

namespace lf = lossfold;

int main() {
  return example::run_on_gpu([] {
    const lf::device_executor<lf::backend::cub> with_cub{};
    const lf::device_executor<lf::backend::shared_memory> hand_rolled{};

    example::random_source random;
    const example::buffer<float> x(with_cub, random.normal(1 << 20));
    const example::buffer<float> y(with_cub, random.uniform(1 << 20, 0, 10));
    std::printf("CUB:           %.7f\n", lf::mean(with_cub, lf::poisson_nll{}, x, y));
    std::printf("shared memory: %.7f\n", lf::mean(hand_rolled, lf::poisson_nll{}, x, y));
  });
}
