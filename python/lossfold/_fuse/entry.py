"""`fuse` and `explain`. They import the compiler, which takes seconds, only when they are called."""

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch

from .frames import with_own_code

if TYPE_CHECKING:
    from .report import Explanation

_Function = TypeVar("_Function", bound=Callable[..., Any])


@functools.cache
def _fused_module_type() -> type:
    class FusedModule(torch._dynamo.OptimizedModule):
        def __reduce__(self) -> Any:
            """A pickle holds the plain module, and so no private name of lossfold's or of Dynamo's."""
            return fuse, (self._orig_mod,)

    return FusedModule


def fuse(function: _Function) -> _Function:
    """Runs the losses in ordinary PyTorch code as fused kernels, and the rest as it is.

    >>> @lossfold.fuse
    ... def step(hidden, weight, labels):
    ...     return F.cross_entropy(F.linear(hidden, weight).float(), labels)

    Values, types and gradients are PyTorch's, to rounding or better. `explain` tells what is fused.
    `torch.compile(function, backend="lossfold")` does the same, and compiles the rest with Inductor.

    Args:
        function: A function, a method or a `torch.nn.Module`.
    """
    from .backends import with_eager

    fused = torch._dynamo.optimize(with_eager)(function)
    if isinstance(function, torch.nn.Module):
        fused.__class__ = _fused_module_type()
    return cast("_Function", fused)


def explain(function: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> "Explanation":
    """Prints what `fuse` fuses in this call, and what it does not and why, with the lines of your code.

    It calls the function once, in PyTorch, and compiles no kernel.

    Returns:
        The explanation, whose `str` is the text. Its `is_whole` tells whether every operation on the
        loss's large tensors is fused.
    """
    from .backends import explaining
    from .report import Explanation

    found = Explanation()
    plain = (
        getattr(function, "_torchdynamo_orig_callable", None)
        if isinstance(function, types.FunctionType)
        else getattr(function, "_orig_mod", None)
    )
    called = plain or function
    torch.compile(
        with_own_code(lambda: called(*inputs, **keywords)),
        backend=explaining(found, has_inductor=False),
        dynamic=False,
    )()
    print(found)
    return found
