"""Cross-entropy whose classes are split among ranks. python/include/split_classes.hpp has the formulas."""

import math
from typing import Any

import torch
from torch import Tensor

from .._compile.call import CLASS_WEIGHTS, MEAN, NONE, OPTION, Call, Group, Recipe
from .._compile.describe import CROSS_ENTROPY_DEFAULTS, with_option_operands
from .._compile.internal_functors import (
    CROSS_ENTROPY_OF_RANKS,
    FACTOR_NAMES,
    RANK_STATISTICS,
    STATISTICS_OPERANDS,
)
from . import fused, means, ops
from .launch import save_arrays, saved_arrays

_FACTORS = [list(STATISTICS_OPERANDS).index(name) for name in FACTOR_NAMES]
_SHARED_OPTIONS = [list(STATISTICS_OPERANDS).index(name) for name in ("scale", "cap")]


def _gradients(recipe: Recipe, operands: tuple[Any, ...], factors: Tensor, wanted: list[int]) -> list[Tensor]:
    """The gradients of the sum of the statistics times `factors`. The last of the `operands` is the mask."""
    arrays = (*operands[:-1], *factors.unbind(), operands[-1])
    ones = factors.new_ones(()).expand(factors.shape[1:])
    found: list[Tensor] = ops.gradients(ones, wanted, *ops.packed(recipe, arrays, factors.dtype))
    return found


class _Statistics(torch.autograd.Function):
    """The four statistics of each row of this rank's logits, along a new first axis."""

    @staticmethod
    def forward(ctx: Any, recipe: Recipe, dtype: torch.dtype, classes: Group, *operands: Any) -> Tensor:
        ctx.recipe, ctx.classes = recipe, classes
        save_arrays(ctx, operands)
        mask = operands[-1]
        factors = mask.new_ones((), dtype=dtype).expand(len(_FACTORS), *mask.shape)
        return torch.stack(_gradients(recipe, operands, factors, _FACTORS))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            raise NotImplementedError("lossfold: the row loss cross_entropy has no second derivatives")
        operands = saved_arrays(ctx)
        wanted = [position for position, is_wanted in enumerate(ctx.needs_input_grad[3:]) if is_wanted]
        results: list[Tensor | None] = [None] * len(operands)
        for position, gradient in zip(
            wanted, _gradients(ctx.recipe, operands, upstream, wanted), strict=True
        ):
            # Every rank has the same scale and cap, and has found only its classes' part of their gradients.
            is_partial = position in _SHARED_OPTIONS
            results[position] = means.sum_over_ranks(gradient, ctx.classes) if is_partial else gradient
        return None, None, None, *results


def _of_each_rank(own: Tensor, classes: Group) -> Tensor:
    """Every rank's tensor, along a new first axis. Only this rank's part has a gradient."""
    ranks = torch.arange(torch.distributed.get_world_size(classes), device=own.device)
    is_own = (ranks == torch.distributed.get_rank(classes)).view(-1, *[1] * own.dim())
    table: Tensor = means.SumOverRanks.apply(own.double().where(is_own, 0), classes, 1)
    return table


def split_cross_entropy(call: Call, dtype: torch.dtype) -> Tensor:
    """Every rank gets the whole loss, and the gradient by its own logits. Nothing synchronizes a stream."""
    recipe, arrays, group, classes = with_option_operands(call)
    rows = ops.element_shape(recipe, arrays)
    first, arity = recipe.functor.kinds.count(OPTION), len(recipe.functor.kinds)
    smoothing, scale, cap, z_loss = arrays[:first] or CROSS_ENTROPY_DEFAULTS
    logits, labels, filters = arrays[first], arrays[arity - 1].long(), arrays[arity:]
    mask = means.both(filters[-1] if recipe.masked else None, labels != recipe.ignore_index).expand(rows)
    count = logits.shape[recipe.axis]
    has_weights = CLASS_WEIGHTS in recipe.functor.kinds
    weights = arrays[first + 1] if has_weights else logits.new_ones(())
    each_weight = weights.reshape(-1).double().expand(count)

    # The first exchange tells each rank which labels are its own.
    sizes = _of_each_rank(torch.stack([each_weight.new_full((), count), each_weight.sum()]), classes)
    counts, rank_weights = sizes[:, 0].detach(), sizes[:, 1]
    local = labels - counts[: torch.distributed.get_rank(classes)].sum().long()

    smooths = float(isinstance(smoothing, Tensor) or smoothing != 0)
    finding = Recipe(RANK_STATISTICS, reduction=NONE, masked=True, axis=recipe.axis)
    operands = (scale, cap, smooths, logits, weights, local, mask)
    statistics = _Statistics.apply(finding, means.widened(dtype), classes, *operands)
    padded = torch.nn.functional.pad(each_weight, (1, 1))
    own_label_weight = padded.take(local.clamp(-1, count) + 1)
    table = _of_each_rank(torch.cat([statistics, own_label_weight[None]]), classes)

    largest, others, logit, spread, label_weight = table.unbind(1)
    logit = logit.sum(0).where((labels >= 0) & (labels < counts.sum()), math.nan)
    label_weight = label_weight.sum(0)
    checked = [option.detach() if isinstance(option, Tensor) else option for option in (scale, cap)]
    of_ranks = (largest.detach(), others, spread, rank_weights.view(-1, *[1] * len(rows)))
    row_weight = filters[:1] if recipe.weighted else ()
    summing = recipe.summed().replace(functor=CROSS_ENTROPY_OF_RANKS, masked=True, axis=0, ignore_index=None)
    total = fused.reduce(
        summing,
        (smoothing, *checked, z_loss, *of_ranks, logit, label_weight, counts.sum(), *row_weight, mask),
        torch.float64,
    )
    kept = None
    if recipe.reduction == MEAN:
        counted = label_weight * row_weight[0] if row_weight else label_weight
        kept = counted.where(mask, 0).sum(recipe.dims or None, recipe.keepdim)
    return means.finish(total, kept, group).to(dtype)
