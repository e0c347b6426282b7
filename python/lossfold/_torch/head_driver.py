"""Runs the C++ driver of heads on tensors. It calls back for PyTorch's matrix products, and for the loss."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from .. import _C
from .._compile import plans
from . import launch

Matrix: TypeAlias = tuple[int, int, int, int, int, int]  # The driver's: see python/csrc/heads.cpp.
Tensors: TypeAlias = Sequence[Tensor | None]

# In the order of the driver's `item_type`. It knows integers only by their size.
_TYPES = (
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.int8, torch.int16, torch.int32, torch.int64),
)
_CODES = {dtype: code for code, dtype in enumerate(_TYPES)}
_INTEGER_CODES = {dtype.itemsize: code for dtype, code in _CODES.items() if not dtype.is_floating_point}
_CUBLAS_ALIGNMENT = 8


class Layer(NamedTuple):
    position: int  # Among the loss's operands.
    product: torch.dtype
    tensors: Tensors  # The hidden state, the weight and the bias.
    gradients: Tensors


@functools.cache
def _driver(device: torch.device) -> _C.HeadDriver:
    return plans.head_driver(launch.number_of(device))


def _operand_type(product: torch.dtype, device: torch.device) -> torch.dtype:
    """`product` if the device can multiply such matrices into a wider result, and else the wider type."""
    is_native = device.type == "cuda" and (
        product != torch.bfloat16 or torch.cuda.get_device_capability(device)[0] >= 8
    )
    return product if is_native else torch.promote_types(product, torch.float32)


def _alignment(device: torch.device) -> int:
    return _CUBLAS_ALIGNMENT if device.type == "cuda" else 1


def _multiply(result: Tensor, a: Tensor, b: Tensor, adds: bool) -> None:
    if a.dtype == result.dtype:
        result.addmm_(a, b, beta=int(adds))
    else:
        torch.addmm(result, a, b, out_dtype=result.dtype, beta=int(adds), out=result)


def _spelled(tensor: Tensor | None) -> Matrix | None:
    """A tensor with fewer than two axes is a column."""
    if tensor is None:
        return None
    dtype = tensor.dtype
    if dtype not in _CODES and (dtype.is_floating_point or dtype.is_complex):
        raise NotImplementedError(f"lossfold: an operand must be real, with 16 bits or more, not {dtype}")
    code = _CODES[dtype] if dtype in _CODES else _INTEGER_CODES[dtype.itemsize]
    shape, strides = [*tensor.shape, 1, 1], [*tensor.stride(), 1, 1]
    return tensor.data_ptr(), code, shape[0], shape[1], strides[0], strides[1]


def _tensor_at(
    device: torch.device, matrix: Matrix, dtype: torch.dtype | None = None, axes: int = 2
) -> Tensor:
    """The inverse of `_spelled`. The tensor does not own its memory."""
    address, code, rows, columns, down, across = matrix
    dtype = dtype or _TYPES[code]
    span = (rows - 1) * down + (columns - 1) * across + 1 if rows and columns else 0
    storage = torch._C._construct_storage_from_data_pointer(address, device, span * dtype.itemsize)
    return torch.empty(0, dtype=dtype, device=device).set_(
        storage, 0, (rows, columns)[:axes], (down, across)[:axes]
    )


def run(
    layers: Sequence[Layer],
    inputs: Tensors,
    outputs: Tensors,
    keep: Tensor | None,
    chunk: int,
    loss: Callable[[list[Any], list[Any], list[Any]], None],
) -> None:
    """detail/heads/call_data.hpp explains the arguments. `loss` takes the three lists of a piece."""
    hidden: Any = layers[0].tensors[0]
    device = hidden.device
    tensor_at = functools.cache(functools.partial(_tensor_at, device))  # Most pieces use the same scratch.

    def multiply(result: Matrix, a: Matrix, b: Matrix, adds: bool) -> None:
        _multiply(tensor_at(result), tensor_at(a), tensor_at(b), adds)

    def like(matrices: list[Matrix | None], models: Tensors) -> list[Any]:
        return [
            matrix and tensor_at(matrix)
            if model is None
            else tensor_at(matrix, None if model.is_floating_point() else model.dtype, model.dim())
            for matrix, model in zip(matrices, models, strict=True)
        ]

    def on_piece(
        operands: list[Matrix | None], results: list[Matrix | None], slopes: list[Matrix | None]
    ) -> None:
        loss(like(operands, inputs), like(results, outputs), like(slopes, [None] * len(slopes)))

    described, alive = [], []
    for position, product, tensors, gradients in layers:
        operand = _operand_type(product, device)
        # The driver rounds to the operands' type, which may be wider than the product's.
        rounded = [each if each is None or operand == product else each.to(product) for each in tensors[:2]]
        alive.append(rounded)
        matrices = [_spelled(each) for each in (*rounded, tensors[2], *gradients)]
        described.append(_C.HeadLayer(multiply, _CODES[operand], _alignment(device), matrices, position))
    flags = None if keep is None else keep.expand(hidden.shape[0]).float().contiguous()
    call = _C.HeadCall(
        hidden.shape[0],
        described,
        [_spelled(each) for each in inputs],
        [_spelled(each) for each in outputs],
        0 if flags is None else flags.data_ptr(),
        chunk,
    )
    place, allocate = launch.placement(device)
    _driver(device).run(call, on_piece, place(), allocate)


def scaled(gradient: Tensor, factors: Tensor, dtype: torch.dtype) -> Tensor:
    """`gradient` times a float32 factor for all its rows or for each, rounded once to `dtype`.

    It is overwritten if it has that type. A factor of 0 turns NaN into zero too.
    """
    result = gradient if gradient.dtype == dtype else torch.empty_like(gradient, dtype=dtype)
    factors = factors.contiguous()
    of_rows, of_all = (0, factors.data_ptr()) if factors.numel() == 1 else (factors.data_ptr(), 0)
    place, allocate = launch.placement(gradient.device)
    _driver(gradient.device).scale(_spelled(result), _spelled(gradient), of_rows, of_all, place(), allocate)
    return result
