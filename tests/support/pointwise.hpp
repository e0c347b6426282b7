//! Evaluates a functor point by point, without the pipeline: on the GPU under nvcc, else on the host.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include <lossfold/config.hpp>
#include <lossfold/detail/core/element.hpp>
#include <lossfold/detail/host/simd.hpp>
#include <lossfold/dual.hpp>
#include <lossfold/values.hpp>

#include "support/processor.hpp"

namespace lossfold::test {

#if defined(__CUDACC__)

template <class Op, class In, class Out>
__global__ void map_kernel(Op op, const In* in, Out* out, std::size_t size) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < size) out[i] = op(in[i]);
}

template <class T>
std::unique_ptr<T, cudaError_t (*)(void*)> device_array(std::size_t size) {
  void* memory = nullptr;
  cuda_ok(cudaMalloc(&memory, size * sizeof(T)));
  return {static_cast<T*>(memory), cudaFree};
}

//! `op` of each input.
template <class Out, class Op, class In>
std::vector<Out> map(Op op, const std::vector<In>& inputs) {
  constexpr unsigned threads = 128;
  const std::size_t size = inputs.size();
  const auto in = device_array<In>(size);
  const auto out = device_array<Out>(size);
  cuda_ok(cudaMemcpy(in.get(), inputs.data(), size * sizeof(In), cudaMemcpyHostToDevice));
  map_kernel<<<static_cast<unsigned>(size / threads + 1), threads>>>(op, in.get(), out.get(), size);
  cuda_ok(cudaGetLastError());
  std::vector<Out> outputs(size);
  cuda_ok(cudaMemcpy(outputs.data(), out.get(), size * sizeof(Out), cudaMemcpyDeviceToHost));
  return outputs;
}

// Keeps nvcc from also compiling every functor for the host, which the other build of the test covers.
#define LOSSFOLD_TEST_SIDE __device__

#else

//! `op` of each input, in a loop like the host executor's: whole blocks, and one array for each number, so
//! that the vector library is what gets tested.
template <class Out, class Op, class V, int K>
std::vector<Out> map(Op op, const std::vector<values<V, K>>& inputs) {
  constexpr int block = 64;
  constexpr int numbers_out = sizeof(Out) / sizeof(V);  // NOLINT(bugprone-sizeof-expression)
  using flat_out = values<V, numbers_out>;
  std::vector<Out> outputs;
  for (std::size_t first = 0; first < inputs.size(); first += block) {
    V in[K][block];
    V out[numbers_out][block];
    for (int i = 0; i < block; ++i) {
      for (int k = 0; k < K; ++k) in[k][i] = inputs[std::min(first + i, inputs.size() - 1)][k];
    }
    detail::run_vectorized([&] {
      LOSSFOLD_INDEPENDENT_ITERATIONS
      for (int i = 0; i < block; ++i) {
        values<V, K> point{};
        for (int k = 0; k < K; ++k) point[k] = in[k][i];
        const auto result = detail::same_bits<flat_out>(op(point));
#pragma GCC unroll 32
        for (int k = 0; k < numbers_out; ++k) out[k][i] = result[k];
      }
    });
    for (int i = 0; i < block && outputs.size() < inputs.size(); ++i) {
      flat_out result{};
      for (int k = 0; k < numbers_out; ++k) result[k] = out[k][i];
      outputs.push_back(detail::same_bits<Out>(result));
    }
  }
  return outputs;
}

#define LOSSFOLD_TEST_SIDE

#endif

//! What a functor of `K` arguments gives at one point.
template <class V, int K>
struct derivatives {
  V value;           //!< From plain numbers.
  V first[K];        //!< From first-order duals.
  V second[K];       //!< From second-order duals, as are the members below.
  V along_diagonal;  //!< The second derivative along (1, ..., 1), which includes the mixed ones.
  V dual_value;
  V dual_first[K];
};

template <class F, class T, int K, int... I>
LOSSFOLD_TEST_SIDE T call(const F& f, const values<T, K>& x, std::integer_sequence<int, I...> /*unused*/) {
  return f(x[I]...);
}

template <class F>
struct value_op {
  F f;

  template <class T, int K>
  LOSSFOLD_TEST_SIDE T operator()(const values<T, K>& x) const {
    return call(f, x, std::make_integer_sequence<int, K>{});
  }
};

template <class F>
struct derivatives_op {
  value_op<F> f;

  template <class V, int K>
  LOSSFOLD_TEST_SIDE derivatives<V, K> operator()(const values<V, K>& x) const {
    using first_order = detail::dual<V, K, 1>;
    using second_order = detail::dual<V, K + 1, 2>;
    values<first_order, K> x1;
    values<second_order, K> x2;
    LOSSFOLD_UNROLL
    for (int i = 0; i < K; ++i) {
      x1[i] = detail::variable<first_order>(x[i], i);
      x2[i] = detail::variable<second_order>(x[i], i) + detail::variable<second_order>(0, K);
    }
    const first_order y1 = f(x1);
    const second_order y2 = f(x2);
    derivatives<V, K> result{f(x), {}, {}, y2.tangents[K].second, y2.value, {}};
    LOSSFOLD_UNROLL
    for (int i = 0; i < K; ++i) {
      result.first[i] = y1.tangents[i].first;
      result.second[i] = y2.tangents[i].second;
      result.dual_first[i] = y2.tangents[i].first;
    }
    return result;
  }
};

template <class F, class V, int K>
std::vector<V> values_at(const F& f, const std::vector<values<V, K>>& points) {
  return map<V>(value_op<F>{f}, points);
}

template <class F, class V, int K>
std::vector<derivatives<V, K>> derivatives_at(const F& f, const std::vector<values<V, K>>& points) {
  return map<derivatives<V, K>>(derivatives_op<F>{{f}}, points);
}

//! `f` and its derivatives at one point, computed in `V`.
template <class V, class F, class... Arguments>
auto at(const F& f, Arguments... arguments) {
  using point = values<V, sizeof...(Arguments)>;
  return derivatives_at(f, std::vector<point>{point{static_cast<V>(arguments)...}}).front();
}

}  // namespace lossfold::test
