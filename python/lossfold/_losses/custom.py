"""A loss from a C++ expression."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

from .._compile.call import ELEMENT, Array, Call, Functor, describe
from .._compile.functors import EXPRESSION
from .loss import Loss

_MAX_ARGUMENTS = 8

_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_INTEGER = r"(?<![\w.])(?<![\d.][eE][-+])\d+[uUlL]*(?![\w.])"
_INTEGERS_IN_BRACKETS = re.compile(rf"(?<![\w>])\((?:[-+*\s]|{_INTEGER})+\)")
# In `x * 1 / 2` the product comes first, and is no integer.
_INTEGER_QUOTIENT = re.compile(rf"(?:^|[^*/-])-?{_INTEGER}(?:\*-?{_INTEGER})*/-?{_INTEGER}")


def expression_functor(expression: str, arguments: Sequence[str]) -> Functor:
    parameters = ", ".join(f"[[maybe_unused]] T {name}" for name in arguments)
    source = f"""\
namespace lossfold::expression {{
struct custom_loss {{
  template <class T>
  LOSSFOLD_HD T operator()({parameters}) const {{
    return
#line 1 "expression"
{expression}
    ;
  }}
}};
}}"""
    name = f"({', '.join(arguments)}) {expression}"
    return Functor(name, EXPRESSION, ELEMENT * len(arguments), source)


def _check_for_traps(expression: str) -> None:
    """Finds what C++ accepts, but means otherwise than a formula does."""
    code = _COMMENTS.sub(" ", expression).rstrip("; \t\n")
    depth = 0
    for position, letter in enumerate(code):
        depth += (letter in "([{") - (letter in ")]}")
        if depth == 0 and letter == ";":
            raise ValueError(
                f"the expression ends at its ';', so {code[position + 1 :].strip()!r} would be dropped"
            )
        if depth == 0 and letter == "," and "<" not in code[:position]:
            raise ValueError(f"{code[:position].strip()!r} would be dropped, as it is followed by a ','")
    code = re.sub(r"\s+", "", code)
    while (simpler := _INTEGERS_IN_BRACKETS.sub("1", code)) != code:
        code = simpler
    if _INTEGER_QUOTIENT.search(code):
        warnings.warn(
            f"{expression!r} has an integer division, which C++ rounds toward zero; write 1.0 / 2 for 1 / 2",
            stacklevel=3,
        )


class CustomLoss(Loss[...]):
    """A differentiable loss, from a C++ expression for one element and its arguments' names, target last.

    >>> gamma_nll = CustomLoss("log_mean + y * exp(-log_mean)", ["log_mean", "y"])
    >>> gamma_nll(log_mean, y).backward()

    A call compiles it, unless the cache on disk has it, and raises `CompileError` if that fails. The
    expression runs as native code: trust it as you would any program.
    """

    def __init__(self, expression: str, arguments: Sequence[str]) -> None:
        if isinstance(arguments, str):
            raise TypeError(f"arguments must be a list of names, not the string {arguments!r}")
        if not 1 <= len(arguments) <= _MAX_ARGUMENTS:
            raise ValueError(f"a loss takes 1 to {_MAX_ARGUMENTS} arguments, not {len(arguments)}")
        if not all(name.isidentifier() for name in arguments) or len(set(arguments)) < len(arguments):
            raise ValueError(f"arguments must be distinct identifiers, not {list(arguments)}")
        _check_for_traps(expression)
        self._definition = (expression, tuple(arguments))
        self._functor = expression_functor(expression, arguments)
        self._describe = self._describe_call
        self.__name__ = self.__qualname__ = "custom_loss"

    def __repr__(self) -> str:
        return f"<CustomLoss {self._functor.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return CustomLoss, self._definition

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Opens a pickle of version 0.1."""
        CustomLoss.__init__(self, state["_loss"][0].split(") ", 1)[1], state["_arguments"])

    def _describe_call(self, *operands: Array, reduction: str = "mean", **keywords: Any) -> Call:
        arguments = self._definition[1]
        if len(operands) != len(arguments):
            raise TypeError(f"expected a tensor for each of {arguments}, but got {len(operands)}")
        return describe(self._functor, operands, (), reduction, **keywords)
