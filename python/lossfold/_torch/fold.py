"""The entry point for a call on tensors: it picks the route."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import profiler
from torch.compiler import is_dynamo_compiling

from .._arrays.head import Head, is_dtensor
from .._arrays.linear import Linear
from .._compile import results
from .._compile.call import MEAN, NONE, Call, Recipe
from .._compile.elements import REALS
from . import (
    foreign,
    fused,
    heads,
    means,
    several,
    sharded,
    sharded_heads,
    split_classes,
    transforms,
    usual,
)
from .launch import Arrays
from .prepare import lacks_mean_kernel, prepared, result_elements, result_type, widened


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
    wide = tuple([each if recipe.reductions[i] == NONE else widened(each) for i, each in enumerate(elements)])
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

    if group is None and not lacks_mean_kernel(recipe, arrays, dtype):
        return fused.reduce(recipe, arrays, dtype)
    wide = means.widened(dtype)
    total = fused.reduce(recipe.summed(), arrays, wide)
    kept = fused.reduce(*means.divisor_call(recipe, arrays), wide) if recipe.reduction == MEAN else None
    return means.finish(total, kept, group).to(dtype)


def fold(call: Call) -> Any:
    """`fold_any`, with the fast path and the profiler's range, neither of which torch.compile can trace."""
    recipe, arrays, group, class_group = call
    if group is None and class_group is None and (result := usual.try_usual(recipe, arrays)) is not None:
        return result
    if profiler._is_profiler_enabled:
        with profiler.record_function(f"lossfold::{recipe.functor.name}"):
            return fold_any(call)
    return fold_any(call)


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
