// Scores a model of spike counts: how much better it predicts each neuron than that neuron's mean rate does.
// Three sums for each neuron come from one pass. NaN marks the time bins that have no recording.
#include <limits>

#include "support.hpp"

namespace lf = lossfold;

struct spike_terms {
  template <class T>
  LOSSFOLD_HD lf::values<T, 3> operator()(T log_rate, T spikes) const {
    return {lf::poisson_nll{}(log_rate, spikes), spikes, 1};
  }
};

struct bits_per_spike {
  LOSSFOLD_HD double operator()(const lf::values<double, 3>& sums) const {
    const auto& [model_nll, spikes, bins] = sums.items;
    const double mean_rate_nll = spikes - spikes * lf::log(spikes / bins);
    return (mean_rate_nll - model_nll) / spikes / lf::log(2.0);
  }
};

int main() {
  return example::run_anywhere([](const auto& executor) {
    constexpr std::size_t trials = 200;
    constexpr std::size_t bins = 140;
    constexpr std::size_t neurons = 4;
    example::random_source random;
    std::vector<float> log_rates = random.normal(trials * bins * neurons);
    std::vector<float> recorded(log_rates.size());
    for (std::size_t i = 0; i < recorded.size(); ++i) {
      log_rates[i] = log_rates[i] * 0.3F * static_cast<float>(i % neurons) - 1;  // Neuron 0 never varies.
      const bool after_trial = i / neurons % bins >= 100 + i / (neurons * bins) % 40;
      recorded[i] = after_trial ? std::numeric_limits<float>::quiet_NaN()
                                : static_cast<float>(random.poisson(std::exp(log_rates[i])));
    }

    const example::buffer<float> log_rate(executor, log_rates);
    const example::buffer<float> spikes(executor, recorded);
    const example::buffer<float> bits(executor, neurons);
    lf::reduce_into(executor, bits, lf::reducer::sum_then{bits_per_spike{}}, lf::ignore_nan(spike_terms{}),
                    log_rate.as({trials, bins, neurons}), spikes.as({trials, bins, neurons}));

    for (const float score : bits.to_host()) std::printf("%+.3f bits a spike\n", score);
  });
}
