"""A loss from a C++ expression."""

import itertools
import re
import warnings
from collections.abc import Sequence
from typing import Any

from .._compile.call import Array, Call
from .._compile.definitions import expression_functor
from .._compile.describe import describe
from .loss import FixedLoss

_MAX_ARGUMENTS = 8

_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_INTEGER = r"(?<![\w.])(?<![\d.][eE][-+])\d+[uUlL]*(?![\w.])"
_INTEGERS_IN_BRACKETS = re.compile(rf"(?<![\w>])\((?:[-+*\s]|{_INTEGER})+\)")
# This must not match `x * 1 / 2`, whose dividend is the real number `x * 1`.
_INTEGER_QUOTIENT = re.compile(rf"(?:^|[^*/-])-?{_INTEGER}(?:\*-?{_INTEGER})*/-?{_INTEGER}")
_SEVERAL_RESULTS = re.compile(r"\s*(?:(?:\w+::)*values\s*[<{]|\{)")
_HAS_ONE_RESULT = (
    "a CustomLoss has one result; for several, return a tuple from a function under @lossfold.loss"
)


def _is_in_plain_brackets(before: str) -> bool:
    """Whether the text ends inside the round bracket that it opens with, and not in a template's."""
    inside = before.lstrip()
    depths = itertools.accumulate((letter == "(") - (letter == ")") for letter in inside)
    return inside.startswith("(") and all(depths) and not re.search(r"<[^>]*$", re.sub(r"\s<", "", inside))


def _check_for_traps(expression: str) -> None:
    """Reports what is valid C++ but does not mean what it would in a formula."""
    code = _COMMENTS.sub(" ", expression).rstrip("; \t\n")
    if _SEVERAL_RESULTS.match(code):
        raise ValueError(_HAS_ONE_RESULT)
    depth = 0
    for position, letter in enumerate(code):
        depth += (letter in "([{") - (letter in ")]}")
        if depth == 0 and letter == ";":
            raise ValueError(
                f"the expression ends at its ';', so {code[position + 1 :].strip()!r} would be dropped"
            )
        if depth == 0 and letter == "," and "<" not in code[:position]:
            raise ValueError(f"{code[:position].strip()!r} would be dropped, as it is followed by a ','")
        if depth == 1 and letter == "," and _is_in_plain_brackets(code[:position]):
            raise ValueError(_HAS_ONE_RESULT)
    code = re.sub(r"\s+", "", code)
    while (simpler := _INTEGERS_IN_BRACKETS.sub("1", code)) != code:
        code = simpler
    if _INTEGER_QUOTIENT.search(code):
        warnings.warn(
            f"{expression!r} has an integer division, which C++ rounds toward zero; write 1.0 / 2 for 1 / 2",
            stacklevel=3,
        )


class CustomLoss(FixedLoss[...]):
    """A differentiable elementwise loss, written as a C++ expression.

    >>> gamma_nll = CustomLoss("log_mean + y * exp(-log_mean)", ["log_mean", "y"])
    >>> gamma_nll(log_mean, y).backward()

    A call compiles the expression, unless the cache on disk has it, and raises `CompileError` if that fails.
    It runs as native code: trust it, and any stored model that holds it, as you would a program.

    Args:
        expression: One element's loss. It may call lossfold's math functions.
        arguments: The names of 1 to 8 operands, with the target last.
    """

    def __init__(self, expression: str, arguments: Sequence[str]) -> None:
        if isinstance(expression, tuple | list):
            raise TypeError(_HAS_ONE_RESULT)
        if isinstance(arguments, str):
            raise TypeError(f"arguments must be a list of names, not the string {arguments!r}")
        if not 1 <= len(arguments) <= _MAX_ARGUMENTS:
            raise ValueError(f"a loss takes 1 to {_MAX_ARGUMENTS} arguments, not {len(arguments)}")
        self._functor = expression_functor(expression, arguments)
        _check_for_traps(expression)
        self._definition = (expression, tuple(arguments))
        self._describe = self._describe_call
        self.__name__ = self.__qualname__ = "custom_loss"

    def __repr__(self) -> str:
        return f"<CustomLoss {self._functor.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return CustomLoss, self._definition

    def _describe_call(self, *operands: Array, reduction: str = "mean", **keywords: Any) -> Call:
        arguments = self._definition[1]
        if len(operands) != len(arguments):
            raise TypeError(f"expected a tensor for each of {arguments}, but got {len(operands)}")
        return describe(self._functor, operands, (), reduction, **keywords)
