"""The operator under `linear_loss`: logits, their loss and its gradients, a chunk of rows at a time.

Logits, and every sum, are in float32 or float64. Only the matrix products' operands may have 16 bits.
"""

import math
from typing import Any

import torch
from torch import Tensor

from . import launch, ops

LAYER = 3  # The number of the layer's tensors (hidden state, weight, bias), which precede the loss's.


def _operand_type(product: torch.dtype, dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """`product` if the device can multiply such matrices into a result of `dtype`, and otherwise `dtype`."""
    if device.type != "cuda":
        return dtype
    return dtype if product == torch.bfloat16 and torch.cuda.get_device_capability(device)[0] < 8 else product


def _multiply(result: Tensor, a: Tensor, b: Tensor, adds: bool = False) -> None:
    if a.dtype == result.dtype:
        result.addmm_(a, b, beta=int(adds))
    else:
        torch.addmm(result, a, b, out_dtype=result.dtype, beta=int(adds), out=result)


def _part(tensor: Tensor, rows: slice) -> Tensor:
    """The chunk's rows of a tensor. A tensor with one row is shared by all rows."""
    return tensor if tensor.shape[0] == 1 else tensor[rows]


class _LayerGradients:
    """Turns each chunk's slopes, which are the gradient by its logits, into the layer's gradients."""

    def __init__(self, weight: Tensor, wanted: list[bool], gradients: list[Tensor]) -> None:
        self._weight = weight
        self._by_hidden, self._by_weight, self._by_bias = (
            gradient if is_wanted else None for gradient, is_wanted in zip(gradients, wanted, strict=True)
        )
        # Small slopes would underflow in float16. So they are divided by a unit that tracks the largest.
        is_half = weight.dtype == torch.float16
        self._unit = weight.new_full((), 2.0**-100, dtype=torch.float32) if is_half else None

    def add(self, rows: slice, state: Tensor, slopes: Tensor) -> None:
        if self._by_bias is not None:
            self._by_bias += slopes.sum(0)
        if self._by_hidden is None and self._by_weight is None:
            return
        slopes = self._narrowed(slopes, is_first=rows.start == 0)
        # A dropped row has slopes of zero, but zero times a NaN in the product's other operand is NaN.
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
    """Uninitialized tensors for the rows' losses and for each gradient. An unwanted gradient is empty."""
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
    position: int,
    *call: Any,
) -> list[Tensor]:
    """Each row's loss and the gradients of their sum. Given an `upstream` for each row, only the gradients.

    `call` lacks the logits, which belong at `position` among its arrays. `product` is the type to which the
    hidden state and the weight are rounded.
    """
    recipe, others, dtype = ops.unpacked(*call)
    results = losses, *gradients = empty_results(hidden, weight, launch.tensors_of(others), wanted, dtype)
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
        # The slopes overwrite the logits.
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


def _sweep_without_autocast(hidden: Tensor, *rest: Any) -> list[Tensor]:
    with torch.no_grad(), torch.autocast(hidden.device.type, enabled=False):
        return _sweep(hidden, *rest)


def _fake_sweep(
    hidden: Tensor, weight: Tensor, bias: Any, upstream: Any, wanted: list[bool], *rest: Any
) -> list[Tensor]:
    _chunk, _product, _position, *call = rest
    _, others, dtype = ops.unpacked(*call)
    return empty_results(hidden, weight, launch.tensors_of(others), wanted, dtype)


linear_sweep = ops.define(
    "linear_sweep.v1",
    "(Tensor hidden, Tensor weight, Tensor? bias, Tensor? upstream, bool[] wanted, int chunk, "
    f"ScalarType product, int position, {ops.CALL}) -> Tensor[]",
    _sweep_without_autocast,
    _fake_sweep,
)
