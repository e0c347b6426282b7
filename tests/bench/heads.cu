//! A language model's head on cuBLAS, with its gradients.
#include <cstdint>
#include <map>

#include <lossfold/interop/cublas.hpp>

#include "bridge.cuh"

//! The tensors are the hidden state, the weight and the labels, and then the loss and the two gradients. Each
//! number of classes has an executor of its own, so that the workspace which this returns is that shape's.
extern "C" lf::index_t head(const bench::tensor* t, cudaStream_t stream) {
  using bf16 = __nv_bfloat16;
  static std::map<lf::index_t, lf::device_executor<>> executors;
  lf::index_t workspace = -1;
  bench::run<lf::default_backend>(stream, [&](const auto& /*shared executor*/) {
    const auto& gpu = executors.try_emplace(t[1].shape[0], stream).first->second;
    static const lf::cublas products(gpu);
    const auto logits = lf::linear(products, t[0].shaped<bf16>(), t[1].shaped<bf16>());
    lf::mean_into(gpu, t[3].flat(), lf::ignore_target(lf::rows(lf::cross_entropy{}), -100),
                  lf::with_grad(logits, t[4].shaped<bf16>(), t[5].shaped<bf16>()),
                  lf::per_row(t[2].flat<std::int64_t>()));
    workspace = gpu.workspace_bytes();
  });
  return workspace;
}
