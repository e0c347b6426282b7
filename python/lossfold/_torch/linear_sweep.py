"""The operator under `linear_loss`: logits, their loss and its gradients, a chunk of rows at a time.

Logits, and every sum, are in float32 or float64. Only the matrix products' operands may have 16 bits.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .._compile.call import ROW
from . import launch, ops

LAYER = 3  # The hidden state, the weight and the bias come before the loss's other tensors.


def _operand_type(product: torch.dtype, dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """`product`, where the device can multiply it into a result of the wider `dtype`."""
    if device.type != "cuda":
        return dtype
    return dtype if product == torch.bfloat16 and torch.cuda.get_device_capability(device)[0] < 8 else product


def _multiply(result: Tensor, a: Tensor, b: Tensor, adds: bool = False) -> None:
    if a.dtype == result.dtype:
        result.addmm_(a, b, beta=int(adds))
    else:
        torch.addmm(result, a, b, out_dtype=result.dtype, beta=int(adds), out=result)


def _part(tensor: Tensor, rows: slice) -> Tensor:
    """A tensor with one row serves them all."""
    return tensor if tensor.shape[0] == 1 else tensor[rows]


class _LayerGradients:
    """Turns each chunk's slopes, which are the gradient by its logits, into the layer's gradients."""

    def __init__(self, weight: Tensor, wanted: list[bool], gradients: list[Tensor]) -> None:
        self._weight = weight
        self._by_hidden, self._by_weight, self._by_bias = (
            gradient if is_wanted else None for gradient, is_wanted in zip(gradients, wanted, strict=True)
        )
        # Small slopes would underflow in float16. So they are counted in a unit that follows the largest.
        is_half = weight.dtype == torch.float16
        self._unit = weight.new_full((), 2.0**-100, dtype=torch.float32) if is_half else None

    def add(self, rows: slice, state: Tensor, slopes: Tensor) -> None:
        if self._by_bias is not None:
            self._by_bias += slopes.sum(0)
        if self._by_hidden is None and self._by_weight is None:
            return
        slopes = self._narrowed(slopes, is_first=rows.start == 0)
        # A row that was dropped has slopes of zero, which would not hide a NaN in the other operand.
        is_idle = ~slopes.any(1, keepdim=True)
        if self._by_hidden is not None:
            by_state = self._by_hidden[rows]
            _multiply(by_state, slopes, self._weight)
            by_state.masked_fill_(is_idle, 0)
            if self._unit is not None:
                by_state *= self._unit
        if self._by_weight is not None:
            _multiply(self._by_weight, slopes.T, state.masked_fill(is_idle, 0), adds=rows.start > 0)

    def finish(self) -> None:
        if self._by_weight is not None and self._unit is not None:
            launch.rescale(self._by_weight, self._unit)

    def _narrowed(self, slopes: Tensor, is_first: bool) -> Tensor:
        if self._unit is None:
            return slopes.to(self._weight.dtype)
        largest = torch.linalg.vector_norm(slopes, math.inf, 1).nan_to_num(0, 0).max()
        earlier, self._unit = self._unit, torch.maximum(self._unit, largest * 2.0**-15)
        if self._by_weight is not None and not is_first:
            launch.rescale(self._by_weight, earlier / self._unit)
        return torch.div(slopes, self._unit, out=torch.empty_like(slopes, dtype=torch.float16))


def empty_results(
    hidden: Tensor, weight: Tensor, tensors: list[Tensor], wanted: list[bool], dtype: torch.dtype
) -> list[Tensor]:
    """For each row's loss, and for a gradient for each flag of `wanted`; that has no elements if false."""
    shapes = (hidden.shape, weight.shape, weight.shape[:1], *(tensor.shape for tensor in tensors))
    gradients = [shape if is_wanted else (0,) for shape, is_wanted in zip(shapes, wanted, strict=False)]
    return [hidden.new_empty(shape, dtype=dtype) for shape in (hidden.shape[:1], *gradients)]


def _sweep(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    upstream: Tensor | None,
    wanted: list[bool],
    chunk: int,
    product: torch.dtype,
    *call: Any,
    position: int = -1,
) -> list[Tensor]:
    """The gradients are those of the rows' sum, or else there is an `upstream` for each row, and no loss.

    `call` lacks the logits, whose `position` is by default that of its first row. `product` is the type that
    the hidden state and the weight are rounded to.
    """
    recipe, others, dtype = ops.unpacked(*call)
    position = recipe.functor.kinds.index(ROW) if position < 0 else position
    results = losses, *gradients = empty_results(hidden, weight, call[0], wanted, dtype)
    count = hidden.shape[0]
    for result in results if count == 0 else (losses, *gradients[LAYER - 1 :]):
        result.zero_()
    if count == 0:
        return results

    places = [i + (i >= position) for i, array in enumerate(others) if isinstance(array, Tensor)]
    by_others = {
        place: gradient
        for place, gradient, is_wanted in zip(places, gradients[LAYER:], wanted[LAYER:], strict=False)
        if is_wanted
    }
    learns_layer = any(wanted[:LAYER])
    variables = tuple(sorted([*by_others, position] if learns_layer else by_others))

    operand = _operand_type(product, dtype, hidden.device)
    weight = weight.to(product).to(operand)
    layer = _LayerGradients(weight, wanted[:LAYER], gradients[:LAYER])
    buffer = hidden.new_empty((min(chunk, count), weight.shape[0]), dtype=dtype)
    for begin in range(0, count, chunk):
        rows = slice(begin, begin + chunk)
        state = hidden[rows].to(product).to(operand)
        logits = buffer[: state.shape[0]]
        _multiply(logits, state, weight.T)
        if bias is not None:
            logits += bias

        arrays = [launch.readable(_part(a, rows)) if isinstance(a, Tensor) else a for a in others]
        arrays.insert(position, logits)
        for place in by_others:
            arrays[place] = arrays[place].to(dtype)  # A gradient has its operand's type.
        # The slopes take the logits' place.
        found = {i: logits if i == position else torch.empty_like(arrays[i]) for i in variables}
        scale = None if upstream is None else launch.readable(upstream[rows])
        value, _ = launch.evaluate(
            recipe, tuple(arrays), dtype, variables, scale, gradients=tuple(found.values())
        )

        if value is not None:
            losses[rows] = value
        for place, gradient in by_others.items():
            _part(gradient, rows).add_(found[place])
        layer.add(rows, state, logits)
    layer.finish()
    return results


def _sweep_without_autocast(hidden: Tensor, *rest: Any, position: int = -1) -> list[Tensor]:
    with torch.no_grad(), torch.autocast(hidden.device.type, enabled=False):
        return _sweep(hidden, *rest, position=position)


ops.define(
    "linear_sweep",
    "(Tensor hidden, Tensor weight, Tensor? bias, Tensor? upstream, bool[] wanted, int chunk, "
    f"ScalarType product, {ops.CALL}, *, int position=-1) -> Tensor[]",
    _sweep_without_autocast,
    lambda hidden, weight, bias, upstream, wanted, chunk, product, *call, position=-1: empty_results(
        hidden, weight, call[0], wanted, call[3]
    ),
)
