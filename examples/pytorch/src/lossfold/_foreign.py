"""Arrays of other libraries, read in place and in stream order."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

_LEGACY_DEFAULT_STREAM = 1  # As the CUDA array interface spells it.


def any_foreign(arrays: Sequence[object]) -> bool:
    return not all(array is None or isinstance(array, Tensor) for array in arrays)


def _as_tensor(array: Any) -> Tensor:
    if any(stride < 0 for stride in getattr(array, "strides", None) or ()):
        raise ValueError(f"PyTorch cannot view an array with the negative strides {array.strides}; copy it")
    if hasattr(array, "__dlpack__"):
        return from_dlpack(array)  # The producer makes the current stream wait for its work.
    if hasattr(array, "__cuda_array_interface__"):
        return torch.as_tensor(array)
    raise TypeError(
        f"expected a Tensor, or an array with DLPack or the CUDA array interface, not {type(array).__name__}"
    )


def _producer_stream(array: Any, device: torch.device) -> torch.cuda.Stream | None:
    handle = getattr(array, "__cuda_array_interface__", {}).get("stream")
    if handle is None:
        return None
    if handle == _LEGACY_DEFAULT_STREAM:
        return torch.cuda.default_stream(device)
    return torch.cuda.ExternalStream(handle, device)


def call_with_tensors(function: Callable[..., Tensor], arrays: Sequence[Any]) -> Tensor:
    """`function(*arrays)`, after the work that their producers have queued and before any later work."""
    tensors = [array if array is None or isinstance(array, Tensor) else _as_tensor(array) for array in arrays]
    streams = [
        (torch.cuda.current_stream(tensor.device), _producer_stream(array, tensor.device))
        for array, tensor in zip(arrays, tensors, strict=True)
        if tensor is not None and tensor is not array and tensor.is_cuda
    ]
    for ours, theirs in streams:
        if theirs is not None:
            ours.wait_stream(theirs)
    result = function(*tensors)
    for ours, theirs in streams:
        if theirs is None:
            ours.synchronize()  # Nothing else keeps an unknown stream from reusing the memory.
        else:
            theirs.wait_stream(ours)
    return result
