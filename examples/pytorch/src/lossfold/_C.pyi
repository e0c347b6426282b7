from collections.abc import Sequence

import torch
from torch import Tensor

from ._options import Loss

has_cuda: bool
max_rank: int

def is_direct(objects: tuple[object, ...], /) -> bool: ...
def try_plain(loss: Loss, operands: tuple[object, ...], reduction: int, /) -> Tensor | None: ...

class Call:
    def __init__(
        self,
        loss: Loss,
        operands: Sequence[Tensor],
        weight: Tensor | None,
        mask: Tensor | None,
        ignore_nan: bool,
        reduction: int,
        dims: Sequence[int],
        dtype: torch.dtype,
        /,
    ) -> None: ...
    def apply(self) -> Tensor: ...
    def gradients(self, upstream: Tensor, wanted: int, /) -> list[Tensor]: ...
