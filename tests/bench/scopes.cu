//! Calls inside a user's kernel and on iterators, each beside a hand-written kernel or CUB.
//!
//! A pair of kernels shares its loads, its stores and its launch. Only the loss between them differs.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/permutation_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_reduce.cuh>

#include "bridge.cuh"

namespace {

//! Thread `t` holds `Items / Width` packets of `Width` neighbours. `Width` divides the number of classes.
template <int Threads, int Items, int Width>
struct shape {
  static constexpr int threads = Threads;
  static constexpr int items = Items;
  static constexpr int width = Width;

  struct alignas(Width * sizeof(float)) packet {
    float items[Width];
  };

  static __device__ int index(int item) {
    return (item / Width * Threads + static_cast<int>(threadIdx.x)) * Width + item % Width;
  }
};

struct by_scope {
  template <class Shape>
  static __device__ float loss(float (&x)[Shape::items], int classes, int label, float scale) {
    using block = lf::block_scope<Shape::threads>;
    __shared__ typename block::storage storage;
    return lf::sum(lf::striped<Shape::width>(block{storage}, classes), lf::rows(lf::cross_entropy{}),
                   lf::with_grad(x, x), label, lf::grad_scale(scale));
  }
};

//! Two barriers, and one fast exponential for each logit. It assumes finite logits and a valid label.
struct by_hand {
  template <int Warps, class Combine>
  static __device__ float all_reduce(float value, float* of_warps, Combine combine) {
    for (int offset = 16; offset > 0; offset /= 2)
      value = combine(value, __shfl_xor_sync(~0U, value, offset));
    if constexpr (Warps > 1) {
      if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
      __syncthreads();
      value = of_warps[threadIdx.x % Warps];
      for (int offset = Warps / 2; offset > 0; offset /= 2)
        value = combine(value, __shfl_xor_sync(~0U, value, offset));
    }
    return value;
  }

  template <class Shape>
  static __device__ float loss(float (&x)[Shape::items], int classes, int label, float scale) {
    constexpr int warps = Shape::threads / 32;
    __shared__ float maxima[warps];
    __shared__ float sums[warps];
    __shared__ float picked;
    float largest = -INFINITY;
#pragma unroll
    for (int i = 0; i < Shape::items; ++i) {
      if (Shape::index(i) >= classes) x[i] = -INFINITY;
      if (Shape::index(i) == label) picked = x[i];
      largest = fmaxf(largest, x[i]);
    }
    if constexpr (warps == 1) __syncwarp();
    largest = all_reduce<warps>(largest, maxima, [](float a, float b) { return fmaxf(a, b); });
    float total = 0;
#pragma unroll
    for (float& item : x) total += item = __expf(item - largest);
    total = all_reduce<warps>(total, sums, [](float a, float b) { return a + b; });
    const float factor = scale / total;
#pragma unroll
    for (int i = 0; i < Shape::items; ++i) x[i] = fmaf(x[i], factor, Shape::index(i) == label ? -scale : 0);
    return logf(total) - (picked - largest);
  }
};

//! A block for each row.
template <class Method, class Shape>
__global__ void __launch_bounds__(Shape::threads)
    cross_entropy(const float* logits, const int* labels, int classes, float scale, float* losses,
                  float* slopes) {
  using packet = typename Shape::packet;
  const std::size_t row = std::size_t{blockIdx.x} * classes;
  const int label = labels[blockIdx.x];
  float x[Shape::items];
#pragma unroll
  for (int i = 0; i < Shape::items; i += Shape::width) {
    packet loaded{};
    if (Shape::index(i) < classes) loaded = *reinterpret_cast<const packet*>(logits + row + Shape::index(i));
    for (int k = 0; k < Shape::width; ++k) x[i + k] = loaded.items[k];
  }
  const float loss = Method::template loss<Shape>(x, classes, label, scale);
#pragma unroll
  for (int i = 0; i < Shape::items; i += Shape::width) {
    packet stored;
    for (int k = 0; k < Shape::width; ++k) stored.items[k] = x[i + k];
    if (Shape::index(i) < classes) *reinterpret_cast<packet*>(slopes + row + Shape::index(i)) = stored;
  }
  if (threadIdx.x == 0) losses[blockIdx.x] = loss;
}

template <class Method, class Shape>
void launch_cross_entropy(const bench::tensor* t, cudaStream_t stream) {
  const auto rows = static_cast<unsigned>(t[0].shape[0]);
  cross_entropy<Method, Shape><<<rows, Shape::threads, 0, stream>>>(
      t[0].flat().data, t[1].flat<int>().data, static_cast<int>(t[0].shape[1]),
      1.0F / static_cast<float>(rows), t[2].flat().data, t[3].flat().data);
}

template <class Method>
void run_cross_entropy(const bench::tensor* t, cudaStream_t stream) {
  const lf::index_t classes = t[0].shape[1];
  if (classes <= 32) return launch_cross_entropy<Method, shape<32, 1, 1>>(t, stream);
  if (classes % 4 != 0 || classes > 8192) throw std::invalid_argument("no kernel holds such a row");
  if (classes <= 1024) return launch_cross_entropy<Method, shape<64, 16, 4>>(t, stream);
  launch_cross_entropy<Method, shape<512, 16, 4>>(t, stream);
}

struct poisson_by_thread_scope {
  __device__ lf::values<float, 2> operator()(float x, float y) const {
    return lf::value_and_grad<0>(lf::poisson_nll{}, x, y);
  }
};

struct poisson_by_hand {
  __device__ lf::values<float, 2> operator()(float x, float y) const {
    const float rate = expf(x);
    return {{rate - y * x, rate - y}};
  }
};

//! Writes each element's loss and slope. The grid covers the packets exactly.
template <class Method>
__global__ void each_element(const float4* x, const float4* y, float4* losses, float4* slopes) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  const float4 xs = x[i];
  const float4 ys = y[i];
  const lf::values<float, 2> found[] = {Method{}(xs.x, ys.x), Method{}(xs.y, ys.y), Method{}(xs.z, ys.z),
                                        Method{}(xs.w, ys.w)};
  losses[i] = {found[0][0], found[1][0], found[2][0], found[3][0]};
  slopes[i] = {found[0][1], found[1][1], found[2][1], found[3][1]};
}

template <class Method>
void run_each_element(const bench::tensor* t, cudaStream_t stream) {
  constexpr int threads = 256;
  const auto packets = [&](int i) { return static_cast<float4*>(t[i].data); };
  each_element<Method><<<static_cast<unsigned>(t[0].flat().size / (4 * threads)), threads, 0, stream>>>(
      packets(0), packets(1), packets(2), packets(3));
}

struct square {
  template <class T>
  LOSSFOLD_HD T operator()(T x) const {
    return x * x;
  }
};

struct halve {
  template <class T>
  LOSSFOLD_HD float operator()(T x) const {
    return 0.5F * static_cast<float>(x);
  }
};

// The tensors are values, indices, the total, and CUB's scratch.
auto counted(const bench::tensor* /*t*/) {
  return thrust::make_transform_iterator(thrust::counting_iterator<int>(0), halve{});
}
auto transformed(const bench::tensor* t) {
  return thrust::make_transform_iterator(t[0].flat<const float>().data, halve{});
}
auto permuted(const bench::tensor* t) {
  return thrust::make_permutation_iterator(t[0].flat<const float>().data, t[1].flat<const int>().data);
}

template <class Iterator>
void sum_by_cub(Iterator first, const bench::tensor* t, cudaStream_t stream) {
  auto bytes = static_cast<std::size_t>(t[3].flat<char>().size);
  const cudaError_t status = cub::DeviceReduce::TransformReduce(t[3].data, bytes, first, t[2].flat().data,
                                                                static_cast<int>(t[0].flat().size),
                                                                cuda::std::plus<>{}, square{}, 0.0F, stream);
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace

BENCH_WORKLOAD(block_cross_entropy, run_cross_entropy<by_scope>(t, gpu.stream()))
BENCH_WORKLOAD(block_cross_entropy_peer, run_cross_entropy<by_hand>(t, gpu.stream()))
BENCH_WORKLOAD(thread_poisson, run_each_element<poisson_by_thread_scope>(t, gpu.stream()))
BENCH_WORKLOAD(thread_poisson_peer, run_each_element<poisson_by_hand>(t, gpu.stream()))

#define BENCH_ITERATOR(name)                                                                                \
  BENCH_WORKLOAD(name##_sum, lf::sum_into(gpu, t[2].flat(), square{}, lf::view(name(t), t[0].flat().size))) \
  BENCH_WORKLOAD(name##_sum_peer, sum_by_cub(name(t), t, gpu.stream()))

BENCH_ITERATOR(counted)
BENCH_ITERATOR(transformed)
BENCH_ITERATOR(permuted)
