"""What a call needs while torch.compile traces it. Only then import this, as the compiler takes seconds."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from . import ops, transforms


def unbroken_under_transforms() -> AbstractContextManager[Any]:
    """Makes a graph break an error, as `vjp` and `jacrev` give zeros after one."""
    if not torch._C._are_functorch_transforms_active():
        return nullcontext()
    return torch._dynamo.error_on_graph_break(True)


def as_constant(given: Any) -> Any:
    """A number, on whose value the graph then depends; None for anything else."""
    return guard_scalar(given) if isinstance(given, int | float) else None


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def composed(*call: Any) -> Tensor:
    """One call in the graph, which would break at the steps' forward mode."""
    return transforms.composed(*ops.unpacked(*call))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def refuse_all_pairs_in_graph(shapes: list[list[int]], of_rows: bool) -> None:
    """The compiler cannot trace the extension module, and runs this on its examples' shapes."""
    ops.refuse_all_pairs(shapes, of_rows)


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="lossfold: a graph holds only calls of a loss on tensors and Python's numbers"
)
def outside_the_graph(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """For what takes other libraries' arrays: the compiler would mistake NumPy's for tensors."""
    return function(*arguments, **keywords)
