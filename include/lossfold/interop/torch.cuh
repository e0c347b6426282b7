//! Any functor as a differentiable PyTorch operation. Needs PyTorch 2.11 or later.
//!
//! A call runs on its tensors' device and current stream, and takes all memory from PyTorch's allocator.
//! Tensors broadcast, may have any strides, and can be differentiated twice. Those that are not float or
//! double are converted first; `kernels_of` and `apply` let you choose other types.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <type_traits>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/torch/autograd.hpp>
#include <lossfold/detail/torch/kernels/device.cuh>
#include <lossfold/detail/torch/kernels/instantiate.hpp>
#include <lossfold/lossfold.cuh>

namespace lossfold::detail {

template <class F>
F copy_of_state(const void* state) {
  return *static_cast<const F*>(state);
}

template <class Place, class F, pytorch::operand_set Predictions, int... Is>
LOSSFOLD_LOCAL void add_torch_kernels(pytorch::kernel_table& table, indices<Is...> /*operands*/) {
  // One float, or double, for each index. nvcc would expand a plain alias too early.
  using narrow = pytorch::kernels_of<Place, copy_of_state<F>, std::enable_if_t<(Is >= 0), float>...>;
  using wide = pytorch::kernels_of<Place, copy_of_state<F>, std::enable_if_t<(Is >= 0), double>...>;
  table.insert(table.end(), {narrow::value(), wide::value(), wide::along()});
  if constexpr (Predictions != 0) {
    table.insert(table.end(),
                 {narrow::template fused<Predictions>(), narrow::template gradients<Predictions>()});
  }
}

//! The gradients of the `Predictions` get kernels of their own.
template <pytorch::operand_set Predictions, class F, int Arity>
LOSSFOLD_LOCAL at::Tensor apply_to_tensors(at::Reduction::Reduction reduction, at::IntArrayRef dims,
                                           at::ScalarType type, const F& f,
                                           const at::Tensor (&operands)[Arity]) {
  static const pytorch::kernel_table table = [] {
    pytorch::kernel_table kernels;
    add_torch_kernels<pytorch::on_host, F, Predictions>(kernels, make_indices<Arity>{});
    add_torch_kernels<pytorch::on_device, F, Predictions>(kernels, make_indices<Arity>{});
    return kernels;
  }();
  return pytorch::apply({&table, std::make_shared<F>(f), reduction, at::DimVector(dims), type}, operands);
}

}  // namespace lossfold::detail

namespace lossfold::pytorch {

//! `f` of `tensors`, reduced over `dims`, or over all axes if `dims` is empty. `f` may be an adaptor.
template <class F, class... Tensors>
LOSSFOLD_LOCAL at::Tensor reduce(at::Reduction::Reduction reduction, at::IntArrayRef dims, const F& f,
                                 const Tensors&... tensors) {
  static_assert((std::is_same_v<Tensors, at::Tensor> && ...),
                "lossfold: every operand must be an at::Tensor");
  constexpr std::size_t arity = sizeof...(Tensors) - detail::adaptor_operands<F>;
  constexpr operand_set predictions = first_operands(arity > 1 ? arity - 1 : 1);
  at::Tensor operands[sizeof...(Tensors)] = {tensors...};
  const at::ScalarType type = result_type({operands, arity});
  if constexpr (!detail::is_adaptor<F>) {
    return detail::apply_to_tensors<predictions>(reduction, dims, type, f, operands);
  } else {
    const summand<F> term(f);
    if (reduction != at::Reduction::Mean) {
      return detail::apply_to_tensors<predictions>(reduction, dims, type, term, operands);
    }
    // As a quotient of two sums, the mean also has second derivatives by its weights, which the core's lacks.
    const at::ScalarType wide = at::promoteTypes(type, at::kFloat);
    const at::Tensor total =
        detail::apply_to_tensors<predictions>(at::Reduction::Sum, dims, wide, term, operands);
    for (std::size_t i = 0; i < arity; ++i) operands[i] = operands[i].detach();
    const at::Tensor kept =
        detail::apply_to_tensors<0>(at::Reduction::Sum, dims, wide, kept_weight<F>(f), operands);
    const at::Tensor nothing = kept.eq(0);
    return total.div(kept.masked_fill(nothing, 1))
        .masked_fill(nothing, std::numeric_limits<double>::quiet_NaN())
        .to(type);
  }
}

template <class F, class... Tensors>
LOSSFOLD_LOCAL at::Tensor mean(const F& f, const Tensors&... tensors) {
  return pytorch::reduce(at::Reduction::Mean, {}, f, tensors...);
}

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
