//! A language model's head on cuBLAS, with its gradients.
#include <cstdint>

#include <lossfold/interop/cublas.hpp>

#include "bridge.cuh"

namespace {

//! The tensors are the hidden state, the weight and the labels, and then the loss and the two gradients.
void cross_entropy_of_head(const lf::device_executor<>& gpu, const bench::tensor* t) {
  using bf16 = __nv_bfloat16;
  static const lf::cublas products(gpu);
  const auto logits = lf::linear(products, t[0].shaped<bf16>(), t[1].shaped<bf16>());
  lf::mean_into(gpu, t[3].flat(), lf::ignore_target(lf::rows(lf::cross_entropy{}), -100),
                lf::with_grad(logits, t[4].shaped<bf16>(), t[5].shaped<bf16>()),
                lf::per_row(t[2].flat<std::int64_t>()));
}

}  // namespace

BENCH_WORKLOAD(head, cross_entropy_of_head(gpu, t))
