//! The C interface through which bench.py runs a workload on PyTorch's tensors.
#pragma once

#include <cstdio>
#include <exception>
#include <vector>

#include <lossfold/core.cuh>

namespace lf = lossfold;

namespace bench {

//! A contiguous tensor.
struct tensor {
  void* data;
  lf::index_t rank;
  lf::index_t shape[lf::max_rank];

  [[nodiscard]] lf::dims dims() const { return std::vector<lf::index_t>(shape, shape + rank); }

  template <class T = float>
  [[nodiscard]] lf::strided_view<T> shaped() const {
    return lf::view(static_cast<T*>(data), dims());
  }

  template <class T = float>
  [[nodiscard]] lf::flat_view<T> flat() const {
    lf::index_t size = 1;
    for (const lf::index_t extent : dims()) size *= extent;
    return lf::view(static_cast<T*>(data), size);
  }
};

//! Runs `work(executor)`. Returns the bytes of workspace that the workload holds, or -1 after an error.
template <class Backend, class Work>
lf::index_t run(cudaStream_t stream, const Work& work) {
  try {
    static const lf::device_executor<Backend> gpu{stream};  // bench.py uses one stream.
    work(gpu);
    return gpu.workspace_bytes();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return -1;
  }
}

}  // namespace bench

//! Exports a workload. Its body sees the executor `gpu` and the tensors `t`: inputs, value, then gradients.
#define BENCH_WORKLOAD_ON(Backend, name, ...)                                  \
  extern "C" lf::index_t name(const bench::tensor* t, cudaStream_t stream) {   \
    return bench::run<Backend>(stream, [&](const auto& gpu) { __VA_ARGS__; }); \
  }

#define BENCH_WORKLOAD(name, ...) BENCH_WORKLOAD_ON(lf::default_backend, name, __VA_ARGS__)
