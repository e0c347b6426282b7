//! GPU memory for the tests that need more of it than a card may have.
#pragma once

#include <memory>

#include "support/executors.hpp"

namespace lossfold::test {

template <class T>
std::shared_ptr<T> device_zeros(index_t size) {
  T* memory = nullptr;
  if (cudaMalloc(&memory, size * sizeof(T)) != cudaSuccess) {
    cudaGetLastError();
    SKIP("the GPU has too little free memory");
  }
  cuda_ok(cudaMemset(memory, 0, size * sizeof(T)));
  return {memory, cudaFree};
}

}  // namespace lossfold::test
