"""Wraps other libraries' arrays as tensors, without a copy, and orders their streams with PyTorch's."""

import ctypes
from collections.abc import Callable
from numbers import Real
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._arrays.head import Head
from .._arrays.labels import check_call
from .._arrays.views import View, in_stream_order, view_of, without_masked_arrays
from .._compile.call import Call
from .._compile.elements import CPP_TYPES
from .._compile.plans import HOST

_Result = TypeVar("_Result")


def is_foreign(array: object) -> bool:
    return not isinstance(array, Tensor | Real | Head)


def _as_tensor(view: View) -> Tensor:
    """The tensor is only read, so the array may be read-only. Negative strides cost a copy."""
    if view.element not in CPP_TYPES:
        raise NotImplementedError(f"lossfold: an array must be real, not {view.element}")
    dtype: torch.dtype = getattr(torch, view.element)
    device = torch.device("cpu") if view.device == HOST else torch.device("cuda", view.device)
    if 0 in view.shape:
        return torch.empty(view.shape, dtype=dtype, device=device)
    reaches = [
        (extent - 1) * stride * dtype.itemsize
        for extent, stride in zip(view.shape, view.strides, strict=True)
    ]
    address, size = (
        view.address + sum(min(reach, 0) for reach in reaches),
        sum(map(abs, reaches)) + dtype.itemsize,
    )
    if view.device == HOST:
        memory: Any = (ctypes.c_byte * size).from_address(address)
        memory.owner = view.owner
        flat = torch.frombuffer(memory, dtype=dtype)
    else:
        interface = {"version": 2, "shape": (size,), "typestr": "|u1", "data": (address, False)}
        flat = torch.as_tensor(
            SimpleNamespace(__cuda_array_interface__=interface, owner=view.owner), device=device
        ).view(dtype)
    tensor = flat.as_strided(view.shape, [abs(stride) for stride in view.strides])
    backward = [axis for axis, reach in enumerate(reaches) if reach < 0]
    return tensor.flip(backward) if backward else tensor


def call_with_tensors(function: Callable[[Call], _Result], call: Call) -> _Result:
    check_call(call)
    call = without_masked_arrays(call)
    views = {i: view_of(array) for i, array in enumerate(call.arrays) if is_foreign(array)}
    device = max((view.device for view in views.values()), default=HOST)
    # Autograd cannot see the other library change an array before the backward pass, so it gets copies.
    is_recorded = torch.is_grad_enabled() and any(
        isinstance(array, Head) or getattr(array, "requires_grad", False) for array in call.arrays
    )
    with in_stream_order(
        list(views.values()), 0 if device == HOST else torch.cuda.current_stream(device).cuda_stream
    ):
        tensors = {
            i: _as_tensor(view).clone() if is_recorded else _as_tensor(view) for i, view in views.items()
        }
        return function(
            call._replace(arrays=tuple(tensors.get(i, array) for i, array in enumerate(call.arrays)))
        )
