"""The kernels as registered operators, for torch.compile and whatever else watches the dispatcher."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _C
from ._options import NONE, Loss


def broadcast_shape(*tensors: Tensor | None) -> torch.Size:
    shape: torch.Size = torch.broadcast_shapes(*(tensor.shape for tensor in tensors if tensor is not None))
    return shape


def _variables(operands: Sequence[Tensor], weight: Tensor | None) -> list[Tensor]:
    return [*operands] if weight is None else [*operands, weight]


def _bind(operands: list[Tensor], weight: Tensor | None, mask: Tensor | None, *options: Any) -> _C.Call:
    *loss, ignore_nan, reduction, dims, dtype = options
    return _C.Call(tuple(loss), operands, weight, mask, ignore_nan, reduction, dims or [], dtype)


_ARGUMENTS = (
    "Tensor[] operands, Tensor? weight, Tensor? mask, str name, int link, int constant, float eps, "
    "float total_weight, bool ignore_nan, int reduction, int[]? dims, ScalarType dtype"
)


@torch.library.custom_op("lossfold::loss", mutates_args=(), schema=f"({_ARGUMENTS}) -> Tensor")
def loss_op(*arguments: Any) -> Tensor:
    with torch.no_grad():
        return _bind(*arguments).apply()


@torch.library.custom_op(
    "lossfold::loss_backward",
    mutates_args=(),
    schema=f"(Tensor upstream, bool[] wanted, {_ARGUMENTS}) -> Tensor[]",
)
def backward_op(upstream: Tensor, wanted: list[bool], *arguments: Any) -> list[Tensor]:
    """The gradients of those operands, and the weight, that are wanted."""
    return _bind(*arguments).gradients(upstream, sum(flag << i for i, flag in enumerate(wanted)))


@loss_op.register_fake
def _(operands: list[Tensor], weight: Tensor | None, mask: Tensor | None, *options: Any) -> Tensor:
    *_, reduction, dims, dtype = options
    tensors = [tensor for tensor in (*operands, weight, mask) if tensor is not None]
    placed = next((tensor for tensor in tensors if not tensor.is_cpu), tensors[0])
    elements = placed.new_empty(broadcast_shape(*tensors), dtype=dtype)
    return elements if reduction == NONE else elements.sum(dims, dtype=dtype)


@backward_op.register_fake
def _(
    upstream: Tensor, wanted: list[bool], operands: list[Tensor], weight: Tensor | None, *_: Any
) -> list[Tensor]:
    return [
        torch.empty_like(tensor)
        for tensor, flag in zip(_variables(operands, weight), wanted, strict=True)
        if flag
    ]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    operands, weight, mask, *ctx.options = inputs
    ctx.save_for_backward(*operands, weight, mask)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
    *operands, weight, mask = ctx.saved_tensors
    wanted = [*ctx.needs_input_grad[0], *(() if weight is None else (ctx.needs_input_grad[1],))]
    computed = iter(backward_op(upstream, wanted, operands, weight, mask, *ctx.options))
    gradients = [next(computed) if flag else None for flag in wanted]
    by_weight = None if weight is None else gradients.pop()
    return gradients, by_weight, None, *(None for _ in ctx.options)


loss_op.register_autograd(_backward, setup_context=_save)


def run(
    loss: Loss,
    operands: Sequence[Tensor],
    weight: Tensor | None,
    mask: Tensor | None,
    ignore_nan: bool,
    reduction: int,
    dims: list[int],
    dtype: torch.dtype,
) -> Tensor:
    """One differentiable pass. Its mean divides by the number of elements, kept or not."""
    tensors = tuple(tensor for tensor in (*operands, weight, mask) if tensor is not None)
    if not torch.compiler.is_compiling() and _C.is_direct(tensors):
        return _C.Call(loss, operands, weight, mask, ignore_nan, reduction, dims, dtype).apply()

    if not dims and any(tensor.dim() > _C.max_rank for tensor in tensors):
        shape = broadcast_shape(*tensors)
        operands = [tensor.expand(shape).flatten() for tensor in operands]
        weight, mask = (
            None if tensor is None else tensor.expand(shape).flatten() for tensor in (weight, mask)
        )
        flat = run(loss, operands, weight, mask, ignore_nan, reduction, dims, dtype)
        return flat.view(shape) if reduction == NONE else flat

    # Autograd would take an empty list for a list of tensors.
    result: Tensor = loss_op([*operands], weight, mask, *loss, ignore_nan, reduction, dims or None, dtype)
    return result
