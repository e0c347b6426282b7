// Six sums in one pass, and a final step that makes them a correlation.
#include "support.hpp"

namespace lf = lossfold;

struct moments {
  template <class T>
  LOSSFOLD_HD lf::values<T, 6> operator()(T x, T y) const {
    return {1, x, y, x * x, y * y, x * y};
  }
};

struct correlation {
  template <class T>
  LOSSFOLD_HD T operator()(const lf::values<T, 6>& sums) const {
    const auto& [n, x, y, xx, yy, xy] = sums.items;
    return (n * xy - x * y) / lf::sqrt((n * xx - x * x) * (n * yy - y * y));
  }
};

int main() {
  return example::run_anywhere([](const auto& executor) {
    example::random_source random;
    const std::vector<float> signal = random.normal(1 << 20);
    std::vector<float> noisy = random.normal(1 << 20, 0.75);
    for (std::size_t i = 0; i < noisy.size(); ++i) noisy[i] += signal[i];
    const example::buffer<float> x(executor, signal);
    const example::buffer<float> y(executor, noisy);

    const float r = lf::reduce(executor, lf::reducer::sum_then{correlation{}}, moments{}, x, y);
    std::printf("correlation %.4f; the population's is 0.8\n", r);
  });
}
