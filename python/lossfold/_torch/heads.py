"""A call with heads: it is flattened to one axis of rows for the driver, and its results get their shapes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arrays.head import Head
from .._compile import results
from .._compile.call import MEAN, NONE, SUM, Call, Recipe
from .._compile.elements import FLOAT64
from . import fused, launch, means, ops, split_classes
from .head_autograd import head_results
from .head_call import HeadCall

Heads = dict[int, Head]  # By their positions among the call's arrays.

# A model may return a head. DDP and FSDP2 must then find its tensors, to hook their gradients.
torch.utils._pytree.register_pytree_node(
    Head,
    lambda head: ([head.hidden, head.weight, head.bias], (head.product, head.chunk_size)),
    lambda tensors, rest: Head(*tensors, *rest),
)


def _check(recipe: Recipe, heads: Heads, rank: int) -> None:
    functor = recipe.functor
    if fused.is_transformed():
        raise NotImplementedError(
            "lossfold: a loss of linear does not work under torch.func or in forward mode"
        )
    for head in heads.values():
        head.check_unchanged()
    last = max(heads)
    if last >= len(functor.kinds) - (recipe.ignore_nan or recipe.ignore_index is not None):
        raise TypeError(f"{functor.name}: linear cannot be a weight, a mask, or a target that is ignored")
    if functor.of_rows() and not all(functor.is_row(position) for position in heads):
        raise TypeError(f"{functor.name}: linear gives whole rows, so it cannot be a per-row operand")
    if any(functor.is_short(position) for position in heads):
        raise TypeError(f"{functor.name}: linear gives whole rows, so it cannot go with a gather's indices")
    if functor.of_rows() and recipe.axis not in (-1, rank - 1):
        raise ValueError(
            f"{functor.name}: the rows of linear lie along its last axis, not axis {recipe.axis}"
        )


def with_stand_ins(call: Call) -> tuple[Call, Heads]:
    """The call with a zero in each head's place, which is expanded to that head's shape."""
    heads = {position: array for position, array in enumerate(call.arrays) if isinstance(array, Head)}
    _check(call.recipe, heads, max([getattr(array, "ndim", 0) for array in call.arrays]))
    arrays = [
        torch.zeros((), dtype=array.dtype, device=array.device).expand(array.shape)
        if position in heads
        else array
        for position, array in enumerate(call.arrays)
    ]
    return Call(call.recipe, tuple(arrays), call.group, call.class_group), heads


def _flattened(array: Any, rows: list[int], has_columns: bool) -> Any:
    """Merges the leading axes into one, which has extent 1 if all rows share the tensor."""
    if not isinstance(array, Tensor):
        return array
    columns = (array.shape[-1:] or (1,)) if has_columns else ()
    if math.prod(array.shape[:-1] if has_columns else array.shape) == 1:
        return array.reshape((1, *columns))
    return array.expand((*rows, *columns)).reshape((math.prod(rows), *columns))


def _flat_recipe(recipe: Recipe, axes: list[int], rank: int) -> Recipe:
    """As much of the reduction over `axes` as a call on a matrix can do. PyTorch's sum does the rest."""
    flat = recipe.summed().replace(dims=(), keepdim=False, axis=-1)
    if recipe.reduction == NONE or len(axes) == rank:
        return flat
    if not recipe.functor.of_rows() and (rank - 1 in axes or len(axes) == rank - 1):
        return flat.replace(dims=(1,) if rank - 1 in axes else (0,), keepdim=True)
    return flat.unreduced()


def _flat_elements(flat: Recipe, dtypes: Sequence[torch.dtype]) -> tuple[str, ...]:
    """Reals are wide, and whole numbers are summed in float64."""
    wide = [launch.element_name(means.widened(dtype)) for dtype in dtypes]
    if not flat.reductions:
        return tuple(wide)
    own = results.result_elements(flat, FLOAT64)
    return tuple(
        [
            wide[i]
            if getattr(torch, each).is_floating_point
            else each
            if flat.reductions[i] == NONE
            else FLOAT64
            for i, each in enumerate(own)
        ]
    )


def _reduced_axes(recipe: Recipe, rank: int) -> list[int]:
    for axis in recipe.dims:
        if not -max(rank, 1) <= axis < max(rank, 1):
            raise IndexError(f"lossfold: axis {axis} is out of range for {rank} axes")
    axes = sorted([axis % rank for axis in recipe.dims]) if recipe.dims and rank else list(range(rank))
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"lossfold: dim names an axis twice: {list(recipe.dims)}")
    return axes


def _divisor(call: Call, dtype: torch.dtype) -> Any:
    """What the call's means divide by."""
    recipe, arrays, _, class_group = call
    arity, of_labels = len(recipe.functor.kinds), None
    if class_group is not None and means.has_label_weights(recipe):
        of_labels = split_classes.weights_of_labels(arrays[arity - 2], arrays[arity - 1], class_group)
    return fused.reduce(*means.divisor_call(recipe, arrays, of_labels), dtype)


def reduce(call: Call, heads: Heads, dtypes: Sequence[torch.dtype]) -> tuple[Tensor, ...]:
    """The results, with those types, of a call from `with_stand_ins`."""
    recipe, arrays, group, class_group = call
    of_rows, shape = recipe.functor.of_rows(), ops.element_shape(recipe, arrays)
    rows, axes = shape if of_rows else shape[:-1], _reduced_axes(recipe, len(shape))

    operands, layers = [], []
    for position, array in enumerate(arrays):
        if position in heads:
            head = heads[position]
            features = head.hidden.shape[-1]
            operands.append(head.hidden.expand((*rows, features)).reshape((math.prod(rows), features)))
            layers += [head.weight, 0.0 if head.bias is None else head.bias]
        else:
            operands.append(_flattened(array, rows, not of_rows or recipe.functor.is_row(position)))
    flat = _flat_recipe(recipe, axes, len(shape))
    chunks = [head.chunk_size for head in heads.values() if head.chunk_size]
    flat_call = HeadCall(
        flat,
        (*operands, *layers),
        tuple(heads),
        tuple([launch.element_name(head.product) for head in heads.values()]),
        _flat_elements(flat, dtypes),
        min(chunks) if chunks else 0,
        None if class_group is None else class_group.group_name,
    )
    parts = head_results(*flat_call.packed())

    kept = None
    if recipe.reduction == MEAN:
        kept = _divisor(call, torch.float64 if torch.float64 in dtypes else torch.float32)
    reduced = [1 if axis in axes else extent for axis, extent in enumerate(shape)]
    found = []
    for i, reduction in enumerate(recipe.reductions or (recipe.reduction,)):
        part = parts[i]
        if flat_call.reductions()[i] == NONE:
            part = part.view(shape)
        elif flat.dims == (1,):
            part = part.view((*rows, 1))
        if reduction != NONE:
            part = part.sum(axes) if part.dim() > 0 and flat.dims != (0,) else part
            part = part.reshape(
                reduced if recipe.keepdim else [e for a, e in enumerate(shape) if a not in axes]
            )
            part = means.finish(part, None if reduction == SUM else kept, group)
        found.append(part.to(dtypes[i]))
    return tuple(found)
