"""The fast path for the usual call. A small call on a GPU is bound by the host, so this runs little Python.

The usual call reduces an elementwise loss to one number, on ordinary tensors that are all float32 or all
float64, on the CPU or the current GPU.
"""

import functools

import torch
from torch import Tensor
from torch._C import (
    _any_requires_grad,
    _are_functorch_transforms_active,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad

from .._arrays.views import is_in_memory
from .._compile.call import NONE, Call, Recipe
from .._compile.plans import HOST
from . import fused, launch

MAX_RANK = 8


@functools.lru_cache(maxsize=1024)
def _step(
    recipe: Recipe, dtype: torch.dtype, device: torch.device, wanted: tuple[int, ...]
) -> fused.Step | None:
    if (
        recipe.reduction == NONE
        or recipe.reductions
        or recipe.dims
        or recipe.keepdim
        or recipe.filters()
        or recipe.functor.of_rows()
        or dtype not in (torch.float32, torch.float64)
        or recipe.functor.result not in ("", launch.element_name(dtype))
        or device.type not in ("cpu", "cuda")
    ):
        return None
    launcher = launch.launcher_for(recipe, (dtype,) * len(recipe.functor.kinds), dtype, device, wanted)
    return fused.Step(recipe, dtype, True, wanted, (), launcher)


def try_usual(call: Call) -> Tensor | None:
    """The result, or None if the call is not usual."""
    recipe, arrays, group, _ = call
    first = arrays[0]
    if (
        type(first) is not Tensor
        or group is not None
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or _is_tracing()
    ):
        return None
    dtype, device = first.dtype, first.device
    for array in arrays:
        if (
            type(array) is not Tensor
            or array.is_neg()
            # A tensor with no memory and no offset has a null pointer, which the plan refuses below.
            or (array.storage_offset() and not is_in_memory(array))
            or (array is not first and (array.dtype is not dtype or array.device != device))
        ):
            return None
    wanted: tuple[int, ...] = ()
    if _any_requires_grad(*arrays) and torch.is_grad_enabled():
        wanted = tuple([position for position, array in enumerate(arrays) if array.requires_grad])
    step = _step(recipe, dtype, device, wanted)
    if step is None or (usual := step.usual) is None:
        return None
    if usual.device != HOST and usual.device != torch._C._cuda_getDevice():
        return None
    try:
        return fused.apply_directly(step, *arrays) if wanted else usual.total(arrays)
    except (RuntimeError, ValueError):
        # Checking for these rare tensors beforehand would slow every call. The general path handles them.
        if all(not array.is_nested and is_in_memory(array) and array.dim() <= MAX_RANK for array in arrays):
            raise
        return None
