"""A linear layer and a row loss as one step of autograd, which never holds all the logits."""

import math
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._compile.call import MEAN, NONE, Recipe
from .._torch import fold, fused, launch, means, ops
from .._torch.launch import Arrays
from .._torch.linear_sweep import LAYER, empty_results
from .loss import Loss

_LEAST_CHUNK = 1024  # Fewer rows would leave a GPU's matrix units waiting for the weight.
_REALS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class _Sweep(NamedTuple):
    """The arguments of the operator `linear_sweep` that are not tensors."""

    wanted: list[bool]
    chunk: int
    product: torch.dtype
    call: tuple[Any, ...]
    position: int

    def run(self, inputs: Arrays, differentiates: bool, upstream: Tensor | None = None) -> list[Tensor]:
        wanted = [differentiates and is_wanted for is_wanted in self.wanted]
        results: list[Tensor] = torch.ops.lossfold.linear_sweep(
            *inputs[:LAYER],
            upstream,
            wanted,
            self.chunk,
            self.product,
            list(inputs[LAYER:]),
            *self.call,
            position=self.position,
        )
        return results


def _wanted(inputs: Arrays) -> list[bool]:
    return [torch.is_grad_enabled() and tensor is not None and tensor.requires_grad for tensor in inputs]


class _LinearLoss(torch.autograd.Function):
    """The rows' losses, or their sum. The gradients come with the sum, and backward only scales them.

    They are rounded to their tensors' types only after that, so a loss scale reaches them in time.
    """

    @staticmethod
    def forward(ctx: Any, sweep: _Sweep, is_sum: bool, *inputs: Any) -> Tensor:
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
            # They are handed over, so another pass computes them anew.
            gradients, ctx.early = ctx.early, None
            for gradient in gradients:
                if gradient.numel() > 0:
                    launch.rescale(gradient, upstream)
        else:
            gradients = [(gradient * upstream).where(upstream != 0, 0) for gradient in ctx.early]
        pairs = zip(gradients, ctx.sweep.wanted, strict=True)
        return None, None, *(gradient if is_wanted else None for gradient, is_wanted in pairs)


def _through_autograd(*arguments: Any, position: int = -1) -> Any:
    """Makes the rows' losses differentiable in an exported graph, which calls the operator itself."""
    hidden, weight, bias, upstream, wanted, chunk, product, tensors, *call = arguments
    inputs = (hidden, weight, bias, *tensors)
    if upstream is not None or not any(_wanted(inputs)):
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.lossfold.linear_sweep(*arguments, position=position)
    losses = _LinearLoss.apply(_Sweep(_wanted(inputs), chunk, product, tuple(call), position), False, *inputs)
    # Such a graph has only the forward pass, which reads no gradient.
    return [losses, *empty_results(hidden, weight, tensors, [False] * len(wanted), losses.dtype)[1:]]


ops.LIBRARY.impl("linear_sweep", _through_autograd, "Autograd")


def _by_row(recipe: Recipe, arrays: Arrays, rows: torch.Size) -> Arrays:
    """Each tensor with one axis for the rows. It has length 1 if they share the tensor, and its gradient."""

    def flat(array: Any, is_row: bool) -> Any:
        if not isinstance(array, Tensor):
            return array
        tail = array.shape[-1:] or (1,) if is_row else ()
        whole = array.expand((*rows, *tail))
        is_shared = math.prod(array.shape[:-1] if is_row else array.shape) == 1
        return array.reshape((1, *tail)) if is_shared else whole.reshape((math.prod(rows), *tail))

    return tuple(flat(array, recipe.functor.is_row(position)) for position, array in enumerate(arrays))


def _check_layer(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    for name, tensor in (("hidden", hidden), ("weight", weight), ("bias", weight if bias is None else bias)):
        if not isinstance(tensor, Tensor) or tensor.dtype not in _REALS:
            found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
            raise TypeError(f"linear_loss: {name} must be a tensor of 16 to 64-bit floats, not {found}")
        if tensor.device != hidden.device:
            raise RuntimeError(f"linear_loss: hidden is on {hidden.device}, but {name} is on {tensor.device}")
    if (
        weight.dim() != 2
        or hidden.shape[-1:] != weight.shape[1:]
        or (bias is not None and bias.shape != weight.shape[:1])
    ):
        shapes = [list(tensor.shape) for tensor in (hidden, weight, bias) if tensor is not None]
        raise ValueError(
            f"hidden, weight and bias must have shapes [..., h], [classes, h] and [classes], not {shapes}"
        )


def _product_type(hidden: Tensor, weight: Tensor) -> torch.dtype:
    """What `F.linear` would round them to."""
    side = "cuda" if hidden.is_cuda else "cpu"
    if torch.is_autocast_enabled(side) and torch.float64 not in (hidden.dtype, weight.dtype):
        return torch.get_autocast_dtype(side)
    if weight.dtype != hidden.dtype:
        raise TypeError(f"hidden is {hidden.dtype} but weight is {weight.dtype}; convert one")
    return hidden.dtype


def linear_loss(
    loss: Loss[...],
    hidden: Tensor,
    weight: Tensor,
    /,
    *operands: Any,
    bias: Tensor | None = None,
    chunk_size: int | None = None,
    **keywords: Any,
) -> Tensor:
    """`loss(F.linear(hidden, weight, bias), *operands, **keywords)` for a row loss, in chunks of rows.

    The rows lie along the last axis. The logits, the result and the sums that make the gradients are in
    float32, or in float64 for double inputs. Every tensor that requires a gradient gets it.

    Args:
        chunk_size: The rows at a time; by default as many as make the logits as large as the weight.
    """
    if not isinstance(loss, Loss):
        raise TypeError(f"linear_loss takes one of lossfold's row losses, not a {type(loss).__name__}")
    _check_layer(hidden, weight, bias)
    if fused.is_transformed():
        raise NotImplementedError("lossfold: linear_loss does not work under torch.func or in forward mode")
    product = _product_type(hidden, weight)
    dtype = means.widened(product)
    if chunk_size is None:
        chunk_size = max(weight.shape[1] * product.itemsize // dtype.itemsize, _LEAST_CHUNK)
    elif (chunk_size := operator.index(chunk_size)) < 1:
        raise ValueError(f"chunk_size must be at least 1, not {chunk_size}")

    rows = hidden.shape[:-1]
    logits = hidden.new_empty((), dtype=dtype).expand(*rows, weight.shape[0])
    try:
        call = loss._describe(logits, *operands, axis=-1, **keywords)
    except TypeError as error:
        loss._blame_keyword(error, keywords, "bias", "chunk_size")
        if "'axis'" not in str(error):
            raise
        raise TypeError("linear_loss takes a row loss, and no axis: its rows lie along the last") from None
    position = [array is logits for array in call.arrays].index(True)
    if not call.recipe.functor.is_row(position):
        raise NotImplementedError("lossfold: linear_loss needs a loss whose first operand is a whole row")
    if call.class_group is not None:
        raise NotImplementedError("lossfold: linear_loss takes no class_group")
    if not all(isinstance(array, Tensor | int | float) for array in call.arrays):
        raise TypeError("linear_loss takes tensors and numbers")
    recipe, arrays, group, _ = fold.prepared(call)

    others = _by_row(recipe, arrays, rows)
    each = Recipe(*recipe.unreduced()[:8], -1, recipe.ignored)
    tensors, *options = ops.packed(each, others[:position] + others[position + 1 :], dtype)
    inputs = (hidden.reshape(math.prod(rows), hidden.shape[-1]), weight, bias, *tensors)
    is_sum = recipe.reduction != NONE and not recipe.dims and not recipe.keepdim
    sweep = _Sweep(_wanted(inputs), chunk_size, product, tuple(options), position)
    total: Tensor = _LinearLoss.apply(sweep, is_sum, *inputs)
    if not is_sum:
        total = total.view(rows)
        if recipe.reduction == NONE:
            return total
        total = total.sum(recipe.dims or None, recipe.keepdim)
    kept = fused.reduce(*means.divisor_call(recipe, arrays), dtype) if recipe.reduction == MEAN else None
    return means.finish(total, kept, group)
