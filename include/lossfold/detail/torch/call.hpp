//! Runs type-erased kernels on tensors: checks them, picks a kernel, and allocates. Knows no autograd.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/WrapDimUtilsMulti.h>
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

#include <lossfold/detail/plan/schedule.hpp>
#include <lossfold/detail/torch/kernels/kernel.hpp>

namespace lossfold::pytorch {

//! All that a call needs but its tensors.
struct operation {
  const kernel_table* kernels;        //!< Must outlive every autograd graph.
  std::shared_ptr<const void> state;  //!< What the kernels make their functor from.
  at::Reduction::Reduction reduction;
  at::DimVector dims;          //!< The axes that a sum or a mean reduces; all if empty.
  at::ScalarType result_type;  //!< The functor computes in double if this is double, else in float.
};

constexpr at::ScalarType scalar_type_of(element type) {
  constexpr at::ScalarType types[] = {at::kBool,     at::kLong,  at::kHalf,
                                      at::kBFloat16, at::kFloat, at::kDouble};
  return types[static_cast<int>(type)];
}

//! One operation on checked operands, on their device's current stream. It borrows both.
class call {
 public:
  //! Gradients from the forward pass, which still lack the upstream factor.
  struct unscaled_gradients {
    const kernel* source = nullptr;
    std::vector<at::Tensor> tensors;
  };

  call(const operation& op, at::TensorList operands)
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
    return op_.reduction == at::Reduction::Mean
               ? static_cast<double>(detail::reduced_count(kept_shape(), space_))
               : 1;
  }

  [[nodiscard]] at::Tensor value() const { return as_result(run(require(job::value), {}, {})); }

  //! The value, and the `wanted` gradients too where that saves reading the operands again.
  [[nodiscard]] at::Tensor value(operand_set wanted, unscaled_gradients& gradients) const {
    const kernel* fused = result_shape_.empty() ? choose(job::fused) : nullptr;
    if (fused == nullptr || (wanted & ~fused->variables) != 0 || cost(*fused) > cost(require(job::value))) {
      return value();
    }
    gradients = {fused, allocate_gradients(*fused, wanted)};
    return as_result(run(*fused, gradients.tensors, {}));
  }

  //! Finishes the gradients in place, without waiting for the GPU. Those not `wanted` are undefined.
  [[nodiscard]] std::vector<at::Tensor> rescale(unscaled_gradients gradients, const at::Tensor& upstream,
                                                operand_set wanted) const {
    const at::Tensor factor = readable(upstream, gradients.source->compute);
    keep_only(wanted, gradients.tensors);
    if (device_.is_cuda()) {
      const arrays derivatives = arrays_of(gradients.tensors);
      request work = make_request();
      work.derivatives = derivatives.data();
      work.upstream = array_of(factor);
      gradients.source->rescale(work);
    } else if (const auto number = factor.item<double>(); number != 1) {
      for (const at::Tensor& gradient : gradients.tensors) {
        if (gradient.defined()) number == 0 ? gradient.zero_() : gradient.mul_(factor);
      }
    }
    return as_gradients(std::move(gradients.tensors));
  }

  //! The product of `upstream` and the Jacobian, for each operand. Those not `wanted` are undefined.
  [[nodiscard]] std::vector<at::Tensor> gradients(const at::Tensor& upstream, operand_set wanted) const {
    TORCH_CHECK(upstream.sizes() == at::IntArrayRef(result_shape_),
                "lossfold: the upstream gradient has shape ", upstream.sizes(), ", but the result has shape ",
                result_shape_);
    std::vector<at::Tensor> results(operands_.size());
    if (const kernel* usual = choose(job::gradients); usual != nullptr && (wanted & usual->variables) != 0) {
      results = allocate_gradients(*usual, wanted);
      run(*usual, results, upstream);
      keep_only(wanted, results);
    }
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (!contains(wanted, i) || results[i].defined()) continue;
      results[i] = at::empty_like(operands_[i], options(element::float64));
      run(require(job::along), {results[i], at::empty({}, options(element::float64))}, upstream, only(i));
    }
    return as_gradients(std::move(results));
  }

  //! The functor's first and second derivative at every element, as the operands in `direction` move
  //! together. Given operands `across`, the second is the first's derivative as those move.
  [[nodiscard]] std::vector<at::Tensor> along(operand_set direction, operand_set across = 0) const {
    const operation total{op_.kernels, op_.state, at::Reduction::Sum, {}, at::kDouble};
    const at::TensorOptions wide = options(element::float64);
    std::vector<at::Tensor> derivatives{at::empty(space_, wide), at::empty(space_, wide)};
    call(total, operands_).run(require(job::along), derivatives, at::ones({}, wide), direction, across);
    return derivatives;
  }

 private:
  using arrays = c10::SmallVector<array, 6>;

  //! As in PyTorch, a CPU tensor with no axes may join tensors on a GPU.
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

  //! The core's rule, with PyTorch's kind of exception and its notation for shapes.
  static at::DimVector common_shape(at::TensorList operands) {
    detail::refuse_all_pairs(operands.size(), [&](std::size_t i) { return operands[i].sizes(); });
    dims space;
    for (const at::Tensor& operand : operands) {
      TORCH_CHECK(operand.dim() <= max_rank, "lossfold: an operand has shape ", operand.sizes(),
                  "; the most axes is ", max_rank);
      try {
        space = detail::broadcast_shape(space, operand.sizes(), {"an operand"});
      } catch (const std::invalid_argument&) {
        TORCH_CHECK(false, "lossfold: shapes ", at::IntArrayRef(space.begin(), space.end()), " and ",
                    operand.sizes(), " do not broadcast");
      }
    }
    detail::element_count(space);
    return {space.begin(), space.end()};
  }

  //! The elements that `candidate` needs converted, then the operands that it ignores; none if it is unfit.
  [[nodiscard]] std::optional<std::pair<index_t, std::size_t>> cost(const kernel& candidate) const {
    if (candidate.operands.size() < operands_.size()) return std::nullopt;
    index_t converted = 0;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (operands_[i].scalar_type() == scalar_type_of(candidate.operands[i])) continue;
      if (candidate.operands[i] != candidate.compute) return std::nullopt;
      converted += operands_[i].numel();
    }
    return std::pair{converted, candidate.operands.size()};
  }

  [[nodiscard]] const kernel* choose(job kind) const {
    const bool wide = kind == job::along || op_.result_type == at::kDouble;
    const kernel* best = nullptr;
    for (const kernel& candidate : *op_.kernels) {
      const bool fits = candidate.kind == kind && candidate.on_device == device_.is_cuda() &&
                        (candidate.compute == element::float64) == wide && cost(candidate);
      if (fits && (best == nullptr || cost(candidate) < cost(*best))) best = &candidate;
    }
    return best;
  }

  [[nodiscard]] const kernel& require(job kind) const {
    const kernel* found = choose(kind);
    TORCH_CHECK_NOT_IMPLEMENTED(found != nullptr, "lossfold: this loss has no kernel for ",
                                kind == job::value ? "a value" : "this derivative", " of ", operands_.size(),
                                " operands on ", device_);
    return *found;
  }

  [[nodiscard]] at::TensorOptions options(element type) const {
    return at::TensorOptions(device_).dtype(scalar_type_of(type));
  }

  //! `tensor` as plain memory of that type on the call's device; itself if it is that already.
  [[nodiscard]] at::Tensor readable(const at::Tensor& tensor, element type) const {
    // A tensor that escaped from torch.func has no storage, and only an operation unwraps it.
    const bool is_lazy = tensor.is_neg() || tensor._is_zerotensor() || !tensor.has_storage();
    if (!is_lazy && tensor.scalar_type() == scalar_type_of(type) && tensor.device() == device_) return tensor;
    return at::empty_like(tensor, options(type)).copy_(tensor);
  }

  [[nodiscard]] at::Tensor as_result(const at::Tensor& output) const {
    return output.scalar_type() == op_.result_type ? output : output.to(op_.result_type);
  }

  //! A variable that nobody wants still needs a gradient; summed into one element, it costs no traffic.
  [[nodiscard]] std::vector<at::Tensor> allocate_gradients(const kernel& chosen, operand_set wanted) const {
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

  //! Kernels write only to tensors made here, so reading the pointer as const is enough for all.
  static array array_of(const at::Tensor& tensor) {
    if (!tensor.defined()) return {};
    return {const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(), tensor.strides()};
  }

  static arrays arrays_of(at::TensorList tensors) {
    arrays all;
    for (const at::Tensor& tensor : tensors) all.push_back(array_of(tensor));
    return all;
  }

  //! A tensor of the result's shape, with the reduced axes put back.
  [[nodiscard]] array aligned(const at::Tensor& tensor) const {
    array view = array_of(tensor);
    if (tensor.dim() == 0) return view;
    view.shape = view.strides = kept_shape();
    index_t own_axis = 0;
    for (int axis = 0; axis < view.shape.rank(); ++axis) {
      view.strides[axis] = reduced_[axis] ? 0 : tensor.stride(own_axis++);
    }
    return view;
  }

  static at::Allocator* gpu_allocator() { return at::detail::getCUDAHooks().getCUDADeviceAllocator(); }

  //! On a GPU it skips the dispatcher, which would be a tenth of a small call's time.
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

  //! Returns the value in the kernel's type; nothing for derivatives, which take an `upstream` gradient.
  at::Tensor run(const kernel& chosen, at::TensorList derivatives, const at::Tensor& upstream,
                 operand_set direction = 0, operand_set across = 0) const {
    c10::SmallVector<at::Tensor, 6> inputs;
    for (std::size_t i = 0; i < operands_.size(); ++i)
      inputs.push_back(readable(operands_[i], chosen.operands[i]));
    arrays operands = arrays_of(inputs);
    // An operand that the kernel ignores repeats one readable element.
    array ignored = operands[0];
    for (int axis = 0; axis < ignored.strides.rank(); ++axis) ignored.strides[axis] = 0;
    operands.resize(chosen.operands.size(), ignored);

    at::Tensor output = upstream.defined() ? at::Tensor() : allocate_output(chosen.compute);
    const at::Tensor scale = upstream.defined() ? readable(upstream, chosen.compute) : upstream;
    const arrays outputs = arrays_of(derivatives);
    request work = make_request();
    work.operands = operands.data();
    work.derivatives = outputs.data();
    work.output = output.defined() ? aligned(output) : array{nullptr, kept_shape(), {}};
    if (scale.defined()) work.upstream = aligned(scale);
    work.direction = direction;
    work.across = across;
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

}  // namespace lossfold::pytorch
