//! A test runs on the GPU under nvcc, and on the host under a C++ compiler.
#pragma once

#if defined(__CUDACC__)
#include "support/gpu.cuh"
#endif

namespace lossfold::test {

//! Skips the test if it needs a GPU and there is none. A skip from inside an assertion would fail it.
inline void require_processor() {
#if defined(__CUDACC__)
  require_gpu();
#endif
}

}  // namespace lossfold::test
