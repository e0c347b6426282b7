"""Checks a call on tensors, brings its arrays to one device, and finds its result's type."""

import functools

import torch
from torch import Tensor

from .._compile import results
from .._compile.call import LABEL, OPTION, Call, Recipe
from .._compile.call_types import needs_two_sums
from .._compile.elements import FLOAT32, FLOAT64, REALS
from . import fused, launch, means, ops, several
from .launch import Arrays


def _deciding_types(recipe: Recipe, arrays: Arrays) -> list[torch.dtype]:
    """The types to promote. Integer predictions count as the default type, and 0-d tensors only if alone."""
    if recipe.functor.result:
        return [getattr(torch, recipe.functor.result)]
    predictions = recipe.functor.predictions()
    counted = [
        array
        for position, (array, kind) in enumerate(zip(arrays, recipe.functor.kinds, strict=False))
        if isinstance(array, Tensor)
        and kind not in (OPTION, LABEL)
        and (position in predictions or array.is_floating_point())
    ]
    deciding = [tensor for tensor in counted if tensor.dim() > 0] or counted
    return [tensor.dtype if tensor.is_floating_point() else torch.get_default_dtype() for tensor in deciding]


def is_autocast(arrays: Arrays) -> bool:
    return torch.is_autocast_enabled("cuda" if launch.tensors_of(arrays)[0].is_cuda else "cpu")


def widened(element: str) -> str:
    return FLOAT32 if element in REALS and element != FLOAT64 else element


def result_elements(recipe: Recipe, arrays: Arrays) -> several.Elements:
    """As `result_type`, for each of several results."""
    elements = results.result_elements(recipe, launch.element_name(torch.get_default_dtype()))
    return tuple([widened(each) for each in elements]) if is_autocast(arrays) else elements


def result_type(recipe: Recipe, arrays: Arrays) -> torch.dtype:
    """The type that PyTorch's own loss, or the traced function, returns. Autocast widens it to float32."""
    dtypes = _deciding_types(recipe, arrays)
    if is_autocast(arrays):
        dtypes.append(torch.float32)
    return functools.reduce(torch.promote_types, dtypes or [torch.get_default_dtype()])


def _on_one_device(arrays: Arrays) -> Arrays:
    """Converts numbers to floats. As in PyTorch, a 0-d CPU tensor may be mixed with tensors on a GPU."""
    tensors = launch.tensors_of(arrays)
    if not tensors:
        raise TypeError("at least one operand must be an array")
    device = next((tensor for tensor in tensors if not tensor.is_cpu), tensors[0]).device
    for tensor in tensors:
        if tensor.device != device and not (tensor.is_cpu and tensor.dim() == 0):
            raise RuntimeError(
                f"lossfold: expected all tensors to be on the same device, "
                f"but found {device} and {tensor.device}"
            )
        if tensor.layout != torch.strided or tensor.is_nested:
            raise NotImplementedError("lossfold: tensors must be dense, not sparse or nested")
    return tuple(
        float(a) if not isinstance(a, Tensor) else a if a.device == device else a.to(device) for a in arrays
    )


def prepared(call: Call) -> Call:
    """The call on one device, with a mask that has no gradient, and a row loss's `ignore_nan` as a mask."""
    call = Call(call.recipe, _on_one_device(call.arrays), call.group, call.class_group)
    recipe, mask = call.recipe, call.mask()
    if isinstance(mask, Tensor) and (
        mask.requires_grad
        or mask.dtype == torch.float64
        or (mask.is_floating_point() and fused.is_transformed())
    ):
        call = call.with_mask(mask != 0, recipe.ignore_nan)
    if recipe.ignore_nan and recipe.functor.of_rows():
        ops.element_shape(recipe, call.arrays)  # Checks the shapes, which merging two masks could broadcast.
        last = recipe.functor.target()
        missing = torch.as_tensor(call.arrays[last]).isnan()
        if recipe.functor.is_row(last):
            rank = max(array.dim() for i, array in enumerate(call.arrays) if recipe.functor.is_row(i))
            missing = missing[(None,) * (rank - missing.dim())].any(recipe.axis)
            if call.class_group is not None:
                missing = means.sum_over_ranks(missing.int(), call.class_group) != 0
        call = call.with_mask(means.both(call.mask(), ~missing), ignore_nan=False)
    return call


def lacks_mean_kernel(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> bool:
    if not (recipe.divides_by_weight() and launch.tensors_of(arrays)[0].is_cpu):
        return False
    wanted = tuple([i for i, array in enumerate(arrays) if isinstance(array, Tensor) and array.requires_grad])
    return needs_two_sums(recipe.functor.description, dtype == torch.float64, recipe.weighted, wanted)
