"""The losses' arguments, and their translation into what the kernels take."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

import torch
from torch import Tensor


class _DLPackArray(Protocol):
    def __dlpack_device__(self) -> Any: ...


class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


Array: TypeAlias = Tensor | _DLPackArray | _CudaArray
Link: TypeAlias = Literal["log", "identity", "softplus"]
Constant: TypeAlias = Literal["none", "stirling", "exact", "deviance"]
Dim: TypeAlias = int | Sequence[int] | None
if TYPE_CHECKING:
    Group: TypeAlias = torch.distributed.ProcessGroup | None
else:
    Group = Any  # PyTorch may be built without torch.distributed.

# The kernels' name, link, constant, eps and total weight. A named tuple would slow every small call.
Loss: TypeAlias = tuple[str, int, int, float, float]

# The values of at::Reduction, lossfold::link and lossfold::constant.
NONE, MEAN, SUM = 0, 1, 2
REDUCTIONS = {"none": NONE, "mean": MEAN, "sum": SUM}
LINKS = {"log": 0, "identity": 1, "softplus": 2}
CONSTANTS = {"none": 0, "stirling": 1, "exact": 2, "deviance": 3}


def named_loss(name: str) -> Loss:
    return (name, 0, 0, 0.0, 0.0)


def code_of(value: str, codes: dict[str, int], argument: str) -> int:
    if value not in codes:
        raise ValueError(f"{value} is not a valid value for {argument}; expected one of {', '.join(codes)}")
    return codes[value]


def non_negative(value: float, argument: str) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{argument} must be finite and at least 0, but is {value}")
    return value


def reduced_dims(dim: Dim, reduction: int, group: Group) -> list[int]:
    """The axes to reduce; empty for all."""
    if reduction == NONE and (dim is not None or group is not None):
        raise ValueError("dim and group need the reduction 'sum' or 'mean', not 'none'")
    if dim is None:
        return []
    return [dim] if isinstance(dim, int) else list(dim)


def result_type(operands: Sequence[Tensor]) -> torch.dtype:
    """`lossfold::pytorch::result_type`, in a form that torch.compile can trace."""
    counted = operands if len(operands) == 1 or operands[-1].is_floating_point() else operands[:-1]
    deciding = [tensor for tensor in counted if tensor.dim() > 0] or counted
    dtypes = [
        tensor.dtype if tensor.is_floating_point() else torch.get_default_dtype() for tensor in deciding
    ]
    if torch.is_autocast_enabled("cuda" if any(tensor.is_cuda for tensor in operands) else "cpu"):
        dtypes.append(torch.float32)
    return functools.reduce(torch.promote_types, dtypes)
