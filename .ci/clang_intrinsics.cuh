// What nvcc declares and clang does not, so that clang-tidy can parse the kernels.
#pragma once

template <class T>
__device__ void __stwb(T* address, T value);
template <class T>
__device__ void __stcs(T* address, T value);
template <class T>
__device__ T __ldcs(const T* address);
