"""`linear_loss`: a linear layer and a row loss, without ever holding all the logits."""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from .._compile.call import MEAN, NONE, Recipe
from .._torch import fold, fused, means, ops
from .._torch.launch import Arrays
from .._torch.linear_autograd import LinearLoss, Sweep, needs_gradients
from .loss import Loss

_LEAST_CHUNK = 1024  # With fewer rows, reading the weight would limit a GPU's matrix products.
_REALS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _by_row(recipe: Recipe, arrays: Arrays, rows: torch.Size) -> Arrays:
    """Flattens each tensor's leading axes into one. That axis has length 1 if all rows share the tensor."""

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
    """The type to which `F.linear` would round its operands."""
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
        loss: A row loss, from the library or from `row_loss`, whose first operand is the logits.
        hidden: Of shape (..., features).
        weight: Of shape (classes, features).
        operands: The loss's other operands, such as labels. `keywords` go to the loss too.
        bias: Of shape (classes,).
        chunk_size: The number of rows whose logits exist at once. By default they take as much memory as
            the weight.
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
    if call.recipe.reductions:
        raise NotImplementedError(f"lossfold: linear_loss takes one result, but {loss.__name__} has several")
    if call.class_group is not None:
        raise NotImplementedError("lossfold: linear_loss takes no class_group")
    if not all(isinstance(array, Tensor | int | float) for array in call.arrays):
        raise TypeError("linear_loss takes tensors and numbers")
    recipe, arrays, group, _ = fold.prepared(call)

    others = _by_row(recipe, arrays, rows)
    each = recipe.unreduced().replace(axis=-1)
    tensors, *packed = ops.packed(each, others[:position] + others[position + 1 :], dtype)
    inputs = (hidden.reshape(math.prod(rows), hidden.shape[-1]), weight, bias, *tensors)
    is_sum = recipe.reduction != NONE and not recipe.dims and not recipe.keepdim
    sweep = Sweep(needs_gradients(inputs), chunk_size, product, position, tuple(packed))
    total: Tensor = LinearLoss.apply(sweep, is_sum, *inputs)
    if not is_sum:
        total = total.view(rows)
        if recipe.reduction == NONE:
            return total
        total = total.sum(recipe.dims or None, recipe.keepdim)
    kept = fused.reduce(*means.divisor_call(recipe, arrays), dtype) if recipe.reduction == MEAN else None
    return means.finish(total, kept, group)
