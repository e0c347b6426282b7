"""Calls whose operands are DTensors, sharded over ranks."""

import math
from typing import Any

import torch
from torch import Tensor

from .._arrays.head import is_dtensor
from .._compile.call import MEAN, Recipe
from . import fused, means, transforms
from .launch import Arrays


def on_shards(recipe: Recipe, arrays: Arrays, dtype: torch.dtype) -> Tensor:
    """Each rank computes its shard of the first DTensor's elements or rows. A sharded row is gathered."""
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
    divides = recipe.divides_by_weight()
    weights = joined(*means.divisor_call(elements, local)) if divides else None
    if recipe.reduction == MEAN and not divides:  # DTensor's own mean needs parts of equal size.
        total = transforms.reduce_elements(recipe.summed(), joined(elements, local), None)
        return (total / (math.prod(shape) / max(total.numel(), 1))).to(dtype)
    return transforms.reduce_elements(recipe, joined(elements, local), weights).to(dtype)
