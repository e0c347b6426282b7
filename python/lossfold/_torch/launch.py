"""Runs kernels on ordinary tensors: picks a plan and allocates. It knows no autograd."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cpu, _empty_strided_cuda  # type: ignore[attr-defined]

from .. import _C
from .._compile import plans
from .._compile.call import NONE, Recipe
from .._compile.plans import HOST
from .._compile.source import NUMBER

Arrays: TypeAlias = tuple[Any, ...]  # Tensors on one device, and floats.

_C.read_directly(Tensor)


def element_name(dtype: torch.dtype | None) -> str:
    return NUMBER if dtype is None else str(dtype).removeprefix("torch.")


def number_of(device: torch.device) -> int:
    if device.type not in ("cpu", "cuda"):
        raise NotImplementedError(f"lossfold: tensors must be on the CPU or a CUDA device, not on {device}")
    return device.index if device.type == "cuda" else HOST


def placement(device: torch.device) -> tuple[Callable[[], int], Callable[[int], object] | None]:
    """What gives the current stream or the number of threads, and what allocates a GPU's scratch."""
    if device.type != "cuda":
        return torch.get_num_threads, None
    new_storage: Callable[..., object] = torch._C.StorageBase.__new__
    return (
        functools.partial(torch._C._cuda_getCurrentRawStream, device.index),
        functools.partial(new_storage, torch.UntypedStorage, device=device),
    )


class Launcher:
    """A plan, with what it needs of PyTorch on its device."""

    def __init__(self, plan: _C.Plan, device: torch.device, dtype: torch.dtype) -> None:
        self.run = plan.run
        self.result_shape = plan.result_shape
        self.new = functools.partial(torch.empty, dtype=dtype, device=device)
        # As torch.compile allocates: on the current device, and in a third of the dispatcher's time.
        empty = _empty_strided_cuda if device.type == "cuda" else _empty_strided_cpu
        self.new_number: Callable[[], Tensor] = functools.partial(empty, (), (), dtype)
        self.place, self.allocate = placement(device)
        self.device = number_of(device)

    def total(self, arrays: Arrays, gradients: tuple[Tensor, ...] = ()) -> Tensor:
        """Of a plan for one number, on the CPU or the current GPU."""
        value = self.new_number()
        self.run(arrays, value, gradients, None, self.place(), self.allocate)
        return value


@functools.lru_cache(maxsize=1024)
def launcher_for(
    recipe: Recipe,
    types: tuple[torch.dtype | None, ...],
    dtype: torch.dtype,
    device: torch.device,
    wanted: tuple[int, ...] = (),
    scaled: bool = False,
    by: tuple[int, ...] = (),
) -> Launcher:
    number = number_of(device)
    plan = plans.make_plan(
        recipe, tuple(map(element_name, types)), element_name(dtype), number, wanted, scaled, by
    )
    return Launcher(plan, device, dtype)


def tensors_of(arrays: Arrays) -> list[Tensor]:
    return [array for array in arrays if isinstance(array, Tensor)]


def new_elements(arrays: Arrays, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """For a value of each element, in the memory format of an operand of that shape."""
    tensors = tensors_of(arrays)
    model = next((tensor for tensor in tensors if tensor.shape == shape), None)
    return tensors[0].new_empty(shape, dtype=dtype) if model is None else torch.empty_like(model, dtype=dtype)


def is_in_memory(tensor: Tensor) -> bool:
    """Whether its values lie at its address.

    A lazy negation's do not. A zero tensor, a meta tensor and the wrappers of `torch.func` have no memory:
    asking for their address fails, or gives their offset from null.
    """
    try:
        return tensor.data_ptr() != tensor.storage_offset() * tensor.element_size() and not tensor.is_neg()
    except RuntimeError:
        return False


def readable(array: Any) -> Any:
    """The array as plain memory."""
    if isinstance(array, Tensor) and not is_in_memory(array):
        return torch.empty_like(array).copy_(array)
    return array


def evaluate(
    recipe: Recipe,
    arrays: Arrays,
    dtype: torch.dtype,
    wanted: tuple[int, ...] = (),
    upstream: Tensor | None = None,
    by: tuple[int, ...] = (),
    gradients: tuple[Tensor, ...] | None = None,
) -> tuple[Any, tuple[Tensor, ...]]:
    """The value and the `wanted` gradients, or given an `upstream` gradient those alone.

    With `by`, the value is the derivative by those one or two arrays.
    """
    types = tuple([None if type(array) is float else array.dtype for array in arrays])
    device = next(array for array in arrays if type(array) is not float).device
    launcher = launcher_for(recipe, types, dtype, device, wanted, upstream is not None, by)
    if gradients is None:
        gradients = tuple([torch.empty_like(arrays[position]) for position in wanted])
    try:
        if upstream is not None:
            value = None
        elif recipe.reduction == NONE:
            value = new_elements(arrays, launcher.result_shape(arrays), dtype)
        else:
            value = launcher.new(launcher.result_shape(arrays) if recipe.dims or recipe.keepdim else ())
        launcher.run(arrays, value, gradients, upstream, launcher.place(), launcher.allocate)
    except _C.TooManyAxes:
        if recipe.dims or recipe.keepdim or recipe.functor.of_rows():
            raise
        return _evaluate_flattened(recipe, arrays, dtype, wanted, upstream, by, gradients)
    return value, gradients


def _evaluate_flattened(
    recipe: Recipe,
    arrays: Arrays,
    dtype: torch.dtype,
    wanted: tuple[int, ...],
    upstream: Tensor | None,
    by: tuple[int, ...],
    gradients: tuple[Tensor, ...],
) -> tuple[Any, tuple[Tensor, ...]]:
    shapes = [tensor.shape for tensor in tensors_of(arrays)]
    _C.refuse_all_pairs(shapes, False)
    shape = torch.broadcast_shapes(*shapes)
    flat = tuple(array.expand(shape).flatten() if isinstance(array, Tensor) else array for array in arrays)
    is_unreduced = recipe.reduction == NONE
    if upstream is not None and is_unreduced:
        upstream = upstream.flatten()
    value, found = evaluate(recipe, flat, dtype, wanted, upstream, by)
    for gradient, elements in zip(gradients, found, strict=True):
        gradient.copy_(elements.view(shape).sum_to_size(gradient.shape))
    if value is not None and is_unreduced:
        value = new_elements(arrays, shape, dtype).copy_(value.view(shape))
    return value, gradients


@functools.cache
def _rescaler(gradient: torch.dtype, upstream: torch.dtype, device: int) -> _C.Rescaler:
    return plans.rescaler(element_name(gradient), element_name(upstream), device)


def rescale(gradient: Tensor, upstream: Tensor) -> None:
    """Multiplies a gradient from `evaluate` in place, without waiting.

    A factor of 1 touches no memory, and one of 0 clears NaN too.
    """
    if gradient.is_cuda:
        device = gradient.get_device()
        stream = torch._C._cuda_getCurrentRawStream(device)
        _rescaler(gradient.dtype, upstream.dtype, device).run(
            gradient.data_ptr(), gradient.numel(), upstream.data_ptr(), stream
        )
    elif (factor := upstream.item()) == 0:
        gradient.zero_()
    elif factor != 1:
        gradient.mul_(factor)
