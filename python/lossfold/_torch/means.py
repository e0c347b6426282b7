"""A mean as a quotient of two sums, which autograd can differentiate, and which can be summed over ranks."""

import math
from typing import Any

import torch
from torch import Tensor

from .._compile.call import CLASS_WEIGHTS, LABEL, Group, Recipe
from .._compile.internal_functors import ONE
from .launch import Arrays, tensors_of
from .ops import element_shape


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def has_label_weights(recipe: Recipe) -> bool:
    """Whether a mean divides by the class weights at the labels. Those are its last two operands."""
    return recipe.functor.kinds[-2:] == (CLASS_WEIGHTS, LABEL)


def divisor_call(recipe: Recipe, arrays: Arrays, of_labels: Tensor | None = None) -> tuple[Recipe, Arrays]:
    """The call that sums the weights which a mean divides by. `of_labels` may give the labels' weights."""
    kinds = recipe.functor.kinds
    target = arrays[len(kinds) - 1]
    weight = arrays[len(kinds)] if recipe.weighted else None
    mask = arrays[-1] if recipe.masked else None
    if recipe.ignore_index is not None:
        mask = both(mask, target.long() != recipe.ignore_index)
    if has_label_weights(recipe):
        if of_labels is None:  # Where a label is out of range the loss is NaN anyway.
            class_weights = arrays[len(kinds) - 2].reshape(-1)
            of_labels = class_weights[target.long().clamp(0, class_weights.shape[0] - 1)]
        weight = of_labels if weight is None else of_labels * weight

    if not recipe.ignore_nan or not isinstance(target, Tensor):
        target = tensors_of(arrays)[0].new_full((), target if recipe.ignore_nan else 0, dtype=torch.float32)
    filters = tuple(array for array in (weight, mask) if array is not None)
    counting = Recipe(
        ONE,
        reduction=recipe.summed().reduction,
        dims=recipe.dims,
        keepdim=recipe.keepdim,
        weighted=weight is not None,
        masked=mask is not None,
        ignore_nan=recipe.ignore_nan,
    )
    return counting, (target.detach().expand(element_shape(recipe, arrays)), *filters)


def both(mask: Any, keep: Tensor) -> Tensor:
    """The conjunction of two masks. The first may be None."""
    return keep if mask is None else keep & (mask != 0)


def sum_over_ranks(local: Tensor, group: Group) -> Tensor:
    total = local.clone(memory_format=torch.contiguous_format)
    torch.distributed.all_reduce(total, group=group)
    return total.clone()  # torch.compile loses the gradient of an output that was changed in place.


class _SumOverRanks(torch.autograd.Function):
    """Each rank holds a part of the gradient, and DDP averages the parts, though they should be added."""

    @staticmethod
    def forward(ctx: Any, local: Tensor, group: Group) -> Tensor:
        ctx.ranks = torch.distributed.get_world_size(group)
        return sum_over_ranks(local, group)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream * ctx.ranks, None


def finish(total: Tensor, kept: Tensor | None, group: Group) -> Tensor:
    """`total / kept`, or `total` alone, over all the ranks of `group`."""
    if group is not None:
        local = torch.stack([total] if kept is None else [total, kept]).double()
        shared = _SumOverRanks.apply(local, group)
        total, kept = shared[0], None if kept is None else shared[1]
    if kept is None:
        return total
    # With nothing kept the mean is NaN, yet its gradient is zero.
    nothing = kept == 0
    return (total / kept.masked_fill(nothing, 1)).masked_fill(nothing, math.nan)
