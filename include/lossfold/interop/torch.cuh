//! Makes any functor a differentiable PyTorch operation. Needs PyTorch 2.11 or later.
//!
//! A call runs on its tensors' device and current stream, and takes all memory from PyTorch's allocator.
//! Tensors broadcast, may have any strides, and can be differentiated twice. Tensors that are not float or
//! double are converted first; to read them in place, use `apply`.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <type_traits>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/torch/autograd.hpp>
#include <lossfold/interop/torch_kernels.cuh>
#include <lossfold/lossfold.cuh>

namespace lossfold::detail::pytorch {

template <class F>
F copy_of_state(const void* state) {
  return *static_cast<const F*>(state);
}

template <class Place, class F, operand_set Predictions, int... Is>
LOSSFOLD_LOCAL void add_default_kernels(std::vector<compiled_call>& table, indices<Is...> /*operands*/) {
  using lossfold::pytorch::kernels_of;
  // One float, or double, for each index. nvcc would expand a plain alias too early.
  using narrow = kernels_of<Place, copy_of_state<F>, std::enable_if_t<(Is >= 0), float>...>;
  using wide = kernels_of<Place, copy_of_state<F>, std::enable_if_t<(Is >= 0), double>...>;
  table.insert(table.end(), {narrow::value(), wide::value(), wide::along()});
  if constexpr (Predictions != 0) {
    table.insert(table.end(),
                 {narrow::template fused<Predictions>(), narrow::template gradients<Predictions>()});
  }
}

//! Runs `f` in float or double. Only the float gradients by the `Predictions` get fast kernels.
template <operand_set Predictions, class F, int Arity>
LOSSFOLD_LOCAL at::Tensor apply_functor(at::Reduction::Reduction reduction, at::IntArrayRef dims,
                                        at::ScalarType type, const F& f,
                                        const at::Tensor (&operands)[Arity]) {
  static const std::vector<compiled_call> table = [] {
    std::vector<compiled_call> kernels;
    add_default_kernels<lossfold::pytorch::on_host, F, Predictions>(kernels, make_indices<Arity>{});
    add_default_kernels<lossfold::pytorch::on_device, F, Predictions>(kernels, make_indices<Arity>{});
    return kernels;
  }();
  return run_with_autograd({&table, std::make_shared<F>(f), reduction, at::DimVector(dims), type}, operands);
}

}  // namespace lossfold::detail::pytorch

namespace lossfold::pytorch {

//! The aggregate `{&kernel_table, state, reduction, dims, result_type}`: a call without its tensors.
using operation = detail::pytorch::operation;

//! Runs your own table of `kernels_of`, and records the call for autograd if an operand requires a gradient.
inline at::Tensor apply(const operation& op, at::TensorList operands) {
  return detail::pytorch::run_with_autograd(op, operands);
}

//! `f` of `tensors`, reduced over `dims`, or over all axes if `dims` is empty. `f` may be an adaptor.
template <class F, class... Tensors>
LOSSFOLD_LOCAL at::Tensor reduce(at::Reduction::Reduction reduction, at::IntArrayRef dims, const F& f,
                                 const Tensors&... tensors) {
  namespace impl = detail::pytorch;
  static_assert((std::is_same_v<Tensors, at::Tensor> && ...),
                "lossfold: every operand must be an at::Tensor");
  constexpr std::size_t arity = sizeof...(Tensors) - detail::adaptor_operands<F>;
  constexpr impl::operand_set predictions = impl::first_operands(arity > 1 ? arity - 1 : 1);
  at::Tensor operands[sizeof...(Tensors)] = {tensors...};
  const at::ScalarType type = impl::result_type({operands, arity});
  if constexpr (!detail::is_adaptor<F>) {
    return impl::apply_functor<predictions>(reduction, dims, type, f, operands);
  } else {
    const impl::summand<F> term{f};
    if (reduction != at::Reduction::Mean) {
      return impl::apply_functor<predictions>(reduction, dims, type, term, operands);
    }
    // A quotient of two sums has second derivatives by the weights, which the core's weighted mean lacks.
    const at::ScalarType wide = at::promoteTypes(type, at::kFloat);
    const at::Tensor total = impl::apply_functor<predictions>(at::Reduction::Sum, dims, wide, term, operands);
    for (std::size_t i = 0; i < arity; ++i) operands[i] = operands[i].detach();
    const at::Tensor kept =
        impl::apply_functor<0>(at::Reduction::Sum, dims, wide, impl::kept_weight<F>{f}, operands);
    // Where nothing is kept, the mean is NaN and its gradient is zero.
    const at::Tensor nothing = kept.eq(0);
    return total.div(kept.masked_fill(nothing, 1))
        .masked_fill(nothing, std::numeric_limits<double>::quiet_NaN())
        .to(type);
  }
}

//! The mean of `f` over all elements. With an adaptor, it divides by the weight that was kept.
template <class F, class... Tensors>
LOSSFOLD_LOCAL at::Tensor mean(const F& f, const Tensors&... tensors) {
  return pytorch::reduce(at::Reduction::Mean, {}, f, tensors...);
}

//! The sum of `f` over all elements.
template <class F, class... Tensors>
LOSSFOLD_LOCAL at::Tensor sum(const F& f, const Tensors&... tensors) {
  return pytorch::reduce(at::Reduction::Sum, {}, f, tensors...);
}

//! `f` of every element, with no reduction.
template <class F, class... Tensors>
LOSSFOLD_LOCAL at::Tensor transform(const F& f, const Tensors&... tensors) {
  return pytorch::reduce(at::Reduction::None, {}, f, tensors...);
}

}  // namespace lossfold::pytorch

LOSSFOLD_END_HEADER
