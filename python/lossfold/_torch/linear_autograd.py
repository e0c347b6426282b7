"""A linear layer and a row loss as one node of the autograd graph, which never holds all the logits."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import fused, launch, ops
from .launch import Arrays
from .linear_sweep import LAYER, empty_results, linear_sweep


class Sweep(NamedTuple):
    """The arguments of the operator `linear_sweep` that are not tensors."""

    wanted: list[bool]
    chunk: int
    product: torch.dtype
    position: int
    call: tuple[Any, ...]  # What `ops.packed` returns after the tensors.

    def run(self, inputs: Arrays, differentiates: bool, upstream: Tensor | None = None) -> list[Tensor]:
        wanted = [differentiates and is_wanted for is_wanted in self.wanted]
        layer, tensors = inputs[:LAYER], list(inputs[LAYER:])
        results: list[Tensor] = linear_sweep(
            *layer, upstream, wanted, self.chunk, self.product, self.position, tensors, *self.call
        )
        return results


def needs_gradients(inputs: Arrays) -> list[bool]:
    return [torch.is_grad_enabled() and tensor is not None and tensor.requires_grad for tensor in inputs]


class LinearLoss(torch.autograd.Function):
    """The rows' losses, or their sum. A sum's gradients are computed with it, and backward only scales them.

    They are rounded to their tensors' types after the scaling, so a loss scale prevents their underflow.
    """

    @staticmethod
    def forward(ctx: Any, sweep: Sweep, is_sum: bool, *inputs: Any) -> Tensor:
        ctx.save_for_backward(*inputs)
        losses, *gradients = sweep.run(inputs, differentiates=is_sum)
        ctx.sweep, ctx.early = sweep, gradients if is_sum else None
        return losses.sum() if is_sum else losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("lossfold: linear_loss has no second derivatives")
        inputs = ctx.saved_tensors
        if ctx.early is None:
            _, *gradients = ctx.sweep.run(inputs, True, upstream.expand(inputs[0].shape[0]))
        elif fused.is_unwatched() and fused.is_ordinary(upstream):
            # Autograd takes ownership of them, so a second backward pass recomputes them.
            gradients, ctx.early = ctx.early, None
            for gradient in gradients:
                if gradient.numel() > 0:
                    launch.rescale(gradient, upstream)
        else:
            gradients = [(gradient * upstream).where(upstream != 0, 0) for gradient in ctx.early]
        pairs = zip(gradients, ctx.sweep.wanted, strict=True)
        return None, None, *(gradient if is_wanted else None for gradient, is_wanted in pairs)


def _through_autograd(*arguments: Any) -> Any:
    """Makes the rows' losses differentiable in an exported graph, which calls the operator itself."""
    hidden, weight, bias, upstream, wanted, chunk, product, position, tensors, *call = arguments
    inputs = (hidden, weight, bias, *tensors)
    if upstream is not None or not any(needs_gradients(inputs)):
        with torch._C._AutoDispatchBelowAutograd():
            return linear_sweep(*arguments)
    losses = LinearLoss.apply(
        Sweep(needs_gradients(inputs), chunk, product, position, tuple(call)), False, *inputs
    )
    # Such a graph has only the forward pass, which reads no gradient.
    return [losses, *empty_results(hidden, weight, tensors, [False] * len(wanted), losses.dtype)[1:]]


ops.LIBRARY.impl(linear_sweep, _through_autograd, "Autograd")
