"""What every elementwise loss does with its tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from . import _C
from ._foreign import any_foreign, call_with_tensors
from ._mean import finish
from ._ops import broadcast_shape, run
from ._options import MEAN, REDUCTIONS, SUM, Dim, Group, Loss, code_of, named_loss, reduced_dims, result_type

_KEPT_WEIGHT = named_loss("kept_weight")


def fold(
    loss: Loss,
    operands: tuple[Any, ...],
    reduction: str,
    weight: Any,
    mask: Any,
    ignore_nan: bool,
    dim: Dim,
    group: Group,
) -> Tensor:
    how = code_of(reduction, REDUCTIONS, "reduction")
    keeps_all = weight is None and mask is None and not ignore_nan
    if keeps_all and dim is None and group is None and not is_compiling():
        result = _C.try_plain(loss, operands, how)
        if result is not None:
            return result

    if any(operand is None for operand in operands):
        raise TypeError("expected a Tensor, not None")
    if any_foreign((weight, mask, *operands)):
        return call_with_tensors(
            lambda weight, mask, *operands: fold(
                loss, operands, reduction, weight, mask, ignore_nan, dim, group
            ),
            (weight, mask, *operands),
        )

    dims = reduced_dims(dim, how, group)
    dtype = result_type(operands)
    mask = None if mask is None else mask.bool()
    if group is None and (keeps_all or how != MEAN):
        return run(loss, operands, weight, mask, ignore_nan, how, dims, dtype)

    # As a quotient of two sums, a mean gets all its derivatives from autograd.
    wide = torch.promote_types(dtype, torch.float32)
    total = run(loss, operands, weight, mask, ignore_nan, SUM, dims, wide)
    kept = None
    if how == MEAN:
        target = operands[-1].detach().to(total.device) if ignore_nan else total.new_empty(())
        shape = broadcast_shape(*operands)
        kept = run(_KEPT_WEIGHT, [target.expand(shape)], weight, mask, ignore_nan, SUM, dims, wide)
    return finish(total, kept, group).to(dtype)
