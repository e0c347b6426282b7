"""Other libraries' arrays, as addresses and strides."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _C
from .._compile.call import Array, Call
from .._compile.plans import HOST
from .array_like import as_array

DEFAULT_STREAM = 1  # The legacy default stream's number in DLPack, the CUDA array interface and CUDA.

_INTERFACE_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_BOOL = 6
_DLPACK_ON_HOST = {1: True, 2: False, 3: True, 13: False}  # CPU, CUDA, pinned and managed memory.


@dataclass
class View:
    """An array's memory, with what the extension module reads of tensors: data_ptr, shape and stride."""

    owner: Any  # Keeps the memory alive.
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    element: str
    device: int
    stream: int | None  # The stream on which the array's library uses it, if that is known.

    def data_ptr(self) -> int:
        return self.address

    def stride(self) -> tuple[int, ...]:
        return self.strides


def _row_major(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1]
    for extent in reversed(shape):
        strides.append(strides[-1] * extent)
    return tuple(reversed(strides[:-1]))


def _from_interface(array: Any, interface: dict[str, Any], on_host: bool) -> View:
    code = interface["typestr"]
    size = int(code[2:].partition("[")[0] or 8)
    if code[0] == (">" if sys.byteorder == "little" else "<"):
        raise ValueError(f"an array of {code} is not in this machine's byte order; convert it")
    if interface.get("mask") is not None:
        raise TypeError("an array interface's mask is not supported; pass it as mask=")
    shape, strides = tuple(interface["shape"]), interface.get("strides")
    if any(stride % size for stride in strides or ()):
        raise ValueError(f"an array's strides, {strides}, are not multiples of its elements' size; copy it")
    kind = _INTERFACE_KINDS.get(code[1])
    address = int(interface["data"][0] or 0)
    return View(
        array,
        address,
        shape,
        tuple(stride // size for stride in strides) if strides else _row_major(shape),
        f"{kind}{8 * size}" if kind else "bool" if code[1] == "b" else str(getattr(array, "dtype", code)),
        HOST if on_host else _C.device_of(address),
        interface.get("stream"),
    )


def _from_dlpack(array: Any) -> View:
    place, device = array.__dlpack_device__()
    if place not in _DLPACK_ON_HOST:
        raise NotImplementedError(
            f"an array must be on the CPU or a CUDA device, not on DLPack's device {place}"
        )
    on_host = _DLPACK_ON_HOST[place]
    stream = {} if on_host else {"stream": DEFAULT_STREAM}
    try:
        capsule = array.__dlpack__(max_version=(1, 0), **stream)
    except TypeError:  # As DLPack asks of consumers, for producers from before its version 1.
        capsule = array.__dlpack__(**stream)
    address, shape, strides, kind, bits = _C.read_dlpack(capsule)
    element = "bool" if (kind, bits) == (_DLPACK_BOOL, 8) else f"{_DLPACK_KINDS.get(kind, 'other')}{bits}"
    return View(
        capsule,
        address,
        tuple(shape),
        tuple(strides) or _row_major(shape),
        element,
        HOST if on_host else device,
        None,
    )


def is_in_memory(tensor: Any) -> bool:
    """Whether a PyTorch tensor's values lie at its address.

    A lazy negation's do not. A zero tensor, a meta tensor and the wrappers of `torch.func` have no memory:
    asking for their address fails, or gives their offset from null.
    """
    try:
        return tensor.data_ptr() != tensor.storage_offset() * tensor.element_size() and not tensor.is_neg()
    except RuntimeError:
        return False


def view_of(array: Any) -> View:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        if not is_in_memory(array):
            array = torch.empty_like(array).copy_(array)  # DLPack would lose the sign of a lazy negation.
    else:
        array = as_array(array)
    on_device = getattr(array, "__cuda_array_interface__", None)
    has_dlpack = hasattr(array, "__dlpack__")
    # The interface names the stream to synchronize with only from version 3 on.
    if on_device is not None and ("stream" in on_device or not has_dlpack):
        return _from_interface(array, on_device, on_host=False)
    if isinstance(getattr(array, "__array_interface__", {}).get("data"), tuple):
        return _from_interface(array, array.__array_interface__, on_host=True)
    if has_dlpack:
        return _from_dlpack(array)
    given = "None" if array is None else type(array).__name__
    raise TypeError(
        f"expected a Tensor, a number, or an array with DLPack, an array interface or __array__, not {given}"
    )


def shape_of(array: Any) -> tuple[int, ...]:
    return tuple(array.shape) if hasattr(array, "shape") else view_of(array).shape


@contextlib.contextmanager
def in_stream_order(views: Sequence[View], stream: int) -> Iterator[None]:
    """Orders the block's work on `stream` between the earlier and the later work on the views' streams."""
    producers = {(view.device, view.stream) for view in views if view.device != HOST}
    for device, theirs in producers:
        _C.order_streams(device, theirs or DEFAULT_STREAM, stream)
    yield
    for device, theirs in producers:
        if theirs is None:
            _C.synchronize(device, stream)  # Otherwise the unknown stream could reuse the memory early.
        else:
            _C.order_streams(device, stream, theirs)


def is_masked_array(array: Any) -> bool:
    ma = sys.modules.get("numpy.ma")
    return ma is not None and isinstance(array, ma.MaskedArray)


def without_masked_arrays(call: Call) -> Call:
    """The call with NumPy's masked arrays replaced by plain ones, and their masks merged into its mask."""
    if call.recipe.masked:  # As in pandas, a missing value in a mask drops its element.
        call = call.with_mask(as_array(call.mask(), missing=0), call.recipe.ignore_nan)
    if not any(map(is_masked_array, call.arrays)):
        return call
    ma = sys.modules["numpy.ma"]
    keep: list[Array] = [] if call.mask() is None else [ma.getdata(call.mask()) != 0]
    for position, array in enumerate(call.arrays):
        if ma.is_masked(array):
            if call.recipe.functor.is_row(position):
                raise TypeError("a row cannot be a masked array; fill it, or drop whole rows with mask=")
            keep.append(~array.mask)
    if len(keep) > 1 and not call.recipe.functor.of_rows():
        # Merging the masks would broadcast a column against a vector before the launch could refuse that.
        _C.refuse_all_pairs([getattr(array, "shape", ()) for array in call.arrays], False)
    call = call._replace(
        arrays=tuple(array.data if isinstance(array, ma.MaskedArray) else array for array in call.arrays)
    )
    return (
        call.with_mask(functools.reduce(lambda a, b: a & b, keep), call.recipe.ignore_nan) if keep else call
    )
