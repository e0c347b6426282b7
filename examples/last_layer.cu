// Trains a small network's last layer. One kernel computes the logits, their cross-entropy, and the gradient
// by the weights, so the logits and their gradient are only ever in registers.
#include <lossfold/scopes.cuh>

#include "support.hpp"

namespace lf = lossfold;

namespace {

constexpr int samples = 8192;
constexpr int features = 16;
constexpr int classes = 200;

constexpr int threads = 128;
constexpr int items = (classes + threads - 1) / threads;  // Thread t has the classes t, t + threads, ...
constexpr int blocks = 256;

//! The loss, and whether the largest logit is the label's.
struct scored {
  static constexpr int reductions = 4;

  template <class Row>
  LOSSFOLD_HD auto operator()(Row logits, int label) const {
    return lf::values{lf::cross_entropy{}(logits, label), lf::argmax(logits) == label};
  }
};

//! `weight` is features by classes. Each block takes some samples, and writes its share of the mean's
//! gradient and of the mean scores.
__global__ void __launch_bounds__(threads)
    last_layer(const float* hidden, const int* labels, const float* weight, float* d_weights,
               lf::values<float, 2>* scores) {
  // A thread keeps its classes' weights, and their gradients.
  float w[items][features];
  float dw[items][features] = {};
  for (int i = 0; i < items; ++i) {
    const int own_class = i * threads + static_cast<int>(threadIdx.x);
    for (int k = 0; k < features; ++k) w[i][k] = own_class < classes ? weight[k * classes + own_class] : 0;
  }

  __shared__ lf::block_scope<threads>::storage storage;
  const auto row = lf::striped(lf::block_scope<threads>{storage}, classes);
  lf::values<float, 2> totals{};
  for (int sample = static_cast<int>(blockIdx.x); sample < samples; sample += blocks) {
    const float* const h = hidden + lf::index_t{sample} * features;
    float logits[items] = {};
    for (int i = 0; i < items; ++i) {
      for (int k = 0; k < features; ++k) logits[i] += w[i][k] * h[k];
    }

    float slopes[items];
    const auto found = lf::sum(row, lf::rows(scored{}), lf::with_grad(logits, slopes), labels[sample],
                               lf::grad_scale(1.0F / samples));

    totals = totals + found;
    for (int i = 0; i < items; ++i) {
      for (int k = 0; k < features; ++k) dw[i][k] += slopes[i] * h[k];
    }
  }

  if (threadIdx.x == 0) scores[blockIdx.x] = totals / samples;
  float* const d_weight = d_weights + lf::index_t{blockIdx.x} * features * classes;
  for (int i = 0; i < items; ++i) {
    const int own_class = i * threads + static_cast<int>(threadIdx.x);
    for (int k = 0; k < features && own_class < classes; ++k) d_weight[k * classes + own_class] = dw[i][k];
  }
}

struct descent {
  LOSSFOLD_HD float operator()(float gradient) const { return -10 * gradient; }
};

void train() {
  // The hidden features of each sample lie near its class's centre.
  constexpr lf::index_t weights = lf::index_t{features} * classes;
  example::random_source random;
  const std::vector<float> centres = random.normal(weights);
  std::vector<float> points = random.normal(std::size_t{samples} * features, 0.3);
  std::vector<int> answers(samples);
  for (int i = 0; i < samples; ++i) {
    answers[i] = i % classes;
    for (int k = 0; k < features; ++k) points[i * features + k] += centres[k * classes + answers[i]];
  }

  const lf::device_executor gpu{};
  const example::buffer<float> hidden(gpu, points);
  const example::buffer<int> labels(gpu, answers);
  const example::buffer<float> weight(gpu, weights);
  const example::buffer<float> d_weights(gpu, blocks * weights);
  const example::buffer<lf::values<float, 2>> scores(gpu, blocks);

  for (int step = 0; step <= 40; ++step) {
    last_layer<<<blocks, threads, 0, gpu.stream()>>>(hidden.data(), labels.data(), weight.data(),
                                                     d_weights.data(), scores.data());
    example::check(cudaGetLastError());
    lf::sum_into(gpu, lf::accumulate(weight.as({1, weights})), descent{}, d_weights.as({blocks, weights}));
    if (step % 10 != 0) continue;

    lf::values<float, 2> means{};
    for (const auto& share : scores.to_host()) means = means + share;
    std::printf("step %2d: loss %.4f, accuracy %.1f%%\n", step, means[0], 100 * means[1]);
    if (step == 40 && !(means[1] > 0.95F)) throw std::runtime_error("the layer has not learned");
  }
}

}  // namespace

int main() { return example::run_on_gpu(train); }
