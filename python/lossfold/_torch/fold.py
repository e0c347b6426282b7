"""The entry point for a call on tensors: it checks them, finds the result's type, and picks the route."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.autograd import profiler
from torch.compiler import is_dynamo_compiling

from .._arrays.head import Head, is_dtensor
from .._arrays.linear import Linear
from .._compile import results
from .._compile.call import LABEL, MEAN, NONE, OPTION, Call, Recipe
from .._compile.call_types import needs_two_sums
from .._compile.elements import FLOAT32, FLOAT64, REALS
from . import (
    foreign,
    fused,
    heads,
    launch,
    means,
    ops,
    several,
    sharded,
    sharded_heads,
    split_classes,
    transforms,
    usual,
)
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


def _is_autocast(arrays: Arrays) -> bool:
    return torch.is_autocast_enabled("cuda" if launch.tensors_of(arrays)[0].is_cuda else "cpu")


def _widened(element: str) -> str:
    return FLOAT32 if element in REALS and element != FLOAT64 else element


def result_elements(recipe: Recipe, arrays: Arrays) -> several.Elements:
    """As `result_type`, for each of several results."""
    elements = results.result_elements(recipe, launch.element_name(torch.get_default_dtype()))
    return tuple([_widened(each) for each in elements]) if _is_autocast(arrays) else elements


def result_type(recipe: Recipe, arrays: Arrays) -> torch.dtype:
    """The type that PyTorch's own loss, or the traced function, returns. Autocast widens it to float32."""
    dtypes = _deciding_types(recipe, arrays)
    if _is_autocast(arrays):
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


def _lacks_mean_kernel(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> bool:
    if not launch.tensors_of(arrays)[0].is_cpu:
        return False
    wanted = tuple([i for i, array in enumerate(arrays) if isinstance(array, Tensor) and array.requires_grad])
    return needs_two_sums(recipe.functor.description, dtype == torch.float64, recipe.weighted, wanted)


def _one_of_several(recipe: Recipe, arrays: Arrays, element: str, is_sharded: bool) -> Tensor:
    """One result by itself, for a transform or a DTensor. `recipe` is from `results.of_one`."""
    route = sharded.on_shards if is_sharded else fused.reduce
    dtype = getattr(torch, element)
    if element in REALS:
        return route(recipe, arrays, dtype)
    each = route(recipe.unreduced(), arrays, getattr(torch, recipe.functor.result))
    return transforms.reduce_elements(recipe, each.detach().to(dtype), None)


def _fold_several(call: Call, is_sharded: bool) -> tuple[Tensor, ...]:
    recipe, arrays, group, _ = call
    elements = result_elements(recipe, arrays)
    if call.class_group is not None:
        return split_classes.reduce(call, [getattr(torch, each) for each in elements])
    if is_sharded or fused.is_transformed():
        ones = [results.of_one(recipe, i) for i in range(len(elements))]
        return tuple([_one_of_several(one, arrays, elements[i], is_sharded) for i, one in enumerate(ones)])
    weight = arrays[len(recipe.functor.kinds)] if recipe.weighted else None
    learns_divisor = recipe.reduction == MEAN and isinstance(weight, Tensor) and weight.requires_grad
    if group is None and not learns_divisor:
        return several.reduce(recipe, arrays, elements)

    # The means are quotients of sums, which autograd differentiates and ranks add up.
    wide = tuple(
        [each if recipe.reductions[i] == NONE else _widened(each) for i, each in enumerate(elements)]
    )
    found = list(several.reduce(recipe.summed(), arrays, wide))
    of_means = getattr(torch, results.element_of_means(recipe, elements))
    kept = fused.reduce(*means.divisor_call(recipe, arrays), of_means) if recipe.reduction == MEAN else None
    for i, reduction in enumerate(recipe.reductions):
        if reduction != NONE:
            total = means.finish(found[i], kept if reduction == MEAN else None, group)
            found[i] = total.to(getattr(torch, elements[i]))
    return tuple(found)


def _fold_heads(call: Call) -> Any:
    if any(sharded_heads.has_dtensor(array) for array in call.arrays):
        return sharded_heads.on_local_tensors(_fold_heads, call)
    call, found = heads.with_stand_ins(call)
    call = prepared(call)
    if not call.recipe.reductions:
        return heads.reduce(call, found, [result_type(call.recipe, call.arrays)])[0]
    elements = result_elements(call.recipe, call.arrays)
    return heads.reduce(call, found, [getattr(torch, each) for each in elements])


def fold_any(call: Call) -> Any:
    """The call's result, as a tensor that PyTorch can differentiate, or its results as a tuple of them."""
    others = [array for array in call.arrays if type(array) is not Tensor]
    if others and any(isinstance(array, Linear) for array in others):
        raise TypeError(
            "lossfold.linear of a vector is for value_and_grad and value_grad_and_hessian; "
            "under autograd write matrix @ coefficients"
        )
    if others and any(foreign.is_foreign(array) for array in others):
        if is_dynamo_compiling():
            from .compiling import outside_the_graph

            return outside_the_graph(foreign.call_with_tensors, fold_any, call)
        return foreign.call_with_tensors(fold_any, call)
    if others and any(isinstance(array, Head) for array in others):
        return _fold_heads(call)
    call = prepared(call)
    recipe, arrays, group, class_group = call
    has_group = group is not None or class_group is not None
    if has_group and fused.is_transformed():
        raise NotImplementedError(
            "lossfold: a process group does not work under torch.func or in forward mode"
        )
    is_sharded = len(others) > 0 and any(is_dtensor(array) for array in others)
    if is_sharded and has_group:
        raise ValueError("a DTensor knows its ranks, so it takes no process group")
    if recipe.reductions:
        return _fold_several(call, is_sharded)
    dtype = result_type(recipe, arrays)
    if is_sharded:
        return sharded.on_shards(recipe, arrays, dtype)
    if class_group is not None:
        return split_classes.reduce(call, [dtype])[0]

    if group is None and not (recipe.divides_by_weight() and _lacks_mean_kernel(recipe, arrays, dtype)):
        return fused.reduce(recipe, arrays, dtype)
    wide = means.widened(dtype)
    total = fused.reduce(recipe.summed(), arrays, wide)
    kept = fused.reduce(*means.divisor_call(recipe, arrays), wide) if recipe.reduction == MEAN else None
    return means.finish(total, kept, group).to(dtype)


def fold(call: Call) -> Any:
    """`fold_any`, with the fast path and the profiler's range, neither of which torch.compile can trace."""
    if profiler._is_profiler_enabled:
        with profiler.record_function(f"lossfold::{call.recipe.functor.name}"):
            return fold_any(call)
    result = usual.try_usual(call)
    return fold_any(call) if result is None else result


def _gradients(value: Tensor, variables: list[Tensor]) -> tuple[Tensor, ...]:
    if not (variables and value.requires_grad):
        return tuple(torch.zeros_like(each) for each in variables)
    return torch.autograd.grad(value, variables, torch.ones_like(value), materialize_grads=True)


def value_and_grad(call: Call, wanted: tuple[int, ...]) -> tuple[Any, tuple[Tensor, ...]]:
    if any(foreign.is_foreign(array) for array in call.arrays):
        return foreign.call_with_tensors(lambda call: value_and_grad(call, wanted), call)
    for position in wanted:
        if not (isinstance(call.arrays[position], Tensor) and call.arrays[position].is_floating_point()):
            raise TypeError("only a floating-point array has a gradient; choose others with wrt=")
    arrays = tuple(
        array.detach().requires_grad_(i in wanted) if isinstance(array, Tensor) else array
        for i, array in enumerate(call.arrays)
    )
    with torch.enable_grad():
        value = fold(call._replace(arrays=arrays))
    variables = [arrays[i] for i in wanted]
    if not call.recipe.reductions:
        return value.detach(), _gradients(value, variables)
    loss = results.likely_loss(call.recipe, wanted, range(len(value))) or 0
    return tuple(each.detach() for each in value), _gradients(value[loss], variables)
