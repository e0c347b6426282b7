#include <thrust/device_vector.h>

#ifdef CUB_BACKEND_WITHOUT_CUB  // lossfold: for backend::cub, include <lossfold/cub_backend.cuh>
#include <lossfold/core.cuh>
float with_cub(lossfold::flat_view<float> x) {
  return lossfold::sum(lossfold::device_executor<lossfold::backend::cub>{}, lossfold::mse{}, x, x);
}
#endif

#include <lossfold/device_executor.hpp>
#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

void calls(const lf::host_executor& cpu, const std::vector<float>& x,
           [[maybe_unused]] thrust::device_vector<float>& on_gpu) {
  lf::sum(cpu, [] __host__ __device__(float v) { return v * v; }, x);

#ifdef DEVICE_VECTOR_ON_HOST  // lossfold: a host_executor cannot read a thrust::device_vector
  lf::sum(cpu, lf::poisson_nll{}, on_gpu, x);
#endif
#ifdef DEVICE_LAMBDA_ON_HOST  // lossfold: a host_executor cannot call a __device__ lambda
  lf::sum(cpu, [] __device__(float v) { return v * v; }, x);
#endif
#ifdef FLOAT_LAMBDA_WITH_GRAD  // lossfold: this __device__ lambda cannot be differentiated
  lf::sum(lf::device_executor{}, [] __device__(float v) { return v * v; }, lf::with_grad(on_gpu, on_gpu));
#endif
#ifdef FUNCTION_ON_GPU  // lossfold: a GPU cannot call a function by the host's pointer
  lf::sum(lf::device_executor{}, +[](float v) { return v; }, on_gpu);
#endif
#ifdef NO_KERNELS  // lossfold: for a device_executor, include <lossfold/lossfold.cuh>
  lf::sum(lf::device_executor{}, lf::mse{}, on_gpu, on_gpu);
#endif
}
