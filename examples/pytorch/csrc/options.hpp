//! What Python says about a call, and the functor that applies its weight, mask and NaN test.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include <lossfold/interop/torch/kernels/instantiate.hpp>
#include <lossfold/lossfold.hpp>

#if defined(__CUDACC__)
#include <lossfold/interop/torch/kernels/device.cuh>
#endif

namespace lf = lossfold;

namespace package {

using lf::pytorch::kernel_table;

// Each file of kernels is compiled twice: by the C++ compiler for the CPU and by nvcc for GPUs.
#if defined(__CUDACC__)
using place = lf::pytorch::on_device;
#else
using place = lf::pytorch::on_host;
#endif

//! The state from which every kernel of the package makes its functor.
struct options {
  lf::link link;
  lf::constant constant;
  double eps;
  double total_weight;
  int axis;
  bool weighted;
  bool masked;
  bool ignore_nan;

  static const options& of(const void* state) { return *static_cast<const options*>(state); }
};

template <class F>
F make_default(const void* /*state*/) {
  return {};
}

//! `f` with two more operands, a weight and a mask. Switching them at run time spares seven instantiations.
template <class F>
class filtered : public lf::pytorch::variadic<filtered<F>> {
 public:
  filtered(const F& f, const options& chosen)
      : term_(lf::masked(lf::weighted(f))),
        weighted_(chosen.weighted),
        masked_(chosen.masked),
        ignore_nan_(chosen.ignore_nan) {}

  template <class T, int N>
  LOSSFOLD_HD T at(lf::values<T, N> operands) const {
    const T& target = operands[N - 3];
    T& weight = operands[N - 2];
    T& mask = operands[N - 1];
    weight = lf::select(weighted_, weight, 1);
    mask = (masked_ && mask == 0) || (ignore_nan_ && lf::isnan(target)) ? 0 : 1;
    return term_.at(operands);
  }

 private:
  lf::pytorch::summand<decltype(lf::masked(lf::weighted(std::declval<F>())))> term_;
  bool weighted_;
  bool masked_;
  bool ignore_nan_;
};

//! Whether a kernel holds a copy of its functor for each element of a tile, or only one.
enum class optimize : unsigned char { run_time, build_time };

//! The kernels of `filtered` around a loss of `Arity` operands, all of type `T`.
template <class Place, auto Make, optimize Goal, class T, std::size_t Arity, class... Elements>
struct filtered_kernels : filtered_kernels<Place, Make, Goal, T, Arity - 1, T, Elements...> {};

template <class Place, auto Make, optimize Goal, class T, class... Elements>
struct filtered_kernels<Place, Make, Goal, T, 0, Elements...> {
  using plain = filtered<decltype(Make(nullptr))>;
  using functor = std::conditional_t<Goal == optimize::run_time, plain, lf::pytorch::bulky<plain>>;

  static functor make(const void* state) { return functor(plain(Make(state), options::of(state))); }

  using type = lf::pytorch::kernels_of<Place, make, Elements..., T, std::uint8_t>;
};

template <auto Make, class T, std::size_t Arity, optimize Goal = optimize::run_time, class Place = place>
using filtered_kernels_of = typename filtered_kernels<Place, Make, Goal, T, Arity>::type;

//! In float: the value, and the gradients of the predictions.
template <auto Make, std::size_t Arity, optimize Goal = optimize::run_time, class Place = place>
kernel_table float_kernels() {
  using kernels = filtered_kernels_of<Make, float, Arity, Goal, Place>;
  constexpr auto predictions = lf::pytorch::first_operands(Arity > 1 ? Arity - 1 : 1);
  return {kernels::value(), kernels::template fused<predictions>(),
          kernels::template gradients<predictions>()};
}

//! In double: the value, and every derivative. `along` is always bulky.
template <auto Make, std::size_t Arity, class Place = place>
kernel_table double_kernels() {
  return {filtered_kernels_of<Make, double, Arity, optimize::build_time, Place>::value(),
          filtered_kernels_of<Make, double, Arity, optimize::run_time, Place>::along()};
}

}  // namespace package
