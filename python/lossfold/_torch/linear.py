"""A linear layer and a row loss, a chunk of rows at a time."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .._call import MEAN, NONE, PARAMETER, ROW, Recipe
from .._loss import Loss
from . import fold, fused, launch, means, ops
from .launch import Arrays

_LEAST_CHUNK = 1024  # Fewer rows would leave a GPU's matrix units waiting for the weight.


def _add_product(total: Tensor, a: Tensor, b: Tensor, is_first: bool) -> None:
    beta = 0 if is_first else 1
    if a.dtype == total.dtype or not a.is_cuda:
        total.addmm_(a.to(total.dtype), b.to(total.dtype), beta=beta)
    else:
        torch.addmm(total, a, b, out_dtype=total.dtype, beta=beta, out=total)


def _results(hidden: Tensor, weight: Tensor, wanted: list[bool], dtype: torch.dtype) -> list[Tensor]:
    """Each row's loss, and the gradients by the hidden state, weight and bias; empty if not wanted."""
    shapes = (hidden.shape, weight.shape, weight.shape[:1])
    return [
        hidden.new_empty(hidden.shape[:1], dtype=dtype),
        *(
            hidden.new_empty(shape if flag else 0, dtype=own)
            for shape, flag, own in zip(shapes, wanted, (hidden.dtype, dtype, dtype), strict=True)
        ),
    ]


def _sweep(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    upstream: Tensor | None,
    wanted: list[bool],
    chunk: int,
    product: torch.dtype,
    *call: Any,
) -> list[Tensor]:
    """The gradients are those of the rows' sum, or else there is an `upstream` for each row, and no loss."""
    recipe, others, dtype = ops.unpacked(*call)
    position = recipe.functor.kinds.index(ROW)
    results = losses, by_hidden, by_weight, by_bias = _results(hidden, weight, wanted, dtype)
    if hidden.shape[0] == 0:
        return [result.zero_() for result in results]
    by_bias.zero_()
    weight = weight.to(product)
    buffer = hidden.new_empty((min(chunk, hidden.shape[0]), weight.shape[0]), dtype=product)
    for begin in range(0, hidden.shape[0], chunk):
        rows = slice(begin, begin + chunk)
        state = hidden[rows].to(product)
        logits = buffer[: state.shape[0]]
        if bias is None:
            torch.mm(state, weight.T, out=logits)
        else:
            torch.addmm(bias.to(product), state, weight.T, out=logits)
        arrays = [launch.readable(array[rows]) if isinstance(array, Tensor) else array for array in others]
        arrays.insert(position, logits)
        # The gradient takes the logits' place.
        variables = (position,) if any(wanted) else ()
        scale = None if upstream is None else launch.readable(upstream[rows])
        value, _ = launch.evaluate(
            recipe, tuple(arrays), dtype, variables, scale, gradients=(logits,) * len(variables)
        )
        losses[rows] = 0 if value is None else value
        if wanted[0]:
            by_hidden[rows] = logits @ weight
        if wanted[1]:
            _add_product(by_weight, logits.T, state, begin == 0)
        if wanted[2]:
            by_bias += logits.sum(0, dtype=dtype)
    return list(results)


def _sweep_without_autocast(hidden: Tensor, *rest: Any) -> list[Tensor]:
    with torch.no_grad(), torch.autocast(hidden.device.type, enabled=False):
        return _sweep(hidden, *rest)


ops.define(
    "linear_sweep",
    "(Tensor hidden, Tensor weight, Tensor? bias, Tensor? upstream, bool[] wanted, int chunk, "
    "ScalarType product, "
    f"{ops.CALL}) -> Tensor[]",
    _sweep_without_autocast,
    lambda hidden, weight, bias, upstream, wanted, chunk, product, *call: _results(
        hidden, weight, wanted, call[3]
    ),
)


class _LinearLoss(torch.autograd.Function):
    """The rows' losses, or their sum. The gradients come with the sum, and backward only scales them."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        is_sum: bool,
        wanted: list[bool],
        options: tuple[Any, ...],
        *tensors: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(hidden, weight, bias, *tensors)
        ctx.options, ctx.wanted = options, wanted
        early = wanted if is_sum else [False] * 3
        losses, *gradients = torch.ops.lossfold.linear_sweep(
            hidden, weight, bias, None, early, *options[:2], list(tensors), *options[2:]
        )
        ctx.early = gradients if is_sum else None
        result: Tensor = losses.sum() if is_sum else losses
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("lossfold: linear_loss has no second derivatives")
        hidden, weight, bias, *tensors = ctx.saved_tensors
        inputs = (hidden, weight, bias)
        if ctx.early is None:
            each = upstream.expand(hidden.shape[0])
            _, *gradients = torch.ops.lossfold.linear_sweep(
                *inputs, each, ctx.wanted, *ctx.options[:2], tensors, *ctx.options[2:]
            )
        elif is_compiling():
            gradients = [gradient * upstream for gradient in ctx.early]
        else:
            # They are handed over, so another pass computes them anew.
            gradients, ctx.early = ctx.early, None
            gradients = [_scaled(*pair, upstream) for pair in zip(gradients, inputs, strict=True)]
        found = [gradient if flag else None for gradient, flag in zip(gradients, ctx.wanted, strict=True)]
        return *found, None, None, None, *(None for _ in tensors)


def _scaled(gradient: Tensor, of: Tensor | None, factor: Tensor) -> Tensor:
    """In the type of its operand, with no other copy."""
    launch.rescale(gradient, factor)
    return gradient if of is None else gradient.to(of.dtype)


def _by_row(recipe: Recipe, arrays: Arrays, rows: torch.Size) -> Arrays:
    """Each tensor with one axis for the rows."""
    count = math.prod(rows)

    def flat(array: Any, is_row: bool) -> Any:
        if not isinstance(array, Tensor):
            return array
        if array.requires_grad and torch.is_grad_enabled():
            raise NotImplementedError(
                "lossfold: linear_loss differentiates by hidden, weight and bias alone; detach the others"
            )
        tail = array.shape[-1:] or (1,) if is_row else ()
        return array.expand((*rows, *tail)).reshape((count, *tail))

    return tuple(flat(array, recipe.functor.is_row(position)) for position, array in enumerate(arrays))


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

    The rows lie along the last axis. The result, and the sum that makes the weight's gradient, are in float32
    or float64.

    Args:
        chunk_size: The rows at a time; by default as many as make the logits as large as the weight.
    """
    if not isinstance(loss, Loss):
        raise TypeError(f"linear_loss takes one of lossfold's row losses, not a {type(loss).__name__}")
    if (
        weight.dim() != 2
        or hidden.shape[-1:] != weight.shape[1:]
        or (bias is not None and bias.shape != weight.shape[:1])
    ):
        shapes = [list(tensor.shape) for tensor in (hidden, weight, bias) if tensor is not None]
        raise ValueError(
            f"hidden, weight and bias must have shapes [..., h], [classes, h] and [classes], not {shapes}"
        )
    chunk = max(weight.shape[1], _LEAST_CHUNK) if chunk_size is None else chunk_size
    if chunk < 1:
        raise ValueError(f"chunk_size must be at least 1, not {chunk}")
    if fused.is_transformed():
        raise NotImplementedError("lossfold: linear_loss does not work under torch.func or in forward mode")
    product = hidden.dtype
    if torch.is_autocast_enabled(hidden.device.type) and product != torch.float64:
        product = torch.get_autocast_dtype(hidden.device.type)
    elif weight.dtype != product:
        raise TypeError(f"hidden is {product} but weight is {weight.dtype}; convert one, or use autocast")

    rows = hidden.shape[:-1]
    logits = hidden.new_empty((), dtype=product).expand(*rows, weight.shape[0])
    try:
        call = loss._describe(logits, *operands, axis=-1, **keywords)
    except TypeError as error:
        if "'axis'" not in str(error):
            raise
        raise TypeError(f"linear_loss takes a row loss, and no axis: {error}") from None
    position = len(call.recipe.functor.kinds) - len(call.recipe.functor.kinds.lstrip(PARAMETER))
    if call.class_group is not None or not call.recipe.functor.is_row(position):
        raise NotImplementedError("lossfold: linear_loss needs a loss whose first operand is a whole row")
    if not all(isinstance(array, Tensor | int | float) for array in call.arrays):
        raise TypeError("linear_loss takes tensors and numbers")
    recipe, arrays, group, _ = fold.prepared(call)

    dtype = means.widened(product)
    others = _by_row(recipe, arrays, rows)
    each = Recipe(*recipe.unreduced()[:8], -1, recipe.ignored)
    tensors, *options = ops.packed(each, others[:position] + others[position + 1 :], dtype)
    wanted = [
        torch.is_grad_enabled() and tensor is not None and tensor.requires_grad
        for tensor in (hidden, weight, bias)
    ]
    is_sum = recipe.reduction != NONE and not recipe.dims and not recipe.keepdim
    total: Tensor = _LinearLoss.apply(
        hidden.reshape(math.prod(rows), hidden.shape[-1]),
        weight,
        bias,
        is_sum,
        wanted,
        (chunk, product, *options),
        *tensors,
    )
    if not is_sum:
        total = total.view(rows)
        if recipe.reduction == NONE:
            return total
        total = total.sum(recipe.dims or None, recipe.keepdim)
    kept = fused.reduce(*means.divisor_call(recipe, arrays), dtype) if recipe.reduction == MEAN else None
    return means.finish(total, kept, group)
