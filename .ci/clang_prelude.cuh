// What clang-tidy reads before each file. It is precompiled, because these headers are half of a file's time.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cmath>
#include <cuda/std/limits>
#include <cuda/std/mdspan>
#include <functional>
#include <memory>
#include <mutex>
#include <random>
#include <sstream>
#include <vector>

#if defined(__CUDACC__)
#include <cub/block/block_reduce.cuh>

// nvcc declares these and clang does not.
template <class T>
__device__ void __stwb(T* address, T value);
template <class T>
__device__ void __stcs(T* address, T value);
template <class T>
__device__ T __ldcs(const T* address);
#endif
