// The program of docs/tutorial.md, one function for each step. nvcc builds it for the GPU, and a C++ compiler
// for the CPU.
#include <cstdio>

#if defined(__CUDACC__)
#include <thrust/device_vector.h>

#include <lossfold/lossfold.cuh>

using executor_type = lossfold::device_executor<>;
template <class T>
using array = thrust::device_vector<T>;
#else
#include <lossfold/lossfold.hpp>
#include <vector>

using executor_type = lossfold::host_executor;
template <class T>
using array = std::vector<T>;
#endif

namespace lf = lossfold;

void poisson_loss(const executor_type& executor) {
  const array<float> log_rate{0.0F, 0.5F, 1.0F};
  const array<int> counts{1, 2, 4};
  const float loss = lf::mean(executor, lf::poisson_nll{}, log_rate, counts);
  std::printf("Poisson loss %.4f\n", loss);
}

struct gamma_nll {
  template <class T>
  LOSSFOLD_HD T operator()(T log_mean, T y) const {
    return log_mean + y * lf::exp(-log_mean);
  }
};

void own_loss(const executor_type& executor) {
  const array<float> x{0.0F, 0.5F, 1.0F};
  const array<float> y{1.0F, 2.0F, 4.0F};
  const float mean = lf::mean(executor, gamma_nll{}, x, y);
  const float worst = lf::reduce(executor, lf::reducer::max{}, gamma_nll{}, x, y);
  std::printf("mean %.4f, worst %.4f\n", mean, worst);
}

void print(const char* name, const array<float>& items) {
  std::printf("%s", name);
  for (const float item : items) std::printf(" %.4f", item);
  std::printf("\n");
}

void gradient(const executor_type& executor) {
  const array<float> x{0.0F, 0.5F, 1.0F};
  const array<float> y{1.0F, 2.0F, 4.0F};
  array<float> dx(3);
  const float loss = lf::mean(executor, gamma_nll{}, lf::with_grad(x, dx), y);
  std::printf("loss %.4f, ", loss);
  print("gradient", dx);

  const array<int> keep{1, 1, 0};
  const float of_kept = lf::mean(executor, lf::masked(gamma_nll{}), lf::with_grad(x, dx), y, keep);
  std::printf("masked loss %.4f, ", of_kept);
  print("gradient", dx);
}

template <class Array>
auto as_matrix(Array& items, int rows, int columns) {
#if defined(__CUDACC__)
  return lf::view(items.data().get(), {rows, columns});
#else
  return lf::view(items.data(), {rows, columns});
#endif
}

void shapes(const executor_type& executor) {
  const array<float> log_rate{0.0F, 0.5F, 1.0F};  // One for each column.
  const array<int> counts{1, 2, 4, 0, 3, 1};
  array<float> row_sums(2);
  lf::sum_into(executor, as_matrix(row_sums, 2, 1), lf::poisson_nll{}, log_rate, as_matrix(counts, 2, 3));
  print("row sums", row_sums);
}

struct distillation {
  float temperature;

  template <class Student, class Teacher>
  LOSSFOLD_HD auto operator()(Student s, Teacher t) const {
    const auto log_p = lf::log_softmax(s / temperature);
    const auto log_q = lf::log_softmax(t / temperature);
    return lf::sum(lf::exp(log_q) * (log_q - log_p));
  }
};

void row_losses(const executor_type& executor) {
  const array<float> student_logits{1.0F, 0.0F, -1.0F, 0.5F, 2.0F, 0.0F};
  const array<float> teacher_logits{2.0F, 0.0F, -2.0F, 0.0F, 1.0F, 1.0F};
  array<float> slopes(6);
  const auto x = as_matrix(student_logits, 2, 3);
  const auto teacher = as_matrix(teacher_logits, 2, 3);
  const auto dx = as_matrix(slopes, 2, 3);

  const float loss = lf::mean(executor, lf::rows(distillation{2}), lf::with_grad(x, dx), teacher);
  std::printf("distillation %.4f, ", loss);
  print("gradient", slopes);

  const array<int> labels{0, -100};
  const auto cross_entropy = lf::ignore_target(lf::rows(lf::cross_entropy{}), -100);
  const float nll = lf::mean(executor, cross_entropy, lf::with_grad(x, dx), lf::per_row(labels));
  std::printf("cross-entropy %.4f, ", nll);
  print("gradient", slopes);
}

#if defined(__CUDACC__)
void backends() {
  const array<float> log_rate(1 << 20, 0.5F);
  const array<int> counts(1 << 20, 2);
  const lf::device_executor<lf::backend::shared_memory> by_hand{};
  const lf::device_executor<lf::backend::cub> with_cub{};
  std::printf("shared memory %.4f\n", lf::mean(by_hand, lf::poisson_nll{}, log_rate, counts));
  std::printf("CUB %.4f\n", lf::mean(with_cub, lf::poisson_nll{}, log_rate, counts));
}
#endif

int main() {
#if defined(__CUDACC__)
  if (int gpus = 0; cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
    std::printf("Skipped: there is no GPU. For the CPU, build this file with a C++ compiler.\n");
    return 77;  // CTest reports the example as skipped.
  }
#endif
  const executor_type executor;
  poisson_loss(executor);
  own_loss(executor);
  gradient(executor);
  shapes(executor);
  row_losses(executor);
#if defined(__CUDACC__)
  backends();
#endif
}
