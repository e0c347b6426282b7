// Trains a linear classifier by gradient descent. Its logits are a head, so they are never whole in memory.
#include <lossfold/interop/cblas.hpp>
#if defined(__CUDACC__)
#include <lossfold/interop/cublas.hpp>
#endif

#include "support.hpp"

namespace lf = lossfold;

namespace {

//! The loss, and whether the largest logit is the label's.
struct scored {
  static constexpr int reductions = 5;

  template <class Row>
  LOSSFOLD_HD auto operator()(Row logits, int label) const {
    return lf::values{lf::cross_entropy{}(logits, label), lf::max(logits) == logits[label]};
  }
};

struct descend {
  LOSSFOLD_HD float operator()(float parameter, float gradient) const { return parameter - 2 * gradient; }
};

lf::cblas products_for(const lf::host_executor& /*cpu*/) { return {}; }
#if defined(__CUDACC__)
lf::cublas products_for(const lf::device_executor<>& gpu) { return lf::cublas(gpu); }
#endif

constexpr std::size_t samples = 4000;
constexpr std::size_t features = 32;
constexpr std::size_t classes = 50;
constexpr int unlabelled = -100;

template <class Executor>
void train(const Executor& executor) {
  // Each sample lies near its class's centre. A quarter of them have no label.
  example::random_source random;
  const std::vector<float> centres = random.normal(classes * features);
  std::vector<float> points = random.normal(samples * features);
  std::vector<int> answers(samples);
  for (std::size_t i = 0; i < samples; ++i) {
    for (std::size_t k = 0; k < features; ++k)
      points[i * features + k] += centres[i % classes * features + k];
    answers[i] = i / classes % 4 == 0 ? unlabelled : static_cast<int>(i % classes);
  }

  const example::buffer<float> x(executor, points);
  const example::buffer<int> labels(executor, answers);
  const example::buffer<float> weight(executor, random.normal(classes * features, 0.01));
  const example::buffer<float> bias(executor, classes);
  const example::buffer<float> d_weight(executor, classes * features);
  const example::buffer<float> d_bias(executor, classes);
  const auto products = products_for(executor);

  for (int step = 0; step <= 40; ++step) {
    const auto logits = lf::linear(products, x.as({samples, features}), weight.as({classes, features}), bias);
    const auto [loss, accuracy] =
        lf::mean(executor, lf::ignore_target(lf::rows(scored{}), unlabelled),
                 lf::with_grad(logits, lf::frozen, d_weight.as({classes, features}), d_bias),
                 lf::per_row(labels))
            .items;
    lf::transform_into(executor, weight, descend{}, weight, d_weight);
    lf::transform_into(executor, bias, descend{}, bias, d_bias);

    if (step % 10 == 0) std::printf("step %2d: loss %.4f, accuracy %.1f%%\n", step, loss, 100 * accuracy);
    if (step == 40 && !(accuracy > 0.95F)) throw std::runtime_error("the classifier has not learned");
  }
}

}  // namespace

int main() {
  return example::run_anywhere([](const auto& executor) { train(executor); });
}
