//! Runs an operation on tensors: checks them, picks a compiled call, and allocates. Knows no autograd.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/Reduction.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include <lossfold/detail/plan/all_pairs.hpp>
#include <lossfold/detail/plan/checks.hpp>
#include <lossfold/detail/torch/kernels/compiled_call.hpp>

namespace lossfold::detail::pytorch {

//! Everything that a call needs, except its tensors.
struct operation {
  const std::vector<compiled_call>* kernels;  //!< Must outlive every autograd graph.
  std::shared_ptr<const void> state;          //!< What the kernels make their functor from.
  at::Reduction::Reduction reduction;
  at::DimVector dims;          //!< The axes that a sum or a mean reduces; all if empty.
  at::ScalarType result_type;  //!< The functor computes in double if this is double, else in float.
};

constexpr at::ScalarType scalar_type_of(element type) {
  constexpr at::ScalarType types[] = {at::kBool,     at::kLong,  at::kHalf,
                                      at::kBFloat16, at::kFloat, at::kDouble};
  return types[static_cast<int>(type)];
}

//! The result's type in PyTorch's own losses, for operands of which the last is the target. Integer
//! predictions count as the default type, 0-d tensors yield to the others, and autocast widens to float.
inline at::ScalarType result_type(at::TensorList operands) {
  at::ScalarType of_arrays = at::ScalarType::Undefined;
  at::ScalarType of_scalars = at::ScalarType::Undefined;
  bool on_gpu = false;
  for (const at::Tensor& operand : operands) {
    on_gpu = on_gpu || operand.is_cuda();
    const bool is_floating = operand.is_floating_point();
    if (!is_floating && &operand == &operands.back() && operands.size() > 1) continue;
    const at::ScalarType own = is_floating ? operand.scalar_type() : c10::get_default_dtype_as_scalartype();
    at::ScalarType& type = operand.dim() == 0 ? of_scalars : of_arrays;
    type = type == at::ScalarType::Undefined ? own : at::promoteTypes(type, own);
  }
  const at::ScalarType type = of_arrays == at::ScalarType::Undefined ? of_scalars : of_arrays;
  const bool autocasts = at::autocast::is_autocast_enabled(on_gpu ? at::kCUDA : at::kCPU);
  return autocasts && type != at::kDouble ? at::kFloat : type;
}

//! An operation bound to checked operands, both of which must outlive it. Its members run on the operands'
//! device and current stream.
class tensor_call {
 public:
  //! Gradients from the forward pass, not yet multiplied by the upstream gradient.
  struct unscaled_gradients {
    const compiled_call* source = nullptr;
    std::vector<at::Tensor> tensors;
  };

  tensor_call(const operation& op, at::TensorList operands)
      : op_(op),
        operands_(operands),
        device_(common_device(operands)),
        guard_(device_),
        space_(common_shape(operands)) {
    if (op.reduction != at::Reduction::None) {
      reduced_ = op.dims.empty() ? reduced_.set() : at::dim_list_to_bitset(op.dims, space_.size());
    }
    for (std::size_t axis = 0; axis < space_.size(); ++axis) {
      if (!reduced_[axis]) result_shape_.push_back(space_[axis]);
    }
  }

  //! The shape to which the operands broadcast.
  [[nodiscard]] at::IntArrayRef space() const { return space_; }

  //! `space`, with extent 1 where it is reduced.
  [[nodiscard]] at::DimVector kept_shape() const {
    at::DimVector shape = space_;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = reduced_[axis] ? 1 : shape[axis];
    return shape;
  }

  //! What the sum of an output's elements is divided by.
  [[nodiscard]] double divisor() const {
    return op_.reduction == at::Reduction::Mean ? static_cast<double>(reduced_count(kept_shape(), space_))
                                                : 1;
  }

  [[nodiscard]] at::Tensor value() const { return as_result(run(require(job::value), {}, {})); }

  //! The value, and the `wanted` gradients too where that saves reading the operands again.
  [[nodiscard]] at::Tensor value(operand_set wanted, unscaled_gradients& gradients) const {
    const compiled_call* fused = result_shape_.empty() ? choose(job::fused) : nullptr;
    if (fused == nullptr || (wanted & ~fused->variables) != 0 || cost(*fused) > cost(require(job::value))) {
      return value();
    }
    gradients = {fused, allocate_gradients(*fused, wanted)};
    return as_result(run(*fused, gradients.tensors, {}));
  }

  //! Multiplies the gradients by `upstream` in place, without synchronizing. A gradient that is not `wanted`
  //! comes back as an undefined tensor.
  [[nodiscard]] std::vector<at::Tensor> rescale(unscaled_gradients gradients, const at::Tensor& upstream,
                                                operand_set wanted) const {
    const at::Tensor factor = readable(upstream, gradients.source->compute);
    keep_only(wanted, gradients.tensors);
    if (device_.is_cuda()) {
      const views derivatives = views_of(gradients.tensors);
      request work = make_request();
      work.derivatives = derivatives.data();
      work.upstream = view_of(factor);
      gradients.source->rescale(work);
    } else if (const auto number = factor.item<double>(); number != 1) {
      for (const at::Tensor& gradient : gradients.tensors) {
        if (gradient.defined()) number == 0 ? gradient.zero_() : gradient.mul_(factor);
      }
    }
    return as_gradients(std::move(gradients.tensors));
  }

  //! The vector-Jacobian product with `upstream` for each `wanted` operand; undefined tensors for the rest.
  [[nodiscard]] std::vector<at::Tensor> gradients(const at::Tensor& upstream, operand_set wanted) const {
    TORCH_CHECK(upstream.sizes() == at::IntArrayRef(result_shape_),
                "lossfold: the upstream gradient has shape ", upstream.sizes(), ", but the result has shape ",
                result_shape_);
    std::vector<at::Tensor> results(operands_.size());
    if (const compiled_call* fast = choose(job::gradients);
        fast != nullptr && (wanted & fast->variables) != 0) {
      results = allocate_gradients(*fast, wanted);
      run(*fast, results, upstream);
      keep_only(wanted, results);
    }
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (!contains(wanted, i) || results[i].defined()) continue;
      results[i] = at::empty_like(operands_[i], options(element::float64));
      run(require(job::along), {results[i], at::empty({}, options(element::float64))}, upstream, {i, i});
    }
    return as_gradients(std::move(results));
  }

  //! The functor's first and second derivative at every element of `space`, in double.
  [[nodiscard]] std::vector<at::Tensor> along(derivative_order order) const {
    const operation total{op_.kernels, op_.state, at::Reduction::Sum, {}, at::kDouble};
    const at::TensorOptions wide = options(element::float64);
    std::vector<at::Tensor> derivatives{at::empty(space_, wide), at::empty(space_, wide)};
    tensor_call(total, operands_).run(require(job::along), derivatives, at::ones({}, wide), order);
    return derivatives;
  }

 private:
  using views = c10::SmallVector<erased_view, 6>;

  //! As in PyTorch, a 0-d CPU tensor may join tensors on a GPU.
  static at::Device common_device(at::TensorList operands) {
    const auto* on_gpu =
        std::find_if(operands.begin(), operands.end(), [](const auto& t) { return !t.is_cpu(); });
    const at::Device device = on_gpu == operands.end() ? at::Device(at::kCPU) : on_gpu->device();
    TORCH_CHECK_NOT_IMPLEMENTED(device.is_cpu() || device.is_cuda(),
                                "lossfold: tensors must be on the CPU or a ", "CUDA device, not on ", device);
    for (const at::Tensor& operand : operands) {
      TORCH_CHECK(operand.device() == device || (operand.is_cpu() && operand.dim() == 0),
                  "lossfold: expected all tensors to be on the same device, but found ", device, " and ",
                  operand.device());
      TORCH_CHECK_NOT_IMPLEMENTED(operand.layout() == at::kStrided && !operand.is_nested(),
                                  "lossfold: tensors must be dense, not sparse or nested");
      TORCH_CHECK_NOT_IMPLEMENTED(!operand.is_complex() && !operand.is_quantized(),
                                  "lossfold: tensors must be real, not ", operand.scalar_type());
    }
    return device;
  }

  //! Broadcasts as the core does, but fails with PyTorch's exception and its notation for shapes.
  static at::DimVector common_shape(at::TensorList operands) {
    refuse_all_pairs(operands.size(), [&](std::size_t i) { return operands[i].sizes(); });
    dims space;
    for (const at::Tensor& operand : operands) {
      TORCH_CHECK(operand.dim() <= max_rank, "lossfold: an operand has shape ", operand.sizes(),
                  "; the most axes is ", max_rank);
      try {
        space = broadcast_shape(space, operand.sizes(), {"an operand"});
      } catch (const std::invalid_argument&) {
        TORCH_CHECK(false, "lossfold: shapes ", at::IntArrayRef(space.begin(), space.end()), " and ",
                    operand.sizes(), " do not broadcast");
      }
    }
    element_count(space);
    return {space.begin(), space.end()};
  }

  //! How many elements must be converted for `candidate` to read the operands; none if it cannot.
  [[nodiscard]] std::optional<index_t> cost(const compiled_call& candidate) const {
    if (candidate.operands.size() != operands_.size()) return std::nullopt;
    index_t converted = 0;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (operands_[i].scalar_type() == scalar_type_of(candidate.operands[i])) continue;
      if (candidate.operands[i] != candidate.compute) return std::nullopt;
      converted += operands_[i].numel();
    }
    return converted;
  }

  [[nodiscard]] const compiled_call* choose(job kind) const {
    const bool wide = kind == job::along || op_.result_type == at::kDouble;
    const compiled_call* best = nullptr;
    for (const compiled_call& candidate : *op_.kernels) {
      const bool fits = candidate.kind == kind && candidate.on_device == device_.is_cuda() &&
                        (candidate.compute == element::float64) == wide && cost(candidate);
      if (fits && (best == nullptr || cost(candidate) < cost(*best))) best = &candidate;
    }
    return best;
  }

  [[nodiscard]] const compiled_call& require(job kind) const {
    const compiled_call* found = choose(kind);
    TORCH_CHECK_NOT_IMPLEMENTED(found != nullptr, "lossfold: this loss has no kernel for ",
                                kind == job::value ? "a value" : "this derivative", " of ", operands_.size(),
                                " operands on ", device_);
    return *found;
  }

  [[nodiscard]] at::TensorOptions options(element type) const {
    return at::TensorOptions(device_).dtype(scalar_type_of(type));
  }

  //! `tensor` as plain memory of `type` on the call's device. It is copied only if need be.
  [[nodiscard]] at::Tensor readable(const at::Tensor& tensor, element type) const {
    // A tensor that escaped from torch.func has no storage, and only an operation unwraps it.
    const bool is_lazy = tensor.is_neg() || tensor._is_zerotensor() || !tensor.has_storage();
    if (!is_lazy && tensor.scalar_type() == scalar_type_of(type) && tensor.device() == device_) return tensor;
    return at::empty_like(tensor, options(type)).copy_(tensor);
  }

  [[nodiscard]] at::Tensor as_result(const at::Tensor& output) const {
    return output.scalar_type() == op_.result_type ? output : output.to(op_.result_type);
  }

  //! `chosen` writes a gradient for each of its variables. An unwanted one is summed into a single element,
  //! which costs no memory traffic.
  [[nodiscard]] std::vector<at::Tensor> allocate_gradients(const compiled_call& chosen,
                                                           operand_set wanted) const {
    std::vector<at::Tensor> tensors(operands_.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (!contains(chosen.variables, i)) continue;
      const at::TensorOptions type = options(chosen.operands[i]);
      tensors[i] = contains(wanted, i) ? at::empty_like(operands_[i], type) : at::empty({}, type);
    }
    return tensors;
  }

  static void keep_only(operand_set wanted, std::vector<at::Tensor>& gradients) {
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!contains(wanted, i)) gradients[i].reset();
    }
  }

  [[nodiscard]] std::vector<at::Tensor> as_gradients(std::vector<at::Tensor> tensors) const {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const at::Tensor& operand = operands_[i];
      if (!tensors[i].defined() || (tensors[i].dtype() == operand.dtype() && operand.device() == device_))
        continue;
      tensors[i] = tensors[i].to(operand.device(), operand.scalar_type());
    }
    return tensors;
  }

  //! Takes the const pointer, which never copies a copy-on-write tensor. Only new tensors are written to.
  static erased_view view_of(const at::Tensor& tensor) {
    if (!tensor.defined()) return {};
    return {const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(), tensor.strides()};
  }

  static views views_of(at::TensorList tensors) {
    views all;
    for (const at::Tensor& tensor : tensors) all.push_back(view_of(tensor));
    return all;
  }

  //! Views a tensor of the result's shape with `kept_shape`, so that it broadcasts to `space`.
  [[nodiscard]] erased_view aligned(const at::Tensor& tensor) const {
    erased_view view = view_of(tensor);
    if (tensor.dim() == 0) return view;
    view.shape = view.strides = kept_shape();
    index_t own_axis = 0;
    for (int axis = 0; axis < view.shape.rank(); ++axis) {
      view.strides[axis] = reduced_[axis] ? 0 : tensor.stride(own_axis++);
    }
    return view;
  }

  static at::Allocator* gpu_allocator() { return at::detail::getCUDAHooks().getCUDADeviceAllocator(); }

  //! On a GPU this bypasses the dispatcher, which would take a tenth of a small call's time.
  [[nodiscard]] at::Tensor allocate_output(element type) const {
    if (device_.is_cpu()) return at::empty(result_shape_, options(type));
    return at::detail::empty_generic(result_shape_, gpu_allocator(),
                                     c10::DispatchKeySet(c10::DispatchKey::CUDA), scalar_type_of(type),
                                     std::nullopt);
  }

  static std::shared_ptr<void> allocate_workspace(std::size_t bytes) {
    const auto owner = std::make_shared<at::DataPtr>(gpu_allocator()->allocate(bytes));
    return {owner, owner->get()};
  }

  [[nodiscard]] request make_request() const {
    request work;
    work.state = op_.state.get();
    work.mean = op_.reduction == at::Reduction::Mean;
    if (device_.is_cuda()) {
      work.stream = c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device_).native_handle();
      work.allocate = allocate_workspace;
    } else {
      work.threads = at::in_parallel_region() ? 1 : at::get_num_threads();
    }
    return work;
  }

  //! Returns the value in the compute type. A job that takes an `upstream` gradient computes no value.
  at::Tensor run(const compiled_call& chosen, at::TensorList derivatives, const at::Tensor& upstream,
                 derivative_order order = {}) const {
    c10::SmallVector<at::Tensor, 6> inputs;
    for (std::size_t i = 0; i < operands_.size(); ++i)
      inputs.push_back(readable(operands_[i], chosen.operands[i]));
    const views operands = views_of(inputs);
    at::Tensor output = upstream.defined() ? at::Tensor() : allocate_output(chosen.compute);
    const at::Tensor scale = upstream.defined() ? readable(upstream, chosen.compute) : upstream;
    const views outputs = views_of(derivatives);
    request work = make_request();
    work.operands = operands.data();
    work.derivatives = outputs.data();
    work.output = output.defined() ? aligned(output) : erased_view{nullptr, kept_shape(), {}};
    if (scale.defined()) work.upstream = aligned(scale);
    work.order = order;
    chosen.run(work);
    return output;
  }

  const operation& op_;
  at::TensorList operands_;
  at::Device device_;
  c10::DeviceGuard guard_;
  at::DimVector space_;
  at::DimVector result_shape_;
  std::bitset<at::dim_bitset_size> reduced_;
};

}  // namespace lossfold::detail::pytorch
