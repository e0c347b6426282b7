//! Compiles a functor's jobs into the type-erased functions of a `compiled_call`.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <lossfold/detail/torch/kernels/functors.cuh>
#include <lossfold/detail/torch/kernels/rescale_kernel.cuh>
#include <lossfold/device_executor.cuh>
#include <lossfold/host_executor.hpp>
#include <lossfold/reduce.hpp>

namespace lossfold::detail::pytorch {

template <class T>
constexpr element element_of() {
  using std::is_same_v;
  if constexpr (is_same_v<T, std::uint8_t>) return element::boolean;
  if constexpr (is_same_v<T, std::int64_t>) return element::int64;
  if constexpr (is_same_v<portable_t<T>, float16>) return element::float16;
  if constexpr (is_same_v<portable_t<T>, bfloat16>) return element::bfloat16;
  return is_same_v<T, float> ? element::float32 : element::float64;
}

//! `Job` of the functor `Make(request.state)`, with gradients by the `Variables`.
template <job Job, operand_set Variables, bool OnDevice, auto Make, class... Elements>
class LOSSFOLD_LOCAL instantiation {
 public:
  static compiled_call erased() {
    constexpr auto positions = std::index_sequence_for<Elements...>{};
    compiled_call made{Job, OnDevice, element_of<number>(), {element_of<Elements>()...}, Variables, {}, {}};
    made.run = [](const request& call) { run(call, decltype(positions){}); };
    if constexpr (OnDevice && Job == job::fused) {
      made.rescale = [](const request& call) { rescale(call, decltype(positions){}); };
    }
    return made;
  }

 private:
  using number = std::conditional_t<(std::is_same_v<Elements, double> || ...), double, float>;
  static_assert(Job != job::along || std::is_same_v<number, double>,
                "lossfold: along() needs operands of double");

  static auto executor(const request& call) {
    if constexpr (OnDevice) {
      return device_executor<>{static_cast<cudaStream_t>(call.stream), call.allocate};
    } else {
      return host_executor{call.threads};
    }
  }

  template <class T, std::size_t I>
  static auto operand(const request& call) {
    const auto input = call.operands[I].as<const T>();
    if constexpr (contains(Variables, I)) {
      return lossfold::with_grad(input, call.derivatives[I].as<T>());
    } else {
      return input;
    }
  }

  template <class... Arguments, class Output>
  static void sum_or_mean(const request& call, const Output& output, const Arguments&... arguments) {
    if (call.mean) return detail::submit(executor(call), output, as_mean{}, arguments...);
    detail::submit(executor(call), output, scaled_sum{}, arguments...);
  }

  template <std::size_t... Is>
  static void run(const request& call, std::index_sequence<Is...> /*positions*/) {
    auto f = Make(call.state);
    using types = signature<operand_of<Elements>...>;
    if constexpr (check_functor<decltype(f), types>()) {
      using results = unweighted_t<typename call_types<decltype(f), scaled_sum, types>::value>;
      static_assert(!std::is_void_v<decltype(only_result(results{}))>);  // It refuses several results.
    }
    [[maybe_unused]] const no_output<number> no_value{call.output.shape};
    if constexpr (Job == job::along) {
      sum_or_mean(
          call, no_value, differentiated_twice<decltype(f)>{{}, f, call.order},
          lossfold::with_hessian(0.0, call.derivatives[0].as<number>(), call.derivatives[1].as<number>()),
          operand<Elements, Is>(call)..., grad_scale(call.upstream.as<const number>()));
    } else if constexpr (Job == job::gradients) {
      sum_or_mean(call, no_value, f, operand<Elements, Is>(call)...,
                  grad_scale(call.upstream.as<const number>()));
    } else {
      sum_or_mean(call, call.output.as<number>(), f, operand<Elements, Is>(call)...);
    }
  }

  //! Gradient `I` is dense and starts an allocation, or is null if the caller does not want it.
  template <class T, std::size_t I>
  static void rescale_gradient([[maybe_unused]] const request& call) {
    if constexpr (contains(Variables, I)) {
      const erased_view& gradient = call.derivatives[I];
      const index_t size = element_count(gradient.shape);
      if (gradient.data == nullptr || size == 0) return;
      rescale_kernel<<<rescale_blocks(size, packet_slots<T>), rescale_threads, 0,
                       static_cast<cudaStream_t>(call.stream)>>>(
          static_cast<T*>(gradient.data), size, static_cast<const number*>(call.upstream.data));
      check(cudaGetLastError(), "rescaling a gradient");
    }
  }

  template <std::size_t... Is>
  static void rescale(const request& call, std::index_sequence<Is...> /*positions*/) {
    (rescale_gradient<Elements, Is>(call), ...);
  }
};

}  // namespace lossfold::detail::pytorch
