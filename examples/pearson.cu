// Computes Pearson's correlation from six sums, which one pass accumulates.
#include "support.hpp"

namespace lf = lossfold;

struct identity {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return x;
  }
};

// The moments are taken about the means. Taken about zero, they would cancel in `correlation` wherever a mean
// is much larger than the standard deviation.
struct moments {
  float x_centre;
  float y_centre;

  template <class T>
  LOSSFOLD_HD lf::values<T, 6> operator()(T x, T y) const {
    x -= x_centre;
    y -= y_centre;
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
    std::vector<float> signal = random.normal(1 << 20);
    std::vector<float> noisy = random.normal(1 << 20, 0.75);
    for (std::size_t i = 0; i < noisy.size(); ++i) {
      signal[i] += 10'000;
      noisy[i] += signal[i];
    }
    const example::buffer<float> x(executor, signal);
    const example::buffer<float> y(executor, noisy);

    const moments centred{lf::mean(executor, identity{}, x), lf::mean(executor, identity{}, y)};
    const float r = lf::reduce(executor, lf::reducer::sum_then{correlation{}}, centred, x, y);
    std::printf("correlation %.4f; the population's is 0.8\n", r);
    if (!(lf::abs(r - 0.8F) < 0.002F)) throw std::runtime_error("that is more than sampling explains");
  });
}
