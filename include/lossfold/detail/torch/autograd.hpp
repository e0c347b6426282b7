//! The autograd nodes that make an operation differentiable twice: the loss's backward pass is the
//! gradients' forward pass, whose backward pass is composed of elementwise derivatives and PyTorch's sums.
#pragma once

#include <ATen/SavedTensorHooks.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include <lossfold/detail/torch/call.hpp>

namespace lossfold::detail::pytorch {

using ::torch::autograd::AutogradContext;
using ::torch::autograd::Function;
using ::torch::autograd::variable_list;

//! What a node keeps beside its saved tensors.
struct node_state {
  operation op;
  operand_set wanted;
  tensor_call::unscaled_gradients gradients;

  node_state(operation saved, operand_set variables) : op(std::move(saved)), wanted(variables) {}

  static node_state& save(AutogradContext* context, const operation& op, at::TensorList tensors,
                          operand_set wanted) {
    context->save_for_backward(tensors.vec());
    context->set_materialize_grads(false);
    // A tensor owns the state, since compiled autograd refuses a capsule.
    const auto kept = std::make_shared<node_state>(op, wanted);
    context->saved_data["op"] = at::from_blob(kept.get(), {1}, [kept](void* /*data*/) {}, at::kByte);
    return *kept;
  }

  static node_state& of(AutogradContext* context) {
    return *static_cast<node_state*>(context->saved_data.at("op").toTensor().mutable_data_ptr());
  }
};

//! `tensor_call::along`, as a node so that a third derivative is an error and not zero.
struct derivatives_node : Function<derivatives_node> {
  static variable_list forward(AutogradContext* /*context*/, at::TensorList operands, const operation& op,
                               derivative_order order) {
    return tensor_call(op, operands).along(order);
  }

  static variable_list backward(AutogradContext* /*context*/, const variable_list& /*upstream*/) {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "lossfold: a loss can be differentiated twice, but not three times");
  }
};

//! The entries of a functor's gradient and Hessian at every element, computed lazily.
class partial_derivatives {
 public:
  partial_derivatives(const operation& op, at::TensorList operands)
      : op_(op), operands_(operands), known_(operands.size()) {}

  const at::Tensor& first(std::size_t i) { return unmixed(i)[0]; }

  at::Tensor second(std::size_t i, std::size_t j) {
    return i == j ? unmixed(i)[1] : derivatives_node::apply(operands_, op_, derivative_order{i, j})[1];
  }

 private:
  const variable_list& unmixed(std::size_t i) {
    if (known_[i].empty()) known_[i] = derivatives_node::apply(operands_, op_, derivative_order{i, i});
    return known_[i];
  }

  const operation& op_;
  at::TensorList operands_;
  std::vector<variable_list> known_;
};

//! Takes the operands followed by the upstream gradient, and returns only the wanted gradients.
struct gradients_node : Function<gradients_node> {
  static variable_list forward(AutogradContext* context, at::TensorList tensors, const operation& op,
                               operand_set wanted) {
    node_state::save(context, op, tensors, wanted);
    variable_list defined;
    for (at::Tensor& gradient :
         tensor_call(op, tensors.slice(0, tensors.size() - 1)).gradients(tensors.back(), wanted)) {
      if (gradient.defined()) defined.push_back(std::move(gradient));
    }
    return defined;
  }

  static variable_list backward(AutogradContext* context, const variable_list& cotangents) {
    const node_state& kept = node_state::of(context);
    const variable_list tensors = context->get_saved_variables();
    const std::size_t arity = tensors.size() - 1;
    const at::TensorList operands(tensors.data(), arity);
    const at::Tensor& upstream = tensors.back();
    const tensor_call shapes(kept.op, operands);
    partial_derivatives f(kept.op, operands);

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

//! The loss itself. Where it can, its forward pass computes the gradients too.
struct loss_node : Function<loss_node> {
  static at::Tensor forward(AutogradContext* context, at::TensorList operands, const operation& op,
                            operand_set wanted) {
    node_state& kept = node_state::save(context, op, operands, wanted);
    // Saved-tensor hooks, such as checkpointing's, could not free a gradient that is computed now.
    if (at::SavedTensorDefaultHooks::get_hooks().has_value()) return tensor_call(op, operands).value();
    return tensor_call(op, operands).value(wanted, kept.gradients);
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstreams) {
    node_state& kept = node_state::of(context);
    variable_list tensors = context->get_saved_variables();
    const std::size_t arity = tensors.size();
    const at::Tensor& upstream = upstreams[0];
    operand_set wanted = 0;
    for (std::size_t i = 0; i < arity; ++i) wanted |= context->needs_input_grad(i) ? only(i) : 0;
    // The caller takes the forward pass's gradients, so a second backward pass recomputes them.
    tensor_call::unscaled_gradients early = std::exchange(kept.gradients, {});

    variable_list results(arity);
    if (!upstream.defined() || wanted == 0) {
      // All gradients are zero.
    } else if (at::GradMode::is_enabled()) {
      tensors.push_back(upstream);
      const variable_list defined = gradients_node::apply(at::TensorList(tensors), kept.op, wanted);
      auto next = defined.begin();
      for (std::size_t i = 0; i < arity; ++i) results[i] = contains(wanted, i) ? *next++ : at::Tensor();
    } else if (early.source != nullptr) {
      results = tensor_call(kept.op, tensors).rescale(std::move(early), upstream, wanted);
    } else {
      results = tensor_call(kept.op, tensors).gradients(upstream, wanted);
    }
    results.resize(arity + 2);
    return results;
  }
};

//! Runs `op`, and records it for autograd if an operand requires a gradient.
inline at::Tensor run_with_autograd(const operation& op, at::TensorList operands) {
  operand_set wanted = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    TORCH_CHECK_NOT_IMPLEMENTED(!operands[i]._fw_grad(0).defined(),
                                "lossfold: forward-mode differentiation is not supported");
    wanted |= at::GradMode::is_enabled() && operands[i].requires_grad() ? only(i) : 0;
  }
  if (wanted != 0) return loss_node::apply(operands, op, wanted);
  const at::NoGradGuard no_grad;
  return tensor_call(op, operands).value();
}

}  // namespace lossfold::detail::pytorch
