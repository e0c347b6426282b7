// Learns each gene's dispersion in a zero-inflated negative binomial (ZINB) model of single-cell counts. One
// call sums the loss over each row (a cell), and the gradient over each column (a gene).
#include <numeric>

#include "support.hpp"

namespace lf = lossfold;

int main() {
  return example::run_anywhere([](const auto& executor) {
    constexpr std::size_t cells = 512;
    constexpr std::size_t genes = 200;
    example::random_source random;
    const std::vector<float> log_means = random.normal(cells * genes);
    const std::vector<float> noise = random.normal(cells * genes, 0.5);
    const std::vector<float> chance = random.uniform(cells * genes, 0, 1);
    std::vector<int> observed(cells * genes);
    for (std::size_t i = 0; i < observed.size(); ++i) {
      observed[i] = chance[i] < 0.12F ? 0 : random.poisson(std::exp(log_means[i] + noise[i]));
    }

    const example::buffer<float> log_mean(executor, log_means);
    const example::buffer<int> counts(executor, observed);
    const example::buffer<float> log_size(executor, genes);
    const example::buffer<float> d_log_size(executor, genes);
    const example::buffer<float> per_cell(executor, cells);
    const double dropout_logit = -2;

    std::vector<float> parameters(genes, -1);
    for (int step = 0; step <= 20; ++step) {
      log_size.assign(parameters);
      lf::sum_into(executor, per_cell.as({cells, 1}), lf::zero_inflated_negative_binomial_nll{},
                   log_mean.as({cells, genes}), lf::with_grad(log_size, d_log_size), dropout_logit,
                   counts.as({cells, genes}), lf::grad_scale(1.0 / cells));

      const std::vector<float> gradient = d_log_size.to_host();
      for (std::size_t gene = 0; gene < genes; ++gene) parameters[gene] -= 3 * gradient[gene];
      const std::vector<float> losses = per_cell.to_host();
      if (step % 5 == 0)
        std::printf("step %2d: %.3f a cell\n", step,
                    std::accumulate(losses.begin(), losses.end(), 0.0) / cells);
    }
  });
}
