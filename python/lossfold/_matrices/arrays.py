"""Converts other libraries' arrays to the tensors that a kernel matrix works on."""

import importlib
from typing import Any

import torch
from torch import Tensor

from .._arrays.array_like import as_array, is_array
from .._arrays.views import is_masked_array
from .._compile.call import Array


def as_tensor(array: Array, name: str, like: Tensor | None = None) -> Tensor:
    """Returns a tensor unchanged, and converts any other array, without a copy if possible.

    A converted array gets the dtype and device of `like`. Without `like`, float32 stays and all else becomes
    float64. Errors call the array `name`.
    """
    if isinstance(array, Tensor):
        if array.layout != torch.strided or array.is_nested:
            raise NotImplementedError(f"{name} must be a dense tensor, not sparse or nested")
        return array
    tensor = torch.from_numpy(_as_floats(array, name))
    return tensor if like is None else tensor.to(like)


def has_tensor(*given: object) -> bool:
    return any(isinstance(each, Tensor) for each in given)


def _as_floats(array: Array, name: str) -> Any:
    found = f"{type(array).__module__}.{type(array).__name__}".removeprefix("builtins.")
    if hasattr(array, "__cuda_array_interface__"):
        raise TypeError(
            f"{name} on a GPU must be a PyTorch tensor, not {found}; convert with torch.as_tensor"
        )
    if not is_array(array) and not isinstance(array, list | tuple | range):
        raise TypeError(f"{name} must be an array, not {found}")
    numpy = importlib.import_module("numpy")
    if is_masked_array(array) and numpy.ma.is_masked(array):
        raise ValueError(f"{name} may have no masked items; leave those points out")
    items = as_array(numpy.asarray(as_array(array)))
    if items.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {items.dtype}")
    element = numpy.float32 if items.dtype.type is numpy.float32 else numpy.float64
    items = numpy.require(items, element, ["ALIGNED", "WRITEABLE"])
    return items.copy() if min(items.strides, default=0) < 0 else items
