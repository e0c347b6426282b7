"""What a call needs while torch.compile traces it. Import this only then: it takes seconds to load."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from . import launch


def unbroken_under_transforms() -> AbstractContextManager[Any]:
    """Makes a graph break under `torch.func` an error, since `vjp` and `jacrev` return zeros after one."""
    if not torch._C._are_functorch_transforms_active():
        return nullcontext()
    return torch._dynamo.error_on_graph_break(True)


def as_constant(given: Any) -> Any:
    """The value of a number, on which the graph then guards. None for anything but a number."""
    return guard_scalar(given) if isinstance(given, int | float) else None


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def refuse_all_pairs_in_graph(shapes: list[list[int]], of_rows: bool) -> None:
    """The compiler cannot trace the extension module, so it calls this with its example inputs' shapes."""
    launch.refuse_all_pairs(shapes, of_rows)


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="lossfold: a graph holds only calls of a loss on tensors and Python's numbers"
)
def outside_the_graph(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Calls `function` eagerly, after a graph break. The compiler mistakes NumPy's arrays for tensors."""
    return function(*arguments, **keywords)
