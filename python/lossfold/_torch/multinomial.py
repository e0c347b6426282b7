"""The Poisson-multinomial loss in PyTorch's operations, for its second derivatives.

The loss has always had them, but the kernels of row losses give only first derivatives. So this restates
include/lossfold/rows/poisson_multinomial.hpp, and can go once those kernels give second derivatives.
"""

import math

import torch
from torch import Tensor

from .._compile.call import Call, Functor, Recipe
from .._compile.definitions import definition_of
from .._compile.describe import with_option_operands
from . import ops
from .launch import Arrays


def link_of(functor: Functor) -> str | None:
    """The link of the library's Poisson-multinomial loss, or None for any other functor."""
    if functor.name != "poisson_multinomial_loss":
        return None
    return definition_of(functor.description).variant.get("link")


def of_each_row(
    link: str, recipe: Recipe, arrays: Arrays, weights: Tensor | None, dtype: torch.dtype
) -> Tensor:
    """Each profile's loss times its item of `weights`, which is zero where the call drops the profile."""
    axis = recipe.axis
    total_weight, eps, per_position, x, y = with_option_operands(Call(recipe, arrays)).arrays[:5]
    x, y = x.to(dtype), y.to(dtype)
    total_weight, eps = (
        option.to(dtype)
        if isinstance(option, Tensor)
        else x.new_full(ops.element_shape(recipe, arrays), option)
        for option in (total_weight, eps)
    )

    def formula(x: Tensor, y: Tensor, total_weight: Tensor, eps: Tensor) -> Tensor:
        if link != "log":
            x = (
                (x if link == "identity" else torch.logaddexp(x, x.new_zeros(()))) + eps.unsqueeze(axis)
            ).log()
        loss = -(y * x.log_softmax(axis).masked_fill((y == 0) & x.isneginf(), 0)).sum(axis)

        def poisson(x: Tensor) -> Tensor:
            return x.exp().sum(axis) - y.sum(axis) * x.logsumexp(axis)

        # A weight of zero drops the Poisson term even if the rates overflow.
        counts = (total_weight != 0) | poisson(x.detach()).isfinite()
        loss = loss + total_weight * poisson(x.where(counts.unsqueeze(axis), 0))
        least, most = torch.minimum(total_weight, eps), torch.maximum(total_weight, eps)
        loss = loss * torch.where((least >= 0) & most.isfinite(), 1.0, math.nan).to(dtype)
        return loss / x.shape[axis] if per_position else loss

    if weights is None:
        return formula(x, y, total_weight, eps)
    # A dropped profile may hold NaN, which a weight of zero would not hide.
    live = (weights != 0) | formula(x.detach(), y.detach(), total_weight.detach(), eps.detach()).isfinite()
    rows = (x.where(live.unsqueeze(axis), 1), y.where(live.unsqueeze(axis), 0))
    return formula(*rows, total_weight.where(live, 1), eps.where(live, 1)).where(live, 0) * weights
