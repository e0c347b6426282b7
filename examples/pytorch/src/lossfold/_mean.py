"""From a rank's sum and kept weight to the result."""

import math
from typing import Any

import torch
from torch import Tensor

from ._options import Group


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor, group: Group) -> Tensor:
        ctx.ranks = torch.distributed.get_world_size(group)
        total = local.clone()
        torch.distributed.all_reduce(total, group=group)
        return total.clone()  # torch.compile loses the gradient of an output that was changed in place.

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        # Each rank holds a part of the gradient, and DDP averages the parts where they should be added.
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
