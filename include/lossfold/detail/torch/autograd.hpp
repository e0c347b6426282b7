//! Makes an operation differentiable, twice. Needs PyTorch's headers, but not nvcc.
#pragma once

#include <ATen/SavedTensorHooks.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include <lossfold/detail/torch/call.hpp>

namespace lossfold::pytorch {
namespace nodes {

using ::torch::autograd::AutogradContext;
using ::torch::autograd::Function;
using ::torch::autograd::variable_list;

//! What a node keeps beside its saved tensors.
struct memory : ::torch::CustomClassHolder {
  operation op;
  operand_set wanted;
  call::unscaled_gradients gradients;

  memory(operation saved, operand_set variables) : op(std::move(saved)), wanted(variables) {}

  static memory& save(AutogradContext* context, const operation& op, at::TensorList tensors,
                      operand_set wanted) {
    context->save_for_backward(tensors.vec());
    context->set_materialize_grads(false);
    // A tensor owns it, since compiled autograd refuses a capsule.
    const auto kept = std::make_shared<memory>(op, wanted);
    context->saved_data["op"] = at::from_blob(kept.get(), {1}, [kept](void* /*data*/) {}, at::kByte);
    return *kept;
  }

  static memory& of(AutogradContext* context) {
    return *static_cast<memory*>(context->saved_data.at("op").toTensor().mutable_data_ptr());
  }
};

//! `call::along`, as a node so that a third derivative is an error and not zero.
struct lossfold_along : Function<lossfold_along> {
  static variable_list forward(AutogradContext* /*context*/, at::TensorList operands, const operation& op,
                               operand_set direction, operand_set across = 0) {
    return call(op, operands).along(direction, across);
  }

  static variable_list backward(AutogradContext* /*context*/, const variable_list& /*upstream*/) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "lossfold: a loss can be differentiated twice, but not three times");
  }
};

//! The elements of a functor's gradient and Hessian, each computed when first asked for.
class partials {
 public:
  partials(const operation& op, at::TensorList operands)
      : op_(op), operands_(operands), known_(operands.size()) {}

  const at::Tensor& first(std::size_t i) { return unmixed(i)[0]; }

  at::Tensor second(std::size_t i, std::size_t j) {
    return i == j ? unmixed(i)[1] : lossfold_along::apply(operands_, op_, only(i), only(j))[1];
  }

 private:
  const variable_list& unmixed(std::size_t i) {
    if (known_[i].empty()) known_[i] = lossfold_along::apply(operands_, op_, only(i));
    return known_[i];
  }

  const operation& op_;
  at::TensorList operands_;
  std::vector<variable_list> known_;
};

//! From the operands and, last, the upstream gradient to the wanted gradients alone.
struct lossfold_gradients : Function<lossfold_gradients> {
  static variable_list forward(AutogradContext* context, at::TensorList tensors, const operation& op,
                               operand_set wanted) {
    memory::save(context, op, tensors, wanted);
    variable_list defined;
    for (at::Tensor& gradient :
         call(op, tensors.slice(0, tensors.size() - 1)).gradients(tensors.back(), wanted)) {
      if (gradient.defined()) defined.push_back(std::move(gradient));
    }
    return defined;
  }

  static variable_list backward(AutogradContext* context, const variable_list& cotangents) {
    const memory& kept = memory::of(context);
    const variable_list tensors = context->get_saved_variables();
    const std::size_t arity = tensors.size() - 1;
    const at::TensorList operands(tensors.data(), arity);
    const at::Tensor& upstream = tensors.back();
    const call shapes(kept.op, operands);
    partials f(kept.op, operands);

    // The sum over the operands i of cotangent i times `term(i)`.
    const auto contract = [&](const auto& term) {
      at::Tensor sum = at::zeros({}, upstream.options().dtype(at::kDouble)).expand(shapes.space());
      auto cotangent = cotangents.begin();
      for (std::size_t i = 0; i < arity; ++i) {
        if (!contains(kept.wanted, i)) continue;
        if (cotangent->defined()) sum = sum.add(term(i).mul(*cotangent));
        ++cotangent;
      }
      return sum.div(shapes.divisor());
    };

    variable_list results(tensors.size() + 2);
    for (std::size_t j = 0; j < arity; ++j) {
      if (!context->needs_input_grad(j)) continue;
      const at::Tensor product = contract([&](std::size_t i) { return f.second(i, j); });
      results[j] = product.mul(upstream.reshape(shapes.kept_shape())).sum_to_size(operands[j].sizes());
    }
    if (context->needs_input_grad(arity)) {
      const at::Tensor slope = contract([&](std::size_t i) { return f.first(i); });
      results[arity] = slope.sum_to_size(shapes.kept_shape()).reshape(upstream.sizes());
    }
    return results;
  }
};

struct lossfold_loss : Function<lossfold_loss> {
  static at::Tensor forward(AutogradContext* context, at::TensorList operands, const operation& op,
                            operand_set wanted) {
    memory& kept = memory::save(context, op, operands, wanted);
    // Hooks, as of checkpointing, would not see a gradient that is computed now.
    if (at::SavedTensorDefaultHooks::get_hooks().has_value()) return call(op, operands).value();
    return call(op, operands).value(wanted, kept.gradients);
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstreams) {
    memory& kept = memory::of(context);
    variable_list tensors = context->get_saved_variables();
    const std::size_t arity = tensors.size();
    const at::Tensor& upstream = upstreams[0];
    operand_set wanted = 0;
    for (std::size_t i = 0; i < arity; ++i) wanted |= context->needs_input_grad(i) ? only(i) : 0;
    // They are handed over, so a second backward pass computes them anew.
    call::unscaled_gradients early = std::exchange(kept.gradients, {});

    variable_list results(arity);
    if (!upstream.defined() || wanted == 0) {
      // All gradients are zero.
    } else if (at::GradMode::is_enabled()) {
      tensors.push_back(upstream);
      const variable_list defined = lossfold_gradients::apply(at::TensorList(tensors), kept.op, wanted);
      auto next = defined.begin();
      for (std::size_t i = 0; i < arity; ++i) results[i] = contains(wanted, i) ? *next++ : at::Tensor();
    } else if (early.source != nullptr) {
      results = call(kept.op, tensors).rescale(std::move(early), upstream, wanted);
    } else {
      results = call(kept.op, tensors).gradients(upstream, wanted);
    }
    results.resize(arity + 2);
    return results;
  }
};

}  // namespace nodes

//! The type of PyTorch's own losses for these operands, of which the last is the target. Integer predictions
//! count as the default type, tensors with no axes yield to the others, and autocast widens to float.
inline at::ScalarType result_type(at::TensorList operands) {
  at::ScalarType types[2] = {at::ScalarType::Undefined,
                             at::ScalarType::Undefined};  // With axes, and without.
  bool on_gpu = false;
  for (const at::Tensor& operand : operands) {
    on_gpu = on_gpu || operand.is_cuda();
    const bool is_floating = operand.is_floating_point();
    if (!is_floating && &operand == &operands.back() && operands.size() > 1) continue;
    const at::ScalarType own = is_floating ? operand.scalar_type() : c10::get_default_dtype_as_scalartype();
    at::ScalarType& type = types[operand.dim() == 0 ? 1 : 0];
    type = type == at::ScalarType::Undefined ? own : at::promoteTypes(type, own);
  }
  const at::ScalarType type = types[types[0] == at::ScalarType::Undefined ? 1 : 0];
  return type != at::kDouble && at::autocast::is_autocast_enabled(on_gpu ? at::kCUDA : at::kCPU) ? at::kFloat
                                                                                                 : type;
}

//! Runs `op`, and records it for autograd if an operand requires a gradient.
inline at::Tensor apply(const operation& op, at::TensorList operands) {
  operand_set wanted = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    TORCH_CHECK_NOT_IMPLEMENTED(!operands[i]._fw_grad(0).defined(),
                                "lossfold: forward-mode differentiation is not supported");
    wanted |= at::GradMode::is_enabled() && operands[i].requires_grad() ? only(i) : 0;
  }
  if (wanted != 0) return nodes::lossfold_loss::apply(operands, op, wanted);
  const at::NoGradGuard no_grad;
  return call(op, operands).value();
}

}  // namespace lossfold::pytorch
