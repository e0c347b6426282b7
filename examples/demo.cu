// Computes the mean Poisson loss of a 4096 x 512 batch, and times the call.
#include <chrono>

#include "support.hpp"

namespace lf = lossfold;

template <class Executor>
void demo(const Executor& executor) {
  constexpr std::size_t size = std::size_t{4096} * 512;
  example::random_source random;
  const std::vector<float> host_log_rate = random.normal(size);
  const std::vector<float> host_counts = random.uniform(size, 0, 10);
  const example::buffer<float> log_rate(executor, host_log_rate);
  const example::buffer<float> counts(executor, host_counts);

  const float loss = lf::mean(executor, lf::poisson_nll{}, log_rate, counts);

  // The timed calls cycle through 400 MB of copies, so that they read DRAM and not a cache.
  std::vector<example::buffer<float>> copies;
  copies.reserve(48);
  for (int i = 0; i < 48; ++i) copies.emplace_back(executor, i % 2 == 0 ? host_log_rate : host_counts);
  const example::buffer<float> result(executor, 1);
  const int calls = Executor::on_device ? 2400 : 24;
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) {
    const std::size_t pair = std::size_t{2} * (call % 24);
    lf::mean_into(executor, result, lf::poisson_nll{}, copies[pair], copies[pair + 1]);
  }
  if (result.to_host()[0] != loss) throw std::runtime_error("the same data gave another loss");
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;

  std::printf("Poisson NLL of 4096 x 512 floats: %.6f\n", loss);
  std::printf("%.1f us a call, launches included: %.1f GB/s\n", seconds * 1e6,
              2 * size * sizeof(float) / seconds / 1e9);
}

int main() {
  return example::run_anywhere([](const auto& executor) { demo(executor); });
}
