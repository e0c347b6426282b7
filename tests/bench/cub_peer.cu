//! The Poisson sum by `cub::DeviceReduce::TransformReduce`.
#include <cuda_bf16.h>
#include <thrust/iterator/zip_iterator.h>

#include <cub/device/device_reduce.cuh>

namespace {

template <class T>
struct poisson_of_pair {
  __device__ float operator()(const thrust::tuple<T, T>& pair) const {
    const float x = thrust::get<0>(pair);
    const float y = thrust::get<1>(pair);
    return expf(x) - y * x;
  }
};

template <class T>
int poisson_sum(const T* x, const T* y, int size, float* sum, void* scratch, std::size_t bytes,
                cudaStream_t stream) {
  return cub::DeviceReduce::TransformReduce(scratch, bytes, thrust::make_zip_iterator(x, y), sum, size,
                                            cuda::std::plus<>{}, poisson_of_pair<T>{}, 0.0F, stream);
}

}  // namespace

extern "C" int cub_f32(const float* x, const float* y, int size, float* sum, void* scratch, std::size_t bytes,
                       cudaStream_t stream) {
  return poisson_sum(x, y, size, sum, scratch, bytes, stream);
}

extern "C" int cub_bf16(const __nv_bfloat16* x, const __nv_bfloat16* y, int size, float* sum, void* scratch,
                        std::size_t bytes, cudaStream_t stream) {
  return poisson_sum(x, y, size, sum, scratch, bytes, stream);
}
