"""`transforms` as torch.compile calls it. Like `compiling`, import this only while the compiler traces."""

from typing import Any

import torch
from torch import Tensor

from . import ops, transforms


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def composed(*call: Any) -> Tensor:
    """One node of the graph. Tracing into it would break the graph at a function that has a `jvp`."""
    return transforms.composed(*ops.unpacked(*call))
