"""A loss from a C++ expression."""

from collections.abc import Sequence

from torch import Tensor

from ._fold import fold
from ._options import Array, Dim, Group, named_loss

_MAX_ARGUMENTS = 8


class CustomLoss:
    """A differentiable loss, from a C++ expression for one element and its arguments' names, target last.

    >>> gamma_nll = CustomLoss("log_mean + y * exp(-log_mean)", ["log_mean", "y"])
    >>> gamma_nll(log_mean, y).backward()

    The first call on each kind of device compiles it, unless the cache on disk has it, and raises
    `CompileError` if that fails. The expression runs as native code: trust it as you would any program.
    """

    def __init__(self, expression: str, arguments: Sequence[str]) -> None:
        if isinstance(arguments, str):
            raise TypeError(f"arguments must be a list of names, not the string {arguments!r}")
        if not 1 <= len(arguments) <= _MAX_ARGUMENTS:
            raise ValueError(f"a loss takes 1 to {_MAX_ARGUMENTS} arguments, not {len(arguments)}")
        if not all(name.isidentifier() for name in arguments) or len(set(arguments)) < len(arguments):
            raise ValueError(f"arguments must be distinct identifiers, not {list(arguments)}")
        self._arguments = tuple(arguments)
        # The name holds the whole definition, so an exported graph needs nothing else.
        self._loss = named_loss(f"({', '.join(arguments)}) {expression}")

    def __repr__(self) -> str:
        return f"<CustomLoss {self._loss[0]}>"

    def __call__(
        self,
        *operands: Array,
        reduction: str = "mean",
        weight: Array | None = None,
        mask: Array | None = None,
        ignore_nan: bool = False,
        dim: Dim = None,
        group: Group = None,
    ) -> Tensor:
        """Takes a tensor for each argument, and the keyword arguments of `poisson_nll_loss`."""
        if len(operands) != len(self._arguments):
            raise TypeError(f"expected a tensor for each of {self._arguments}, but got {len(operands)}")
        return fold(self._loss, operands, reduction, weight, mask, ignore_nan, dim, group)
