#include <thrust/device_vector.h>

#include <lossfold/device/executor.hpp>
#include <lossfold/lossfold.hpp>
#include <vector>

namespace lf = lossfold;

void calls(const lf::host_executor& cpu, const std::vector<float>& x,
           [[maybe_unused]] const thrust::device_vector<float>& on_gpu) {
  lf::sum(cpu, [] __host__ __device__(float v) { return v * v; }, x);

#ifdef DEVICE_VECTOR_ON_HOST  // lossfold: a host_executor cannot read a thrust::device_vector
  lf::sum(cpu, lf::poisson_nll{}, on_gpu, x);
#endif
#ifdef NO_SORT  // lossfold: for a hierarchical matrix on a GPU, include <lossfold/hierarchical.cuh>
  lf::hierarchical(lf::device_executor{}, lf::kernel_matrix(lf::gaussian_kernel{}, on_gpu, on_gpu), 1e-3);
#endif
#ifdef DEVICE_LAMBDA_ON_HOST  // lossfold: a host_executor cannot call a __device__ lambda
  lf::sum(cpu, [] __device__(float v) { return v * v; }, x);
#endif
}
