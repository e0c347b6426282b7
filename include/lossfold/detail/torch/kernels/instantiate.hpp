//! Makes type-erased kernels of a functor. Only the jobs that are named get compiled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <lossfold/detail/torch/kernels/functors.hpp>
#include <lossfold/detail/torch/kernels/kernel.hpp>
#include <lossfold/host_executor.hpp>
#include <lossfold/reduce.hpp>

namespace lossfold::pytorch {

//! Where kernels run. `device.cuh` has `on_device`.
struct on_host {
  static constexpr bool is_device = false;

  static host_executor executor(const request& call) { return host_executor{call.threads}; }
};

template <class T>
constexpr element element_of() {
  using std::is_same_v;
  if constexpr (is_same_v<T, std::uint8_t>) return element::boolean;
  if constexpr (is_same_v<T, std::int64_t>) return element::int64;
  if constexpr (is_same_v<detail::portable_t<T>, float16>) return element::float16;
  if constexpr (is_same_v<detail::portable_t<T>, bfloat16>) return element::bfloat16;
  return is_same_v<T, float> ? element::float32 : element::float64;
}

//! The kernels of the functor `Make(request.state)` on operands of the types `Elements`, which are float,
//! double, `__half`, `__nv_bfloat16`, `std::int64_t`, or `std::uint8_t` for a boolean tensor.
template <class Place, auto Make, class... Elements>
class LOSSFOLD_LOCAL kernels_of {
 public:
  static kernel value() { return describe(job::value, 0, run<job::value, 0>); }

  template <operand_set Variables>
  static kernel fused() {
    kernel made = describe(job::fused, Variables, run<job::fused, Variables>);
    if constexpr (Place::is_device) {
      made.rescale = [](const request& call) { rescale<Variables>(call, positions{}); };
    }
    return made;
  }

  template <operand_set Variables>
  static kernel gradients() {
    return describe(job::gradients, Variables, run<job::gradients, Variables>);
  }

  //! Serves every derivative that no other kernel does.
  static kernel along() {
    static_assert(std::is_same_v<compute, double>, "lossfold: along() needs operands of double");
    return describe(job::along, first_operands(sizeof...(Elements)), run<job::along, 0>);
  }

 private:
  using compute = std::conditional_t<(std::is_same_v<Elements, double> || ...), double, float>;
  using positions = std::index_sequence_for<Elements...>;

  static kernel describe(job kind, operand_set variables, void (*function)(const request&)) {
    return {kind,     Place::is_device, element_of<compute>(), {element_of<Elements>()...}, variables,
            function, nullptr};
  }

  template <class T, bool IsVariable>
  static auto operand(const request& call, std::size_t position) {
    const auto input = call.operands[position].as<const T>();
    if constexpr (IsVariable) {
      return with_grad(input, call.derivatives[position].as<T>());
    } else {
      return input;
    }
  }

  template <class Output, class F, class... Operands>
  static void fold(const request& call, const Output& output, const F& f, const Operands&... operands) {
    if (call.mean) return detail::submit(Place::executor(call), output, detail::as_mean{}, f, operands...);
    detail::submit(Place::executor(call), output, detail::scaled_sum{}, f, operands...);
  }

  template <job Job, operand_set Variables, std::size_t... Is>
  static void run_at(const request& call, std::index_sequence<Is...> /*positions*/) {
    auto f = Make(call.state);
    [[maybe_unused]] const detail::no_output<compute> no_value{call.output.shape};
    if constexpr (Job == job::along) {
      const operand_set across = call.across != 0 ? call.across : call.direction;
      fold(call, no_value, bulky<detail::differentiated_twice<decltype(f)>>({f, call.direction, across}),
           with_hessian(0.0, call.derivatives[0].as<compute>(), call.derivatives[1].as<compute>()),
           operand<Elements, false>(call, Is)..., grad_scale(call.upstream.as<const compute>()));
    } else if constexpr (Job == job::gradients) {
      fold(call, no_value, f, operand<Elements, contains(Variables, Is)>(call, Is)...,
           grad_scale(call.upstream.as<const compute>()));
    } else {
      fold(call, call.output.as<compute>(), f, operand<Elements, contains(Variables, Is)>(call, Is)...);
    }
  }

  template <job Job, operand_set Variables>
  static void run(const request& call) {
    run_at<Job, Variables>(call, positions{});
  }

  template <class T, bool IsVariable>
  static void rescale_one([[maybe_unused]] const request& call, [[maybe_unused]] std::size_t position) {
    if constexpr (IsVariable) Place::template rescale<T, compute>(call, call.derivatives[position]);
  }

  template <operand_set Variables, std::size_t... Is>
  static void rescale(const request& call, std::index_sequence<Is...> /*positions*/) {
    (rescale_one<Elements, contains(Variables, Is)>(call, Is), ...);
  }
};

}  // namespace lossfold::pytorch
