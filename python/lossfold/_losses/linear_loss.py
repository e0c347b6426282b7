"""`linear_loss`: a loss of a head, as one call."""

from typing import Any

from torch import Tensor

from .._arrays.head import head
from .loss import Loss


def linear_loss(
    loss: Loss[...],
    hidden: Tensor,
    weight: Tensor,
    /,
    *operands: Any,
    bias: Tensor | None = None,
    chunk_size: int | None = None,
    **keywords: Any,
) -> Tensor:
    """`loss(lossfold.linear(hidden, weight, bias, chunk_size=chunk_size), *operands, **keywords)`."""
    if not isinstance(loss, Loss):
        raise TypeError(f"linear_loss takes one of lossfold's losses, not a {type(loss).__name__}")
    try:
        return loss(head(hidden, weight, bias, chunk_size), *operands, **keywords)
    except TypeError as error:
        loss._blame_keyword(error, keywords, "bias", "chunk_size")
        raise
