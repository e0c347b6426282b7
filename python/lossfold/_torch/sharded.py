"""Operands that are spread over ranks: DTensors, and logits whose classes are split."""

import math
import sys
from typing import Any

import torch
from torch import Tensor

from .._call import CLASS_WEIGHTS, MEAN, NONE, Call, Functor, Recipe
from . import fused, means, transforms
from .launch import Arrays

_LOGSUMEXP = Functor("cross_entropy", "python::shard_logsumexp", "ppr")
_SHARE = Functor("cross_entropy", "python::shard_cross_entropy", "ppprrnnnni")


def is_dtensor(array: object) -> bool:
    return "torch.distributed.tensor" in sys.modules and isinstance(array, torch.distributed.tensor.DTensor)


def on_shards(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> Tensor:
    """Each rank takes its part of the first DTensor's elements or rows. A row that is split is gathered."""
    from torch.distributed.tensor import DTensor, Replicate, Shard

    elements, arrays = transforms.with_full_shapes(recipe.unreduced(), arrays)
    functor = recipe.functor
    first = next(i for i, array in enumerate(arrays) if is_dtensor(array))
    mesh = arrays[first].device_mesh
    shape = list(arrays[first].shape)
    axis = len(shape) + elements.axis + (not functor.is_row(first)) if functor.of_rows() else len(shape)
    split = [placement.dim if type(placement) is Shard else None for placement in arrays[first].placements]
    if functor.is_row(first):
        del shape[axis]
        split = [None if dim in (None, axis) else dim - (dim > axis) for dim in split]

    def placements(is_row: bool) -> list[Any]:
        return [Replicate() if dim is None else Shard(dim + (is_row and dim >= axis)) for dim in split]

    def local_part(position: int, array: Any) -> Any:
        if not isinstance(array, Tensor):
            return array
        if not isinstance(array, DTensor):
            array = DTensor.from_local(array, mesh, [Replicate()] * mesh.ndim)
        return array.redistribute(mesh, placements(functor.is_row(position))).to_local()

    def joined(part: Recipe, operands: Arrays) -> Tensor:
        values = fused.reduce(part, operands, means.widened(dtype)).contiguous()
        strides = torch.empty(shape, device="meta").stride()
        return DTensor.from_local(values, mesh, placements(False), shape=torch.Size(shape), stride=strides)

    local = tuple(local_part(position, array) for position, array in enumerate(arrays))
    divides = recipe.reduction == MEAN and recipe.filters()
    weights = joined(*means.divisor_call(elements, local)) if divides else None
    if recipe.reduction == MEAN and not divides:  # DTensor's own mean needs parts of equal size.
        total = transforms.reduce_elements(recipe.summed(), joined(elements, local), None)
        return (total / (math.prod(shape) / max(total.numel(), 1))).to(dtype)
    return transforms.reduce_elements(recipe, joined(elements, local), weights).to(dtype)


def split_cross_entropy(call: Call, dtype: torch.dtype) -> Tensor:
    """Every rank gets the whole loss, and the gradient by its own logits. No rank waits for its GPU."""
    recipe, arrays, group, classes = call
    smoothing, scale, cap, z_loss = recipe.parameters
    if not (0 <= smoothing <= 1 and 0 < scale < math.inf and 0 <= cap < math.inf and 0 <= z_loss < math.inf):
        raise ValueError(
            "label_smoothing must be from 0 to 1, logit_scale positive, and soft_cap and z_loss at least 0"
        )
    wide = means.widened(dtype)
    arity = len(recipe.functor.kinds)
    logits, labels, filters = arrays[0], arrays[arity - 1].long(), arrays[arity:]
    count = logits.shape[recipe.axis]
    has_weights = CLASS_WEIGHTS in recipe.functor.kinds
    weights = arrays[1] if has_weights else logits.new_ones(())
    if weights.requires_grad:
        raise NotImplementedError("lossfold: with class_group, the class weights have no gradient")

    def over_ranks(part: Tensor) -> Tensor:
        torch.distributed.all_reduce(part, group=classes)
        return part

    # One exchange gives every rank each one's logsumexps, number of classes and total class weight.
    rank = torch.distributed.get_rank(classes)
    own = fused.reduce(
        Recipe(_LOGSUMEXP, reduction=NONE, axis=recipe.axis), (scale, cap, logits.detach()), wide
    )
    table = own.new_zeros((torch.distributed.get_world_size(classes), own.numel() + 2), dtype=torch.float64)
    table[rank, 2:] = own.flatten()
    table[rank, 0] = count
    table[rank, 1] = weights.sum(dtype=torch.float64) if has_weights else count
    table = over_ranks(table)
    total = table[:, 2:].logsumexp(0).view(own.shape)
    all_classes, all_weight = table[:, 0].sum(), table[:, 1].sum()

    local = labels - table[:rank, 0].sum().long()
    of_label = torch.ones_like(total)
    if has_weights:
        padded = torch.nn.functional.pad(weights.reshape(-1).double(), (1, 1))
        of_label = over_ranks(padded[local.clamp(-1, count) + 1].contiguous())
    on_each = smoothing / all_classes
    pull = of_label * (1 - smoothing + 2 * z_loss * total) + on_each * all_weight
    pull = pull.where((labels >= 0) & (labels < all_classes), math.nan)
    numbers = (total, pull, of_label * (1 - smoothing), z_loss * of_label * total * total)

    mask = means.both(filters[-1] if recipe.masked else None, labels != recipe.ignored)
    row_weight = filters[:1] if recipe.weighted else ()
    summing = Recipe(_SHARE, (), *recipe.summed()[2:6], True, False, recipe.axis)
    share = fused.reduce(
        summing, (scale, cap, on_each, logits, weights, *numbers, local, *row_weight, mask), wide
    )
    kept = None
    if recipe.reduction == MEAN:
        counted = of_label * row_weight[0] if row_weight else of_label
        kept = counted.where(mask, 0).sum(recipe.dims or None, recipe.keepdim).to(wide)
    return means.finish(means.SumOverRanks.apply(share, classes, 1), kept, group).to(dtype)
