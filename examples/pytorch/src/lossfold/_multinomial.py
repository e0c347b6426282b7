"""The Poisson-multinomial loss. Kernels give each profile's loss; PyTorch reduces those few numbers."""

from typing import Any

import torch
from torch import Tensor

from ._foreign import any_foreign, call_with_tensors
from ._mean import finish
from ._ops import backward_op, broadcast_shape, loss_op
from ._options import (
    LINKS,
    MEAN,
    NONE,
    REDUCTIONS,
    SUM,
    Array,
    Dim,
    Group,
    Link,
    code_of,
    non_negative,
    reduced_dims,
    result_type,
)


def _slopes(
    x: Tensor, y: Tensor, axis: int, link: int, eps: float, total_weight: float
) -> tuple[Tensor, Tensor]:
    """A profile's derivatives by its inputs and counts, in operations that can be differentiated again."""
    x, y = torch.broadcast_tensors(x, y)
    total_count = y.sum(axis, keepdim=True)
    if link == LINKS["log"]:
        # Through the shares, and without a term of weight zero, since the rates may overflow.
        by_x = (1 - total_weight) * total_count * x.softmax(axis) - y
        by_y = -x.log_softmax(axis)
        if total_weight == 0:
            return by_x, by_y
        return by_x + total_weight * x.exp(), by_y - total_weight * x.logsumexp(axis, keepdim=True)
    is_identity = link == LINKS["identity"]
    rate = (x if is_identity else torch.logaddexp(x, x.new_zeros(()))) + eps
    slope = torch.ones_like(x) if is_identity else x.sigmoid()
    total_rate = rate.sum(axis, keepdim=True)
    by_rate = total_weight + (1 - total_weight) * total_count / total_rate - y / rate
    return by_rate * slope, (1 - total_weight) * total_rate.log() - rate.log()


class _Profiles(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        y: Tensor,
        axis: int,
        link: int,
        eps: float,
        total_weight: float,
        dtype: torch.dtype,
    ) -> Tensor:
        ctx.save_for_backward(x, y)
        ctx.loss = (axis, link, eps, total_weight)
        ctx.options = (
            None,
            None,
            "poisson_multinomial",
            link,
            0,
            eps,
            total_weight,
            False,
            SUM,
            [axis],
            dtype,
        )
        profiles: Tensor = loss_op([x, y], *ctx.options)
        return profiles

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        if torch.is_grad_enabled() or ctx.needs_input_grad[1]:
            slopes = _slopes(x.to(upstream.dtype), y.to(upstream.dtype), *ctx.loss)
            by_x, by_y = (slope * upstream.unsqueeze(ctx.loss[0]) for slope in slopes)
            return by_x.sum_to_size(x.shape), by_y.sum_to_size(y.shape), None, None, None, None, None
        (by_x,) = backward_op(upstream, [True, False], [x, y], *ctx.options)
        return by_x, None, None, None, None, None, None


def poisson_multinomial_loss(
    input: Array,
    target: Array,
    axis: int = -1,
    total_weight: float = 1.0,
    eps: float = 1e-8,
    reduction: str = "mean",
    *,
    link: Link = "log",
    weight: Array | None = None,
    mask: Array | None = None,
    ignore_nan: bool = False,
    dim: Dim = None,
    group: Group = None,
) -> Tensor:
    """`total_weight * (P - Y log P) - sum(y log(p / P))` for each profile along `axis`.

    The link turns `input` into the rates `p`, and all but "log" add `eps`. `P` and `Y` are a profile's sums
    of `p` and of the counts `y`. The other keyword arguments are those of `poisson_nll_loss`, but apply to
    whole profiles, whose shape lacks `axis`; `ignore_nan` drops a profile that has any NaN count.
    """
    how = code_of(reduction, REDUCTIONS, "reduction")
    dims = reduced_dims(dim, how, group)
    loss = (
        axis,
        code_of(link, LINKS, "link"),
        non_negative(eps, "eps"),
        non_negative(total_weight, "total_weight"),
    )

    def compute(x: Tensor, y: Tensor, weight: Tensor | None, mask: Tensor | None) -> Tensor:
        dtype = result_type((x, y))
        wide = torch.promote_types(dtype, torch.float32)
        shape = broadcast_shape(x, y)
        keep = None if mask is None else mask.bool()
        if ignore_nan:
            complete = ~y.isnan().expand(shape).any(axis)
            keep = complete if keep is None else keep & complete
        weights = x.new_ones((), dtype=wide) if weight is None else weight.to(wide)
        if keep is not None:
            weights = weights.where(keep, 0)
        if weight is not None or keep is not None:
            live = (weights != 0).expand(x.expand(shape).select(axis, 0).shape)
            # A dropped profile may hold NaN, which a zero upstream gradient would not hide.
            kept = x.where(live.unsqueeze(axis), 1), y.where(live.unsqueeze(axis), 0)
            losses: Tensor = _Profiles.apply(*kept, *loss, wide)
            if weights.requires_grad:
                # The derivative by a weight of zero is still the loss, if that is finite.
                every: Tensor = _Profiles.apply(x.detach(), y.detach(), *loss, wide)
                weights = weights.where(live | every.isfinite(), 0)
                losses = losses.where(live, every.nan_to_num(0, 0, 0))
            losses = losses * weights
        else:
            losses = _Profiles.apply(x, y, *loss, wide)
        weights = weights.expand(losses.shape)
        if how != NONE:
            losses = finish(losses.sum(dims), weights.sum(dims) if how == MEAN else None, group)
        return losses.to(dtype)

    arrays: tuple[Any, ...] = (input, target, weight, mask)
    return call_with_tensors(compute, arrays) if any_foreign(arrays) else compute(*arrays)
