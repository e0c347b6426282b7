"""Runs kernels on ordinary tensors: picks a plan and allocates the outputs, below autograd."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cpu, _empty_strided_cuda  # type: ignore[attr-defined]

from .. import _C
from .._arrays.views import is_in_memory
from .._compile import plans
from .._compile.call import NONE, Recipe
from .._compile.call_types import NUMBER
from .._compile.plans import HOST

Arrays: TypeAlias = tuple[Any, ...]  # Tensors on one device, and floats.
# Takes the arrays, and then any tensors for their gradients in a tuple. Returns the value.
Evaluator: TypeAlias = Callable[..., Tensor]

_C.read_directly(Tensor, torch.nn.Parameter)


def element_name(dtype: torch.dtype | None) -> str:
    return NUMBER if dtype is None else str(dtype).removeprefix("torch.")


def elements_of(tensors: Sequence[Tensor] | None) -> tuple[str, ...]:
    return tuple([element_name(tensor.dtype) for tensor in tensors]) if tensors else ()


def number_of(device: torch.device) -> int:
    if device.type not in ("cpu", "cuda"):
        raise NotImplementedError(f"lossfold: tensors must be on the CPU or a CUDA device, not on {device}")
    return device.index if device.type == "cuda" else HOST


def placement(device: torch.device) -> tuple[Callable[[], int], Callable[[int], object] | None]:
    """Two functions: one returns the current stream or the thread count, and one allocates GPU scratch."""
    if device.type != "cuda":
        return torch.get_num_threads, None
    new_storage: Callable[..., object] = torch._C.StorageBase.__new__
    return (
        functools.partial(torch._C._cuda_getCurrentRawStream, device.index),
        functools.partial(new_storage, torch.UntypedStorage, device=device),
    )


class Launcher:
    """A plan, bound to PyTorch's allocator and current stream on one device."""

    def __init__(self, plan: _C.Plan, device: torch.device, dtype: torch.dtype) -> None:
        self.run, self.totaller = plan.run, plan.totaller
        self.result_shape, self.element_shape = plan.result_shape, plan.element_shape
        self.new = functools.partial(torch.empty, dtype=dtype, device=device)
        self.place, self.allocate = placement(device)

    def new_result(self, recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> Tensor:
        if recipe.reduction == NONE:
            return new_elements(arrays, self.result_shape(arrays), dtype)
        return self.new(self.result_shape(arrays) if recipe.dims or recipe.keepdim else ())


@functools.lru_cache(maxsize=1024)
def launcher_for(
    recipe: Recipe,
    types: tuple[torch.dtype | None, ...],
    dtype: torch.dtype,
    device: torch.device,
    wanted: tuple[int, ...] = (),
    takes_upstream: bool = False,
    by: tuple[int, ...] = (),
    written: tuple[str, ...] = (),
) -> Launcher:
    elements, result, number = tuple(map(element_name, types)), element_name(dtype), number_of(device)
    plan = plans.make_plan(
        recipe, elements, result, number, wanted, takes_upstream=takes_upstream, by=by, written=written
    )
    return Launcher(plan, device, dtype)


def tensors_of(arrays: Arrays) -> list[Tensor]:
    return [array for array in arrays if isinstance(array, Tensor)]


def new_elements(arrays: Arrays, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An uninitialized tensor of that shape, in the memory format of an operand that has the shape."""
    for array in arrays:
        if isinstance(array, Tensor) and array.shape == shape:
            return torch.empty_like(array, dtype=dtype)
    return tensors_of(arrays)[0].new_empty(shape, dtype=dtype)


def refuse_all_pairs(shapes: list[list[Any]], of_rows: bool) -> None:
    """Raises for a column against a vector, as the launch would. It adds no guard on symbolic extents."""
    known = [
        [each.node.hint if isinstance(each, torch.SymInt) else each for each in shape] for shape in shapes
    ]
    if not any(None in shape for shape in known):  # Otherwise the check is left to the launch.
        _C.refuse_all_pairs(known, of_rows)


def save_arrays(ctx: Any, arrays: Arrays) -> list[Tensor | None]:
    """Saves an autograd function's tensors and numbers for `saved_arrays`. Returns the saved tensors."""
    ctx.numbers = [None if isinstance(array, Tensor) else array for array in arrays]
    tensors = [array if isinstance(array, Tensor) else None for array in arrays]
    ctx.save_for_backward(*tensors)
    return tensors


def saved_arrays(ctx: Any) -> Arrays:
    pairs = zip(ctx.saved_tensors, ctx.numbers, strict=True)
    return tuple([number if tensor is None else tensor for tensor, number in pairs])


def readable(array: Any) -> Any:
    """The array, or a copy of it if a kernel could not read it at its address."""
    if isinstance(array, Tensor) and not is_in_memory(array):
        return torch.empty_like(array).copy_(array)
    return array


def _types_and_device(arrays: Arrays) -> tuple[tuple[torch.dtype | None, ...], torch.device]:
    types = tuple([None if type(array) is float else array.dtype for array in arrays])
    return types, next(array for array in arrays if type(array) is not float).device


def evaluator_for(recipe: Recipe, arrays: Arrays, dtype: torch.dtype, wanted: tuple[int, ...]) -> Evaluator:
    """`evaluate` for any arrays of these types, on this device while it is current, with at most 8 axes."""
    types, device = _types_and_device(arrays)
    launcher = launcher_for(recipe, types, dtype, device, wanted, False, (), ())
    if not (recipe.reduction == NONE or recipe.dims or recipe.keepdim):
        # torch.compile's allocator takes a third of the dispatcher's time.
        empty = _empty_strided_cuda if device.type == "cuda" else _empty_strided_cpu
        return launcher.totaller(functools.partial(empty, (), (), dtype), launcher.place, launcher.allocate)

    def evaluator(arrays: Arrays, gradients: tuple[Tensor, ...] = ()) -> Tensor:
        value = launcher.new_result(recipe, arrays, dtype)
        launcher.run(arrays, value, gradients, None, launcher.place(), launcher.allocate)
        return value

    return evaluator


def evaluate(
    recipe: Recipe,
    arrays: Arrays,
    dtype: torch.dtype,
    wanted: tuple[int, ...] = (),
    upstream: Tensor | None = None,
    by: tuple[int, ...] = (),
    gradients: tuple[Tensor, ...] | None = None,
) -> tuple[Any, tuple[Tensor, ...]]:
    """Returns the value and the `wanted` gradients. Given an `upstream` gradient, the value is None.

    With `by`, the value is the partial derivative by those one or two arrays. `gradients` are the tensors
    to write to, which may have other types than their operands. They are otherwise allocated.
    """
    types, device = _types_and_device(arrays)
    launcher = launcher_for(
        recipe, types, dtype, device, wanted, upstream is not None, by, elements_of(gradients)
    )
    if gradients is None:
        gradients = tuple([torch.empty_like(arrays[position]) for position in wanted])
    try:
        value = launcher.new_result(recipe, arrays, dtype) if upstream is None else None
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
    """`evaluate` for tensors with more axes than a kernel takes, which costs copies of them."""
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
    """Multiplies a gradient from `evaluate` in place by `upstream`, without synchronizing the stream.

    A factor of 1 touches no memory, and a factor of 0 turns NaN into zero too.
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
